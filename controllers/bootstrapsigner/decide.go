package bootstrapsigner

import (
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/bootstraptoken"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// rewriteBurst is how many times in a row the same signatures are written with no pause.
const rewriteBurst = 3

// rewritePolicy slows the conflict with another signer that disagrees, as a signer does whose clock is off.
var rewritePolicy = loop.RepairPolicy{Burst: rewriteBurst, Pause: time.Minute, ForgetAfter: rewriteBurst * time.Minute}

// token is all that the cache keeps of a Secret. The zero token signs nothing.
type token struct {
	bootstraptoken.Expiry
	id, version string
}

func summarize(secret *corev1.Secret) token {
	id, signs := bootstraptoken.SigningID(secret)
	if !signs {
		return token{}
	}
	return token{Expiry: bootstraptoken.ExpiryOf(secret), id: id, version: secret.ResourceVersion}
}

// signedToken is a token with its signature of the current kubeconfig. The signature is empty if there is none.
type signedToken struct {
	token
	signature string
}

// observation is what a sync has found out.
type observation struct {
	// data is cluster-info's data.
	data   map[string]string
	tokens []signedToken
	// serverTime decides which tokens have expired, and localTime paces the writes.
	serverTime, localTime time.Time
}

// rewrites counts the recent writes of the same data. New data starts a new count, so a new token never waits.
type rewrites struct {
	data    map[string]string
	history loop.RepairHistory
}

// written counts one more write.
func (r rewrites) written(now time.Time) rewrites {
	r.history = rewritePolicy.Record(r.history, now)
	return r
}

type action int

const (
	// leaveAlone means that cluster-info has exactly the right signatures.
	leaveAlone action = iota
	update
	// backOff means that the signatures are wrong, but have been undone too often to be written again now.
	backOff
)

// decision is what a sync must do.
type decision struct {
	action action
	// data is what cluster-info should hold.
	data map[string]string
	// signatures is how many signatures data has.
	signatures int
	// recheckAfter is when the pause ends for backOff, and otherwise when the first signing token expires.
	// Zero waits for a change.
	recheckAfter time.Duration
}

// decide gives cluster-info a signature for each usable token and for no other, and keeps all its other keys.
// It also returns the count of writes to go on with.
func decide(o observation, past rewrites) (decision, rewrites) {
	d := decision{data: withoutSignatures(o.data)}
	for _, t := range o.tokens {
		if !t.Usable(o.serverTime) {
			continue
		}
		if t.signature != "" {
			d.data[bootstraptoken.SignatureKey(t.id)] = t.signature
			d.signatures++
		}
		// The server's time is known only to the second, so look again one second after the expiry.
		left := t.Time.Sub(o.serverTime.Add(-time.Second))
		if t.State == bootstraptoken.Live && (d.recheckAfter == 0 || left < d.recheckAfter) {
			d.recheckAfter = left
		}
	}

	if !maps.Equal(d.data, past.data) {
		past = rewrites{data: d.data}
	}
	wait := rewritePolicy.Wait(past.history, o.localTime)
	switch {
	case maps.Equal(d.data, o.data):
		d.action = leaveAlone
	case wait > 0:
		d.action, d.recheckAfter = backOff, wait
	default:
		d.action = update
	}
	return d, past
}

func withoutSignatures(data map[string]string) map[string]string {
	others := map[string]string{}
	for key, value := range data {
		if !strings.HasPrefix(key, bootstraptoken.SignatureKey("")) {
			others[key] = value
		}
	}
	return others
}
