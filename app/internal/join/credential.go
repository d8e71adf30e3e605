package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

var layout = issued.Layout{Format: issued.FormatKubeconfig, Key: "kubeconfig"}

// credentialWithoutToken takes from the administrator's kubeconfig only how to reach and trust the server.
func (m *membership) credentialWithoutToken() (issued.Credential, error) {
	server, err := kubeconfig.ParseServer(m.admin.Host)
	switch {
	case err != nil:
		return issued.Credential{}, fmt.Errorf("--target-kubeconfig: its server %w", err)
	case m.admin.Insecure || m.admin.Proxy != nil:
		return issued.Credential{}, errors.New("--target-kubeconfig: insecure-skip-tls-verify and proxy-url cannot go into a kubeconfig that renews itself: use a CA, and HTTPS_PROXY")
	}
	credential := issued.Credential{Name: m.secret.Name, Server: server.String(), ServerName: m.admin.ServerName}
	if trusted := bundle.Read(string(m.admin.CAData)); trusted != nil {
		credential.CA = trusted.PEM
	}
	return credential, nil
}

// stillWorks tries the Secret's own credential, if that is for the same server.
func stillWorks(ctx context.Context, secret *corev1.Secret, wanted issued.Credential) bool {
	stored, err := kubeconfig.ParseUntrusted(secret.Data[layout.Key], false)
	if err != nil {
		return false
	}
	// With another address for home, the daemon writes that one.
	if _, otherAddress := secret.Annotations[issued.ServerAnnotation]; otherAddress {
		stored.Host, stored.ServerName = wanted.Server, wanted.ServerName
	}
	c, err := cluster.New(stored, targets.ClusterOptions(cluster.Options{}))
	if err != nil {
		return false
	}
	defer c.Close()
	return stored.Host == wanted.Server && targets.Probe(ctx, c) == nil
}

// labelIfFilled keeps a Secret from the daemon until there is a kubeconfig in it.
func labelIfFilled(s *corev1.Secret) {
	if len(s.Data[layout.Key]) > 0 {
		s.Labels[targets.Label], s.Labels[issued.RequestLabel] = "true", "true"
	}
}

// issueFirst binds its token to the anchor that the daemon will use, so that it is revoked with the later ones.
func (m *membership) issueFirst(ctx context.Context, credential issued.Credential, ttl time.Duration) error {
	if !m.dryRun {
		secrets := m.home.Secrets(m.secret.Namespace)
		secret, err := secrets.Get(ctx, m.secret.Name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading the Secret at home: %w", err)
		}
		anchor := issued.Anchor{Home: m.homeID, Request: m.secret, RequestUID: secret.UID, Target: m.secret.String(), Account: m.account}
		if credential.Token, err = m.requestToken(ctx, anchor, ttl); err != nil {
			return err
		}
		if err := layout.Put(secret, credential); err != nil {
			return err
		}
		secret.Annotations[issued.AnchorAnnotation] = anchor.Name().String()
		labelIfFilled(secret)
		if _, err := secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: cluster.FieldManager}); err != nil {
			return fmt.Errorf("storing the kubeconfig at home: %w", err)
		}
	}
	m.say("issued", "a token, bound to an anchor, for", new(objectMeta(m.account)))
	return nil
}

func (m *membership) requestToken(ctx context.Context, anchor issued.Anchor, ttl time.Duration) (string, error) {
	_, err := m.core.Secrets(m.account.Namespace).Create(ctx, anchor.Secret(), metav1.CreateOptions{FieldManager: cluster.FieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "", fmt.Errorf("creating the anchor: %w", err)
	}
	granted, err := tokenrequest.Create(ctx, m.core, m.account, anchor.Secret(), ttl, nil)
	if err != nil {
		return "", fmt.Errorf("requesting the account's first token: %w", err)
	}
	return granted.Status.Token, nil
}
