package check

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/inventory"
)

// This file judges the tokens that only an audit log knows. A log has a token's JTI but not its key, so all there is
// to go by is when the token first called.

// tokenHolder is one account at one address.
type tokenHolder struct{ user, address string }

// tokenCalls sums up the calls of a tokenHolder.
type tokenCalls struct {
	// last is the use of the token that has called last, and isIdentified is set if the log has that token's JTI.
	last         auditlog.Use
	isIdentified bool
	tokens       int
}

// checkTokenCallers names each holder whose last call was with a token that is older than the switch.
func (i *inspection) checkTokenCallers(ctx context.Context) (items []Item, err error) {
	if i.AuditLogs == nil {
		return nil, nil
	}
	_, _ = i.readTokens(ctx) // The logs must be read last. The check stored-tokens reports a failure.
	switched, err := i.switchTime(ctx)
	if err != nil {
		return nil, err
	}
	for holder, calls := range i.callsByHolder() {
		if item := i.checkTokenHolder(holder, calls, switched); item.Problem != "" {
			items = append(items, item)
		}
	}
	return items, i.inventory.Read(ctx, inventory.AuditLogs)
}

// callsByHolder leaves out a holder whose last token is stored somewhere, since that token is judged by its key.
func (i *inspection) callsByHolder() map[tokenHolder]tokenCalls {
	stored := sets.New[auditlog.Caller]()
	for _, credential := range i.inventory.Credentials {
		if credential.Source != inventory.AuditLogs {
			stored.Insert(credential.Caller())
		}
	}
	byHolder := map[tokenHolder]tokenCalls{}
	isJudged := map[tokenHolder]bool{}
	for caller, use := range i.inventory.Usage.Callers {
		// kube-controller-manager requests new tokens when it starts with the new key.
		if caller.Kind != auditlog.BoundToken || strings.HasPrefix(use.Agent, "kube-controller-manager/") {
			continue
		}
		holder := tokenHolder{caller.User, use.Address}
		calls := byHolder[holder]
		calls.tokens++
		if use.Last.After(calls.last.Last) {
			calls.last, calls.isIdentified = use, caller.ID != ""
			isJudged[holder] = stored.Has(caller)
		}
		byHolder[holder] = calls
	}
	maps.DeleteFunc(byHolder, func(holder tokenHolder, _ tokenCalls) bool { return isJudged[holder] })
	return byHolder
}

// checkTokenHolder judges one holder. The item has no Problem if nothing is wrong.
func (i *inspection) checkTokenHolder(holder tokenHolder, calls tokenCalls, switched time.Time) Item {
	name := holder.user + " at " + holder.address
	lastUse := fmt.Sprintf(", and was last used %s by %s", i.ago(calls.last.Last), calls.last.Agent)
	switch {
	case !calls.last.First.Before(switched):
		return Item{}
	case !calls.isIdentified:
		return Item{
			Name:    name,
			Problem: "has a token that the log does not tell from its others" + lastUse,
			Fix:     "see that its holder has a new token, and then pass only the logs from after the switch",
			unknown: true,
		}
	case calls.tokens > 1 && calls.last.Last.Before(switched):
		i.warn(name + " has not called since the switch. It has changed its token before, and was taken to do so again.")
		return Item{}
	}
	return Item{
		Name:    name,
		Problem: "has a token that is older than the switch" + lastUse,
		Fix: "have its holder call with a new token. " +
			"If nobody holds it, pass only the logs that follow its last call",
	}
}
