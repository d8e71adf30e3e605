package auditlog

import (
	"fmt"
	"strings"
)

// These limits keep a tally below 25 MiB, whatever the logs hold.
const (
	maxCallers = 20_000
	// maxBoundTokens leaves room for other callers when a client asks for a new token before each request.
	maxBoundTokens = 5_000

	maxUser    = 340 // the longest name of a service account's user
	maxID      = 253 // the longest name of a Secret
	maxAddress = 45  // the longest IPv6 address
	maxAgent   = 128
)

// others stands for all callers that came after the first maxCallers.
var others = Caller{Kind: Unidentified, User: "(other callers)"}

// The reasons of the Gaps that folding leaves.
var (
	tooManyTokens = fmt.Sprintf("more than %d bound tokens have called, so the rest are summed up by account: "+
		"give a log of a shorter time to tell them apart", maxBoundTokens)
	tooManyCallers = fmt.Sprintf("more than %d credentials have called, so the rest are summed up as %s: "+
		"give a log of a shorter time to tell them apart", maxCallers, others.User)
)

// tally sums up requests by caller. Adding a request twice changes nothing, so a log may be read again.
type tally struct {
	uses        map[Caller]*Use
	boundTokens int
}

// folding says which callers a tally had no room to tell apart.
type folding struct{ tokens, callers bool }

// add counts the request of one event of a log, and notes in folded if its caller had no room.
func (t *tally) add(request *event, log string, folded *folding) {
	caller, authenticated := request.caller()
	if !authenticated {
		return
	}
	caller.User = shorten(caller.User, maxUser)
	caller.ID = shorten(caller.ID, maxID)
	use := t.useOf(caller, folded)
	if use.First.IsZero() || request.received.Before(use.First) {
		use.First = request.received
	}
	if use.Last.IsZero() || request.received.After(use.Last) {
		use.Last = request.received
		use.Address = shorten(request.address, maxAddress)
		use.Agent = shorten(request.agent, maxAgent)
		use.Log = log
	}
}

// useOf finds or makes the entry that counts a caller's requests.
func (t *tally) useOf(caller Caller, folded *folding) *Use {
	use := t.uses[caller]
	isBoundToken := caller.Kind == BoundToken && caller.ID != ""
	switch {
	case use != nil:
		return use
	case isBoundToken && t.boundTokens >= maxBoundTokens:
		folded.tokens = true
		return t.useOf(Caller{Kind: BoundToken, User: caller.User}, folded)
	case caller != others && len(t.uses) >= maxCallers:
		folded.callers = true
		return t.useOf(others, folded)
	case isBoundToken:
		t.boundTokens++
	}
	if t.uses == nil {
		t.uses = map[Caller]*Use{}
	}
	// An ID may be a part of a longer string, which must not be kept.
	caller.ID = strings.Clone(caller.ID)
	use = &Use{}
	t.uses[caller] = use
	return use
}

// callers returns a copy of the sums.
func (t *tally) callers() map[Caller]Use {
	callers := make(map[Caller]Use, len(t.uses))
	for caller, use := range t.uses {
		callers[caller] = *use
	}
	return callers
}

// shorten returns text if it fits in limit bytes, and else a copy of its start with an ellipsis.
func shorten(text string, limit int) string {
	const ellipsis = "..."
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
