package inventory

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/credkeeper/credkeeper/internal/paging"
)

// HomeSecrets is what the Secrets of a home cluster hold, for whichever cluster. One reading serves a whole fleet.
type HomeSecrets struct {
	holders []holder
	// Gap is nil if the Secrets of all namespaces were read.
	Gap *Unknown
}

// ReadHome reads all Secrets of a home cluster. If that is forbidden, it reads those of the fleet's namespaces.
// progress may be nil.
func ReadHome(
	ctx context.Context, home corev1client.SecretsGetter, fleetNamespaces []string, progress func(Source, int, int),
) *HomeSecrets {
	secrets := &HomeSecrets{}
	scanner := newScanner()
	read := func(namespace string) error {
		list := withProgress(home.Secrets(namespace).List, Home, progress)
		_, err := paging.Each(ctx, list, metav1.ListOptions{}, func(secret *corev1.Secret) {
			// A legacy token opens home itself.
			if secret.Type == corev1.SecretTypeServiceAccountToken {
				return
			}
			if h := scanner.holderOf(Home, secret, secret.Data); len(h.findings) > 0 {
				secrets.holders = append(secrets.holders, h)
			}
		})
		return err
	}
	err := read(metav1.NamespaceAll)
	if apierrors.IsForbidden(err) && len(fleetNamespaces) > 0 && !slices.Contains(fleetNamespaces, "*") {
		secrets.Gap = &Unknown{
			Source: string(Home),
			Reason: NotPermitted + " outside the namespaces " + strings.Join(fleetNamespaces, ", "),
		}
		for _, namespace := range fleetNamespaces {
			err = read(namespace)
			if err != nil {
				break
			}
		}
	}
	if err != nil {
		secrets.Gap = new(Unreadable(string(Home), err))
	}
	return secrets
}

// AddFromHome adds those credentials and trust stores at home that are for this cluster.
func (inv *Inventory) AddFromHome(ctx context.Context, home *HomeSecrets) {
	_ = inv.Read(ctx) // This reads the CAs, and records a failure in Unknown.
	for _, h := range home.holders {
		inv.addHolder(ctx, h)
	}
}
