package inventory

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/credkeeper/credkeeper/internal/certfacts"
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
		// If this cluster is home itself, its Secrets may have been read already.
		if !inv.secretIndex().uids.Has(h.uid) {
			inv.addHolder(ctx, h)
		}
	}
	inv.noteOpaqueTokens()
}

// AddTargetSecret adds the credential in a target's own Secret, if AddFromHome could not tell that it opens the
// cluster. That happens where a front checks the credential, or where the cluster's CAs may not be read.
func (inv *Inventory) AddTargetSecret(home *HomeSecrets, target string) {
	at := slices.IndexFunc(home.holders, func(h holder) bool { return h.name.String() == target })
	if at < 0 || inv.secretIndex().uids.Has(home.holders[at].uid) {
		return
	}
	held := home.holders[at].unverifiedCredentials()
	isListed := func(listed *Credential) bool {
		return slices.ContainsFunc(held, func(c *Credential) bool { return c.Location == listed.Location })
	}
	switch {
	case len(held) == 0:
		inv.note(target+" at home", "its credential is neither a service-account token nor a client certificate, "+
			"so its owner and its expiry cannot be told")
	case !slices.ContainsFunc(inv.Credentials, isListed):
		inv.Credentials = append(inv.Credentials, held...)
	}
}

// HeldFor returns the credentials in a target's own Secret and in the kubeconfigs that were issued from it.
// It is for a target that cannot be asked which credentials are its own.
func (s *HomeSecrets) HeldFor(target string) (credentials []*Credential) {
	for _, h := range s.holders {
		if h.name.String() == target || (h.issued && h.target == target) {
			credentials = append(credentials, h.unverifiedCredentials()...)
		}
	}
	return credentials
}

// unverifiedCredentials returns all of a holder's tokens and certificates, whichever cluster they open.
func (h holder) unverifiedCredentials() (credentials []*Credential) {
	for _, found := range h.findings {
		var held []*Credential
		for _, token := range found.tokens {
			held = append(held, h.tokenCredential(token))
		}
		if len(found.chain) > 0 {
			facts := certfacts.Of(found.chain[0], found.chain[1:])
			held = append(held, certificateCredential(Certificate{Certificate: facts}))
		}
		for _, credential := range held {
			credential.Source = h.source
			credential.Location = h.location(found.key)
		}
		credentials = append(credentials, held...)
	}
	return distinct(credentials)
}
