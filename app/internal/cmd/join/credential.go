package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// layout is how the Secret at home holds the credential.
var layout = issued.Layout{Format: issued.FormatKubeconfig, Key: "kubeconfig"}

// credentialWithoutToken takes from the administrator's kubeconfig only how to reach and trust the server.
func credentialWithoutToken(m *membership.Membership) (issued.Credential, error) {
	admin := m.Target.Config
	server, err := kubeconfig.ParseServer(admin.Host)
	if err != nil {
		return issued.Credential{}, fmt.Errorf("--target-kubeconfig: its server %w", err)
	}
	if admin.Insecure || admin.Proxy != nil {
		return issued.Credential{}, errors.New("--target-kubeconfig: insecure-skip-tls-verify and proxy-url " +
			"cannot go into a kubeconfig that renews itself: use a CA, and HTTPS_PROXY")
	}
	credential := issued.Credential{Name: m.Secret.Name, Server: server.String(), ServerName: admin.ServerName}
	if trusted := bundle.Read(string(admin.CAData)); trusted != nil {
		credential.CA = trusted.PEM
	}
	return credential, nil
}

// storedCredentialWorks reports whether the kubeconfig in the Secret is for the wanted server, which accepts it.
func storedCredentialWorks(
	ctx context.Context, factory cli.Factory, secret *corev1.Secret, wanted issued.Credential,
) bool {
	stored, err := kubeconfig.ParseUntrusted(secret.Data[layout.Key], false)
	if err != nil {
		return false
	}
	// After a join with --server, the daemon writes that address into the kubeconfig.
	// It may be reachable only from home, so the token is tried at the administrator's address.
	if _, hasOtherAddress := secret.Annotations[issued.ServerAnnotation]; hasOtherAddress {
		stored.Host = wanted.Server
		stored.ServerName = wanted.ServerName
	}
	if stored.Host != wanted.Server {
		return false
	}
	clients, err := factory.ConnectUntrusted(ctx, stored, metav1.NamespaceAll)
	if err != nil {
		return false
	}
	clients.Cluster.Close()
	return true
}

// labelIfFilled adds the labels by which the daemon finds the Secret, once there is a kubeconfig in it.
func labelIfFilled(secret *corev1.Secret) {
	if len(secret.Data[layout.Key]) > 0 {
		secret.Labels[targets.Label] = "true"
		secret.Labels[issued.RequestLabel] = "true"
	}
}

// issueCredential adds a new token to the credential, and stores that in the Secret at home.
// The token is bound to the anchor that the daemon will use for its renewals, so that all are revoked together.
func issueCredential(
	ctx context.Context, m *membership.Membership, credential issued.Credential, ttl time.Duration,
) error {
	return m.Changes.Make("issued", "a token, bound to an anchor, for", m.Account, func() error {
		secrets := m.Home.Core.Secrets(m.Secret.Namespace)
		secret, err := secrets.Get(ctx, m.Secret.Name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading the Secret at home: %w", err)
		}
		anchor := issued.Anchor{
			Home: m.HomeID, Request: m.Secret, RequestUID: secret.UID, Target: m.Secret.String(), Account: m.Account,
		}
		credential.Token, err = requestToken(ctx, m.Target, anchor, ttl)
		if err != nil {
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
		return nil
	})
}

// requestToken creates the anchor if it is missing, and returns a token that is bound to it.
func requestToken(ctx context.Context, target *cli.Clients, anchor issued.Anchor, ttl time.Duration) (string, error) {
	secrets := target.Core.Secrets(anchor.Account.Namespace)
	_, err := secrets.Create(ctx, anchor.Secret(), metav1.CreateOptions{FieldManager: cluster.FieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "", fmt.Errorf("creating the anchor: %w", err)
	}
	granted, err := tokenrequest.Create(ctx, target.Core, anchor.Account, anchor.Secret(), ttl, nil)
	if err != nil {
		return "", fmt.Errorf("requesting the account's first token: %w", err)
	}
	return granted.Status.Token, nil
}
