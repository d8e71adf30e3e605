// Package bootstraptoken reads a bootstrap token's expiry as the API server does.
package bootstraptoken

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstrapsecrets "k8s.io/cluster-bootstrap/util/secrets"
)

// Selector is the field selector for bootstrap tokens.
const Selector = "type=" + string(bootstrapapi.SecretTypeBootstrapToken)

// State is what a token's expiration says.
type State string

// The states of a token.
const (
	Live          State = "live"
	NeverExpiring State = "never_expiring"
	Malformed     State = "malformed"
)

// Expiry is a token's expiration. It holds nothing else of the Secret.
type Expiry struct {
	// State is Live for any readable time, past or future.
	State State
	Time  time.Time
	// Flaw says what is wrong with a Malformed value, without quoting it.
	Flaw string
}

// ExpiryOf reads a token's expiration.
func ExpiryOf(secret *corev1.Secret) Expiry {
	value := bootstrapsecrets.GetData(secret, bootstrapapi.BootstrapTokenExpirationKey)
	if value == "" {
		return Expiry{State: NeverExpiring}
	}
	// The library calls an unreadable value expired, and logs it. Tell the two apart first.
	expires, err := time.Parse(time.RFC3339, value)
	if err != nil {
		return Expiry{State: Malformed, Flaw: flawIn(value)}
	}
	return Expiry{State: Live, Time: expires}
}

// Remaining is how long a Live token still has, by the API server's own rule.
func (e Expiry) Remaining(now time.Time) (remaining time.Duration, expired bool) {
	return bootstrapsecrets.GetExpiration(&corev1.Secret{Data: map[string][]byte{
		bootstrapapi.BootstrapTokenExpirationKey: e.Time.AppendFormat(nil, time.RFC3339Nano),
	}}, now)
}

func flawIn(value string) string {
	parses := func(layout string) bool {
		_, err := time.Parse(layout, strings.TrimSpace(value))
		return err == nil
	}
	switch {
	case parses(time.RFC3339):
		return "has a newline or a space around it (encode it with `echo -n`)"
	case parses(time.DateOnly):
		return "is a date without a time"
	case parses(time.DateTime):
		return "lacks the T and the time zone"
	case parses("2006-01-02T15:04:05"):
		return "lacks the time zone"
	}
	return "is not a time"
}
