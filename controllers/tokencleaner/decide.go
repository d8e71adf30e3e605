package tokencleaner

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/credkeeper/credkeeper/internal/bootstraptoken"
)

// token is all that the cache keeps of a Secret. The zero token is one to leave alone.
type token struct {
	bootstraptoken.Expiry
	uid     types.UID
	version string
	created time.Time
}

func summarize(secret *corev1.Secret) token {
	if secret.Type != bootstrapapi.SecretTypeBootstrapToken || secret.DeletionTimestamp != nil {
		return token{}
	}
	return token{
		Expiry:  bootstraptoken.ExpiryOf(secret),
		uid:     secret.UID,
		version: secret.ResourceVersion,
		created: secret.CreationTimestamp.Time,
	}
}

// reason is why a token is deleted.
type reason string

const (
	expired           reason = "expired"
	expiredAtCreation reason = "expired_at_creation"
	malformed         reason = "malformed"
)

// decide returns the reason to delete a token now. If there is none, it returns how long the token has left, or zero
// for a token that stays for ever. malformedSince is when an unreadable expiration was first reported.
func decide(t token, config Config, malformedSince, now time.Time) (reason, time.Duration) {
	switch t.State {
	case bootstraptoken.Live:
		if remaining, over := t.Remaining(now.Add(-config.GracePeriod)); !over {
			return "", remaining
		}
		if !t.Time.After(t.created) {
			return expiredAtCreation, 0
		}
		return expired, 0
	case bootstraptoken.Malformed:
		remaining := malformedSince.Add(config.MalformedGracePeriod).Sub(now)
		if config.MalformedGracePeriod > 0 && remaining > 0 {
			return "", remaining
		}
		return malformed, 0
	default:
		return "", 0
	}
}

// nextLook turns a token's remaining time into a wait. The server's time is
// known only to the second, so the last second is covered in short steps.
func nextLook(remaining time.Duration) time.Duration {
	const step = 100 * time.Millisecond
	return max(remaining-time.Second, min(remaining, step))
}
