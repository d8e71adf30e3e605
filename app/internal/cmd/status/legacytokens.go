package status

import (
	"context"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/inventory"
)

// legacyCount counts the legacy service-account tokens, none of which ever expires.
type legacyCount struct {
	// Permitted is false if the Secrets may not be listed, and Count is then null.
	Permitted bool `json:"permitted"`
	Count     *int `json:"count"`
	// Namespace is set if only that namespace was counted.
	Namespace string `json:"namespace,omitempty"`
}

// countLegacyTokens takes a refusal as no error, since the rest of a status needs no access to all Secrets.
func countLegacyTokens(ctx context.Context, target *cli.Clients, namespace string) (*legacyCount, error) {
	var count int
	err := inventory.EachLegacyToken(ctx, target.Metadata, namespace, func(*metav1.PartialObjectMetadata) { count++ })
	switch {
	case apierrors.IsForbidden(err):
		return &legacyCount{Namespace: namespace}, nil
	case err != nil:
		return nil, err
	}
	return &legacyCount{Permitted: true, Count: &count, Namespace: namespace}, nil
}

func (n *legacyCount) cell() string {
	switch {
	case n == nil:
		return "-"
	case !n.Permitted:
		return inventory.NotPermitted
	case n.Namespace != "":
		return strconv.Itoa(*n.Count) + " in " + n.Namespace
	}
	return strconv.Itoa(*n.Count)
}
