package status

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/controllers/tokenrequestor"
	"github.com/credkeeper/credkeeper/internal/paging"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// requestCounts count the token requestor's Secrets by the times in their annotations, so no token is fetched.
type requestCounts struct {
	Fresh int `json:"fresh"`
	// Overdue tokens are past their renewal time, and still valid.
	Overdue  int `json:"overdue"`
	Expired  int `json:"expired"`
	Unfilled int `json:"unfilled"`
}

// countRequests counts in the named namespaces. If none is named, or '*', it counts in defaultNamespace, which may
// be empty for all. Most users may not list Secrets there, so with none named a refusal gives nil and no error.
func countRequests(ctx context.Context, target *cli.Clients, named []string, defaultNamespace string, now time.Time) (
	*requestCounts, error,
) {
	namespaces := named
	if len(named) == 0 || slices.Contains(named, tokenrequestor.AllNamespaces) {
		namespaces = []string{defaultNamespace}
	}
	counts := &requestCounts{}
	count := func(secret *metav1.PartialObjectMetadata) { counts.add(secret, now) }
	secrets := target.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets"))
	requests := metav1.ListOptions{LabelSelector: tokenrequest.Label}
	for namespace := range sets.New(namespaces...) {
		_, err := paging.Each(ctx, secrets.Namespace(namespace).List, requests, count)
		if apierrors.IsForbidden(err) && len(named) == 0 {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return counts, nil
}

func (c *requestCounts) add(secret metav1.Object, now time.Time) {
	if !tokenrequest.Asks(secret, tokenrequest.Label) {
		return
	}
	renewAt, expiresAt := tokenrequest.Times(secret)
	switch {
	case expiresAt.IsZero():
		c.Unfilled++
	case !expiresAt.After(now):
		c.Expired++
	case !renewAt.After(now):
		c.Overdue++
	default:
		c.Fresh++
	}
}
