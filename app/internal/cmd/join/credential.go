package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
	"github.com/credkeeper/credkeeper/internal/tokentrial"
)

// credentialWithoutToken takes from the administrator's kubeconfig only how to reach and trust the server.
func (o *joinOptions) credentialWithoutToken(m *membership.Membership) (issued.Credential, error) {
	admin := m.Target.Config
	server, err := kubeconfig.ParseServer(admin.Host)
	if err != nil {
		return issued.Credential{}, fmt.Errorf("--target-kubeconfig: its server %w", err)
	}
	credential := issued.Credential{Name: m.Secret.Name, Server: server.String(), ServerName: admin.ServerName}
	if trusted := bundle.Read(string(admin.CAData)); trusted != nil {
		credential.CA = trusted.PEM
	}
	switch {
	case admin.Insecure:
		return issued.Credential{}, errors.New("--target-kubeconfig: insecure-skip-tls-verify " +
			"cannot go into a kubeconfig that renews itself: use a CA")
	case admin.Proxy != nil && o.server == "":
		return issued.Credential{}, errors.New("--target-kubeconfig: its proxy-url is not stored: " +
			"pass --server with the address by which home reaches the target without that proxy")
	case len(credential.CA) > issued.MaxCA:
		return issued.Credential{}, fmt.Errorf("--target-kubeconfig: its CA is larger than the limit of %d KiB: "+
			"keep only the certificates that verify the API server", issued.MaxCA>>10)
	}
	return credential, nil
}

// ensureCredential brings the Secret at home up to date, with a new token if it has none that works.
// secret is nil at the first join. The result is the lifetime of the new token, or else 0.
func (o *joinOptions) ensureCredential(
	ctx context.Context, m *membership.Membership, secret *corev1.Secret, credential issued.Credential,
) (granted time.Duration, err error) {
	if secret != nil && o.storedCredentialWorks(ctx, m, secret, credential) {
		return 0, o.ensureSecret(ctx, m)
	}
	// A new Secret is created empty, since the anchor needs its UID.
	// An existing Secret is written only together with the new token, so that a failed trial leaves it as it was.
	if secret == nil {
		if err := o.ensureSecret(ctx, m); err != nil {
			return 0, err
		}
	}
	err = m.Changes.Make("issued", "a token, bound to an anchor, for", m.Account, func() error {
		// The daemon may write the Secret at any moment.
		return retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
			granted, err = o.issueCredential(ctx, m, credential)
			return err
		})
	})
	if err == nil && secret != nil && !equality.Semantic.DeepEqual(secret, o.described(m, secret)) {
		m.Changes.Print("updated", membership.SecretKind, m.Secret)
	}
	return granted, err
}

// described returns a copy of the Secret with the metadata that the flags ask for.
func (o *joinOptions) described(m *membership.Membership, secret *corev1.Secret) *corev1.Secret {
	secret = secret.DeepCopy()
	o.describe(m, secret)
	return secret
}

// storedCredentialWorks reports whether the Secret's kubeconfig is for the wanted server, is bound to
// the anchor that the Secret calls for, and passes the trial of a new credential.
func (o *joinOptions) storedCredentialWorks(
	ctx context.Context, m *membership.Membership, secret *corev1.Secret, wanted issued.Credential,
) bool {
	stored, err := kubeconfig.ParseUntrusted(secret.Data[layout.Key], false)
	if err != nil {
		return false
	}
	if certificateName(stored.Host, stored.ServerName) != certificateName(wanted.Server, wanted.ServerName) {
		return false
	}
	// After a join with --server, the daemon dials that address, and writes it into the kubeconfig.
	if o.server == "" && stored.Host != wanted.Server {
		return false
	}
	// The server accepts a token for some seconds after the deletion of its anchor, so the trial is not enough.
	isAnchored := secret.Annotations[issued.AnchorAnnotation] == m.AnchorFor(secret).Name().String() &&
		targetHasAnchorOf(ctx, m, secret)
	return isAnchored && tryCredential(ctx, m, o.described(m, secret)) == nil
}

// certificateName returns the name that a client expects in the server's certificate.
func certificateName(address, serverName string) string {
	server, err := kubeconfig.ParseServer(address)
	if err != nil || serverName != "" {
		return serverName
	}
	return server.Hostname()
}

// targetHasAnchorOf reports whether the target is known to have the anchor that the Secret at home records.
func targetHasAnchorOf(ctx context.Context, m *membership.Membership, secret *corev1.Secret) bool {
	name, isOwn := strings.CutPrefix(secret.Annotations[issued.AnchorAnnotation], m.Account.Namespace+"/")
	if !isOwn {
		return false
	}
	_, err := m.Target.Core.Secrets(m.Account.Namespace).Get(ctx, name, metav1.GetOptions{})
	return err == nil
}

// tryCredential parses a Secret as the daemon will, and uses its token and its CA over a new connection.
// That goes by the administrator's address and proxy, since --server may be reachable only from home.
func tryCredential(ctx context.Context, m *membership.Membership, secret *corev1.Secret) error {
	spec := targets.Selection{KubeconfigKey: layout.Key}.Parse(secret)
	if spec.Refusal != nil {
		return fmt.Errorf("the daemon would refuse the Secret: %w", spec.Refusal)
	}
	stored := spec.Connection
	return tokentrial.Use(ctx, m.Target.Cluster.Config("join"), m.Account, stored.BearerToken, string(stored.CAData))
}

// issueCredential adds a new token to the credential, tries it, and stores it in the Secret at home.
// It returns the lifetime that the target has granted.
func (o *joinOptions) issueCredential(
	ctx context.Context, m *membership.Membership, credential issued.Credential,
) (time.Duration, error) {
	secrets := m.Home.Core.Secrets(m.Secret.Namespace)
	secret, exists, err := membership.Find(ctx, m, secrets, membership.SecretKind, m.Secret)
	if err != nil {
		return 0, err
	}
	if !exists {
		return 0, fmt.Errorf("something has deleted the %s %s: run join again", membership.SecretKind, m.Secret)
	}
	now, err := m.Target.Cluster.Now(ctx)
	if err != nil {
		return 0, fmt.Errorf("asking the target for the time: %w", err)
	}
	anchor := m.AnchorFor(secret)
	granted, err := requestToken(ctx, m.Target, anchor, o.tokenTTL)
	if err != nil {
		return 0, err
	}
	// The token's own time of issue goes first, since a proxy may have rewritten the Date header.
	issuedAt := cmp.Or(jwt.IssuedAt(granted.Token), now)
	expires := granted.ExpirationTimestamp.Time
	lifetime := expires.Sub(issuedAt).Round(time.Minute)

	credential.Token = granted.Token
	if err := layout.Put(secret, credential); err != nil {
		return 0, err
	}
	issued.RecordAnchor(secret, anchor)
	// status goes by these times until the daemon has renewed the token.
	renewAt := issuedAt.Add(renewalAfter(lifetime))
	secret.Annotations[tokenrequest.RenewAtAnnotation] = renewAt.UTC().Format(time.RFC3339)
	secret.Annotations[tokenrequest.ExpiresAtAnnotation] = expires.UTC().Format(time.RFC3339)
	o.describe(m, secret)
	if err := tryCredential(ctx, m, secret); err != nil {
		return 0, fmt.Errorf("the new credential does not work, and is not stored: %w", err)
	}
	if _, err := secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: cluster.FieldManager}); err != nil {
		return 0, fmt.Errorf("storing the kubeconfig at home: %w", err)
	}
	return lifetime, nil
}

// renewalAfter returns the age at which the daemon renews a target's own token.
func renewalAfter(lifetime time.Duration) time.Duration { return lifetime / 3 }

// requestToken creates the anchor if it is missing, and returns a token that is bound to it.
func requestToken(ctx context.Context, target *cli.Clients, anchor issued.Anchor, ttl time.Duration) (
	*authenticationv1.TokenRequestStatus, error,
) {
	secrets := target.Core.Secrets(anchor.Account.Namespace)
	_, err := secrets.Create(ctx, anchor.Secret(), metav1.CreateOptions{FieldManager: cluster.FieldManager})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("creating the anchor: %w", err)
	}
	granted, err := tokenrequest.Create(ctx, target.Core, anchor.Account, anchor.Secret(), ttl, nil)
	if err != nil {
		return nil, fmt.Errorf("requesting a token for the account: %w", err)
	}
	if granted.Status.Token == "" || granted.Status.ExpirationTimestamp.IsZero() {
		return nil, errors.New("the reply to the token request has no token or no expiry, so nothing is stored: " +
			"check what is in front of the API server, or use the API server's own address")
	}
	return &granted.Status, nil
}
