package status

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/bootstraptoken"
	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/paging"
)

type bootstrapCounts struct {
	Live          int `json:"live"`
	Expired       int `json:"expired"`
	NeverExpiring int `json:"neverExpiring"`
	Malformed     int `json:"malformed"`
	// Unsigned counts the usable signing tokens that have no valid signature in cluster-info.
	// It is absent if cluster-info cannot be read.
	Unsigned *int `json:"unsigned,omitempty"`
}

func countBootstrapTokens(ctx context.Context, target *cli.Clients, namespace string, now time.Time) (
	*bootstrapCounts, error,
) {
	counts := &bootstrapCounts{}
	// Not every cluster has cluster-info, and not every user may get it, so a failure here is no error.
	info, err := target.Core.ConfigMaps(clusterinfo.Namespace).Get(ctx, clusterinfo.Name, metav1.GetOptions{})
	if err == nil {
		counts.Unsigned = new(0)
	}
	tokens := metav1.ListOptions{FieldSelector: bootstraptoken.Selector}
	_, err = paging.Each(ctx, target.Core.Secrets(namespace).List, tokens, func(secret *corev1.Secret) {
		expiry := bootstraptoken.ExpiryOf(secret)
		if counts.Unsigned != nil && expiry.Usable(now) && lacksSignature(info, secret) {
			*counts.Unsigned++
		}
		switch {
		case expiry.State == bootstraptoken.NeverExpiring:
			counts.NeverExpiring++
		case expiry.State == bootstraptoken.Malformed:
			counts.Malformed++
		case expiry.Time.After(now):
			counts.Live++
		default:
			counts.Expired++
		}
	})
	if err != nil {
		return nil, err
	}
	return counts, nil
}

// lacksSignature reports whether a token is for signing, and has not signed the present kubeconfig in cluster-info.
func lacksSignature(info *corev1.ConfigMap, token *corev1.Secret) bool {
	id, signs := bootstraptoken.SigningID(token)
	if !signs {
		return false
	}
	signature, err := bootstraptoken.Sign(token, info.Data[clusterinfo.Key])
	return err != nil || info.Data[bootstraptoken.SignatureKey(id)] != signature
}
