package inventory

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/jwt"
)

// Kind is a kind of credential.
type Kind string

// The kinds.
const (
	LegacyToken        Kind = "legacy-token"
	BootstrapToken     Kind = "bootstrap-token"
	BoundToken         Kind = "bound-token"
	ClientCertificate  Kind = "client-certificate"
	ServingCertificate Kind = "serving-certificate"
	CA                 Kind = "ca"
)

// Credential is one credential or CA in one place. It holds no secret.
type Credential struct {
	// Cluster is set in the inventory of a fleet.
	Cluster  string `json:"cluster,omitempty"`
	Kind     Kind   `json:"kind"`
	Identity string `json:"identity"`
	Location string `json:"location"`
	// Signer is the CA of a certificate, or the ID of the key that signed a token.
	Signer  string `json:"signer"`
	Expires Expiry `json:"expires"`
	// LastUsed is a time from an audit log, or else the day in a legacy token's label.
	LastUsed string `json:"lastUsed"`
	UsedBy   string `json:"usedBy"`
	Revoke   string `json:"revoke"`

	Source Source `json:"-"`
	// Certificate is nil for a token.
	Certificate *Certificate `json:"-"`
	// Stored is nil unless this is a token in a Secret or a ConfigMap, and Options.SkipTrustStores is off.
	Stored *StoredToken `json:"-"`
	// Use is nil unless an audit log names this very credential.
	Use *auditlog.Use `json:"-"`

	// caller is how an audit log names the credential.
	caller auditlog.Caller
	// amongMany is set for a CA from a bundle so large that it must include public roots.
	amongMany bool
}

// Certificate is a certificate, and what its place tells about it. Of a certificate that only an audit log knows,
// it has the user and the fingerprint.
type Certificate struct {
	certfacts.Certificate
	// Stored is when a CSR was made or a node's file was written. It is zero in other places.
	Stored time.Time
	// Node is nil unless the certificate is from a node's report.
	Node *Node
}

// StoredToken is the value of a Secret or a ConfigMap that holds a token.
type StoredToken struct {
	Object cache.ObjectName
	Key    string
	// Changed is a time by which the value was there, or zero if the object's managedFields do not tell.
	Changed time.Time
	// Legacy is set for a legacy token in its own Secret, and Renewed for a token that credkeeper renews.
	Legacy, Renewed bool
}

// Caller returns how an audit log names the credential.
func (c *Credential) Caller() auditlog.Caller { return c.caller }

// Expiry is when a credential expires. The zero value is never.
type Expiry struct {
	Time    time.Time
	Unknown bool
}

// String is empty for never.
func (e Expiry) String() string {
	switch {
	case e.Unknown:
		return "unknown"
	case e.Time.IsZero():
		return ""
	}
	return e.Time.UTC().Format(time.RFC3339)
}

// MarshalText implements encoding.TextMarshaler.
func (e Expiry) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// Before reports whether the credential is known to expire before a time.
func (e Expiry) Before(limit time.Time) bool { return !e.Time.IsZero() && e.Time.Before(limit) }

// Sort puts first what never expires, then the rest by expiry, and last what has an unknown expiry.
func Sort(credentials []*Credential) {
	slices.SortFunc(credentials, func(a, b *Credential) int {
		if a.Expires.Unknown != b.Expires.Unknown {
			return map[bool]int{true: 1, false: -1}[a.Expires.Unknown]
		}
		return cmp.Or(
			a.Expires.Time.Compare(b.Expires.Time),
			cmp.Compare(a.Cluster, b.Cluster),
			cmp.Compare(a.Location, b.Location),
			cmp.Compare(a.Identity, b.Identity),
		)
	})
}

const (
	revokeCertificate  = "only a rotation of its CA can"
	revokeCA           = "only a rotation can"
	revokeUnboundToken = "only a rotation of the service-account key can, or deleting its ServiceAccount"
)

func deleteCommand(namespace, kind, name string) string {
	return fmt.Sprintf("kubectl --namespace %s delete %s %s", shellWord(namespace), kind, shellWord(name))
}

// objectName matches every name that Kubernetes accepts for a namespace, a Secret or a pod.
var objectName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)

// shellWord returns a name for a command that the operator may paste. Only a hostile server sends one that a shell or
// kubectl would take for more than a name, and no object has such a name.
func shellWord(name string) string {
	if objectName.MatchString(name) {
		return name
	}
	return "INVALID-NAME"
}

func (inv *Inventory) add(source Source, location string, credential *Credential) {
	credential.Source = source
	credential.Location = location
	inv.share(&credential.Signer)
	if certificate := credential.Certificate; certificate != nil {
		inv.share(&certificate.Issuer)
		for i := range certificate.SignedBy {
			inv.share(&certificate.SignedBy[i])
		}
	}
	inv.Credentials = append(inv.Credentials, credential)
}

// share replaces a text with an earlier copy, if there is one.
func (inv *Inventory) share(text *string) {
	if earlier, exists := inv.texts[*text]; exists {
		*text = earlier
	} else {
		inv.texts[*text] = *text
	}
}

func tokenCredential(token jwt.AccountToken) *Credential {
	user := token.User()
	credential := &Credential{
		Kind:     BoundToken,
		Identity: user,
		Signer:   token.KeyID,
		Expires:  Expiry{Time: token.Expires},
		Revoke:   revokeUnboundToken,
	}
	switch {
	case token.Legacy:
		credential.Kind = LegacyToken
		credential.caller = auditlog.Caller{Kind: auditlog.LegacyToken, User: user, ID: token.Secret.Name}
	case token.ID != "":
		credential.caller = auditlog.Caller{Kind: auditlog.BoundToken, User: user, ID: token.ID}
	}
	switch {
	case token.Secret.Name != "":
		credential.Revoke = deleteCommand(token.Namespace, "secret", token.Secret.Name)
	case token.Pod.Name != "":
		credential.Revoke = deleteCommand(token.Namespace, "pod", token.Pod.Name)
	}
	return credential
}

func certificateCredential(certificate Certificate) *Credential {
	credential := &Credential{
		Kind:        ServingCertificate,
		Identity:    certificate.Subject,
		Signer:      certificate.Issuer,
		Expires:     Expiry{Time: certificate.Expires, Unknown: certificate.Expires.IsZero()},
		Revoke:      revokeCertificate,
		Certificate: &certificate,
	}
	if len(certificate.SignedBy) > 0 {
		credential.Signer = NameOfCA(certificate.Issuer, certificate.SignedBy[0])
	}
	switch certificate.Usage {
	case certfacts.CA:
		credential.Kind = CA
		credential.Identity = NameOfCA(certificate.Subject, certificate.Key)
		credential.Revoke = revokeCA
	case certfacts.Client:
		credential.Kind = ClientCertificate
		credential.caller = auditlog.Caller{Kind: auditlog.Certificate, User: certificate.User, ID: certificate.SHA256}
	}
	return credential
}

// NameOfCA names a CA by its subject and the start of its key's hash, since two CAs often have one subject.
func NameOfCA(subject, key string) string { return fmt.Sprintf("%s (key %.8s)", subject, key) }
