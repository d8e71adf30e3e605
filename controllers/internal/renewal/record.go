// Package renewal keeps a token in a Secret fresh, for the token requestor and the kubeconfig issuer.
//
// A controller's sync begins an Attempt (tracker.go), checks the request, and describes the token
// that the Secret should hold as a Grant. Renewer.RenewIfDue (renewer.go) compares that with the
// record in the Secret's annotations (record.go), and replaces the token if they differ or its time has come.
// A new token is tried before it is stored (trial.go), and an Auditor (audit.go) looks after the stored tokens.
package renewal

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// Secret is what a cache keeps of a Secret that asks for a token. The zero value asks for nothing.
type Secret struct {
	UID     types.UID
	version string
	// Unusable says why the Secret cannot take a token at all.
	Unusable string

	// digest is of the content that holds the token.
	digest [sha256.Size]byte
	origin jwt.Origin
	// These three are the record, which each renewal leaves in the annotations.
	RenewAt, ExpiresAt time.Time
	checksum           string
}

// Summarize reduces a Secret that asks for a token by label. content is the part of its data that holds the token.
func Summarize(s *corev1.Secret, label string, content []byte) Secret {
	if !tokenrequest.Asks(s, label) {
		return Secret{}
	}
	summary := Secret{
		UID:      s.UID,
		version:  s.ResourceVersion,
		digest:   sha256.Sum256(content),
		origin:   jwt.OriginIn(content),
		checksum: tokenrequest.Annotation(s, tokenrequest.ChecksumAnnotation, tokenrequest.MaxValue),
	}
	summary.RenewAt, summary.ExpiresAt = tokenrequest.Times(s)
	switch {
	case !strings.EqualFold(s.Labels[label], "true"):
		summary.Unusable = "the label " + label + ` must be "true" or "false"`
	case ptr.Deref(s.Immutable, false):
		summary.Unusable = "the Secret is immutable: recreate it without that"
	case s.Type == corev1.SecretTypeServiceAccountToken || s.Type == corev1.SecretTypeBootstrapToken:
		summary.Unusable = "Kubernetes manages Secrets of this type: use one of type Opaque"
	}
	return summary
}

// WithoutToken returns what is still of use once a Secret's request has turned out to be invalid.
func (s Secret) WithoutToken() Secret {
	return Secret{UID: s.UID, version: s.version, RenewAt: s.RenewAt, ExpiresAt: s.ExpiresAt}
}

// sum computes the checksum, which ties the token to its times, its Secret and its terms. So any replica
// sees a change to any of them. Every release must compute it alike, or an upgrade would reissue all tokens.
func (s Secret) sum(terms string) string {
	text := fmt.Appendf(nil, "%x %d %d %s %s", s.digest, s.RenewAt.Unix(), s.ExpiresAt.Unix(), s.UID, terms)
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// intact reports whether the token in place was issued under these terms, and has not been altered.
func (s Secret) intact(terms string) bool { return s.checksum == s.sum(terms) }

// FreshFor is how long the token in place may stay. Zero means that a new one is due.
func (s Secret) FreshFor(terms string, now time.Time) time.Duration {
	if !s.intact(terms) {
		return 0
	}
	return max(0, s.RenewAt.Sub(now))
}

// Time is when to renew. It falls between 76% and 84% of a lifetime, as jitter goes from 0 to 1.
func Time(issued, expires time.Time, jitter float64) time.Time {
	return issued.Add(time.Duration(float64(expires.Sub(issued)) * (0.76 + 0.08*jitter)))
}

// earlyTime is when to renew a credential whose expiry would lock credkeeper out. It falls between 30% and a third.
func earlyTime(issued, expires time.Time, jitter float64) time.Time {
	return issued.Add(time.Duration(float64(expires.Sub(issued)) * (0.9 + 0.1*jitter) / 3))
}

// Store puts a token and its record in a Secret, and leaves the rest of the Secret as it is.
func Store(s *corev1.Secret, g Grant, token string, renewAt, expiresAt time.Time) error {
	if s.Data == nil {
		s.Data = map[string][]byte{}
	}
	err := g.Put(s, token)
	s.Annotations[tokenrequest.RenewAtAnnotation] = renewAt.UTC().Format(time.RFC3339)
	s.Annotations[tokenrequest.ExpiresAtAnnotation] = expiresAt.UTC().Format(time.RFC3339)
	s.Annotations[tokenrequest.ChecksumAnnotation] = g.Summarize(s).sum(g.Terms())
	return err
}
