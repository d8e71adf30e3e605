package renewal

import (
	"math/rand/v2"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/jwt"
)

// verdict is what many connections have said of a token of one origin. The zero value is no verdict.
type verdict int

const (
	acceptedByAll verdict = iota + 1
	rejectedByAll
	disputed
)

// witness is the Secret whose token stands for all tokens of its origin in one audit.
type witness struct {
	name      cache.ObjectName
	expiresAt time.Time
}

// witnesses returns, for each origin, the Secret whose token expires first, and notes those origins as audited.
// A Secret that is not fresh is left out if there is another, since it is being retried anyway.
func (t *Tracker) witnesses() map[jwt.Origin]witness {
	found, isFresh := map[jwt.Origin]witness{}, map[jwt.Origin]bool{}
	for name, s := range t.statuses.All() {
		if s.grant == nil || s.origin == (jwt.Origin{}) {
			continue
		}
		other, taken := found[s.origin]
		fresh := s.State == Fresh
		if !taken || (fresh && (!isFresh[s.origin] || s.ExpiresAt.Before(other.expiresAt))) {
			found[s.origin] = witness{name: name, expiresAt: s.ExpiresAt}
			isFresh[s.origin] = fresh
		}
	}
	t.audited.Store(&found)
	return found
}

// anyGrant picks a Grant at random, so that one Secret whose requests fail cannot hold up every audit. It may be nil.
func (t *Tracker) anyGrant() (picked Grant) {
	var count int
	for _, s := range t.statuses.All() {
		if s.grant == nil {
			continue
		}
		count++
		if rand.N(count) == 0 {
			picked = s.grant
		}
	}
	return picked
}

// noteOrigin queues an audit for a token whose origin the last audit has not met.
func (t *Tracker) noteOrigin(origin jwt.Origin) {
	if origin == (jwt.Origin{}) {
		return
	}
	if audited := t.audited.Load(); audited != nil {
		if _, met := (*audited)[origin]; met {
			return
		}
	}
	t.auditor.queueAudit()
}

// doubt has a Secret's token used at its next sync, which it queues.
func (t *Tracker) doubt(name cache.ObjectName) {
	t.doubts.Set(name, true)
	t.auditor.queueSecret(name)
}

// distrust notes that a token has been rejected, and casts doubt on the other tokens of its origin.
func (t *Tracker) distrust(origin jwt.Origin, v verdict) {
	if t.verdicts.Get(origin) == v {
		return
	}
	t.verdicts.Set(origin, v)
	for _, name := range t.secretsWith(func(other jwt.Origin) bool { return other == origin }) {
		t.auditor.queueSecret(name)
	}
	t.auditor.queueAudit()
}

// distrusts reports whether the last token of an origin that was tried has been rejected by some API server.
func (t *Tracker) distrusts(origin jwt.Origin) bool {
	v := t.verdicts.Get(origin)
	return v == rejectedByAll || v == disputed
}

// setSigner names the key to which tokens must move, or none with "". It queues and counts the Secrets that must.
func (t *Tracker) setSigner(keyID string) int {
	if previous := t.signer.Swap(&keyID); keyID == "" || (previous != nil && *previous == keyID) {
		return 0
	}
	names := t.secretsWith(t.mustMove)
	for _, name := range names {
		t.auditor.queueSecret(name)
	}
	return len(names)
}

// mustMove reports whether a token was signed by another key than the one with which all API servers now sign.
func (t *Tracker) mustMove(origin jwt.Origin) bool {
	signer := t.signer.Load()
	return signer != nil && *signer != "" && origin != jwt.Origin{} && origin.KeyID != *signer
}

func (t *Tracker) secretsWith(matches func(jwt.Origin) bool) (names []cache.ObjectName) {
	for name, s := range t.statuses.All() {
		if matches(s.origin) {
			names = append(names, name)
		}
	}
	return names
}
