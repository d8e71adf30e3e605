package check

import (
	"context"
	"fmt"
	"maps"
	"slices"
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

// tokenUse is the use of one token, or of all tokens of a holder that the log does not tell apart.
type tokenUse struct {
	auditlog.Use
	isIdentified bool
	// isStored is set for a token that has been found somewhere, and is judged there by its key.
	isStored bool
}

// checkTokenCallers names each holder that may still call with a token that is older than the switch.
func (i *inspection) checkTokenCallers(ctx context.Context) (items []Item, err error) {
	if i.AuditLogs == nil {
		return nil, nil
	}
	_, _ = i.readTokens(ctx) // The logs must be read last. The check stored-tokens reports a failure.
	switched, err := i.switchTime(ctx)
	if err != nil {
		return nil, err
	}
	isEarly := func(use auditlog.Use) bool { return use.First.Before(switched) }
	if !slices.ContainsFunc(slices.Collect(maps.Values(i.inventory.Usage.Callers)), isEarly) {
		items = append(items, Item{
			Name:    "--audit-log",
			Problem: "has no call from before the switch, so every token in it would look new",
			Fix:     "add the earlier logs",
			unknown: true,
		})
	}
	for holder, uses := range i.usesByHolder() {
		if item := i.checkTokenHolder(holder, uses, switched); item.Problem != "" {
			items = append(items, item)
		}
	}
	return items, i.inventory.Read(ctx, inventory.AuditLogs)
}

// usesByHolder returns each holder's tokens, in the order of their first calls.
func (i *inspection) usesByHolder() map[tokenHolder][]tokenUse {
	stored := sets.New[auditlog.Caller]()
	for _, credential := range i.inventory.Credentials {
		if credential.Source != inventory.AuditLogs {
			stored.Insert(credential.Caller())
		}
	}
	byHolder := map[tokenHolder][]tokenUse{}
	for caller, use := range i.inventory.Usage.Callers {
		// kube-controller-manager requests new tokens when it starts with the new key.
		if caller.Kind == auditlog.BoundToken && !strings.HasPrefix(use.Agent, "kube-controller-manager/") {
			holder := tokenHolder{caller.User, use.Address}
			byHolder[holder] = append(byHolder[holder], tokenUse{use, caller.ID != "", stored.Has(caller)})
		}
	}
	for _, uses := range byHolder {
		slices.SortFunc(uses, func(a, b tokenUse) int { return a.First.Compare(b.First) })
	}
	return byHolder
}

// checkTokenHolder judges one holder. The item has no Problem if nothing is wrong.
// Several clients may share an account and a proxy's address, so a token is replaced only once its calls have ended.
func (i *inspection) checkTokenHolder(holder tokenHolder, uses []tokenUse, switched time.Time) Item {
	const inFlight = 5 * time.Second
	const ifUnheld = ". If nobody holds the old one, pass --ignore=callers"
	name := holder.user + " at " + holder.address
	newest := len(uses) - 1
	for at, use := range uses {
		lastUse := fmt.Sprintf(", and was last used %s by %s", i.ago(use.Last), use.Agent)
		isReplaced := at < newest && use.Last.Before(uses[newest].First.Add(inFlight))
		switch {
		case use.isStored || isReplaced || !use.First.Before(switched):
		case !use.isIdentified:
			return Item{
				Name:    name,
				Problem: "has a token that the log does not tell from its others" + lastUse,
				Fix:     "see that its holder has a new token" + ifUnheld,
				unknown: true,
			}
		case at > 0 && use.Last.Before(switched):
			i.warn(name + " has not called since the switch. " +
				"It has changed its token before, and was taken to do so again.")
		default:
			return Item{
				Name:    name,
				Problem: "has a token that is older than the switch" + lastUse,
				Fix:     "have its holder call with a new token" + ifUnheld,
			}
		}
	}
	return Item{}
}
