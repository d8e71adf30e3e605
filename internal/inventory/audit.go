package inventory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/certfacts"
)

// readAuditLogs adds the last use to each credential, and lists the callers that no other source knows.
func (inv *Inventory) readAuditLogs(ctx context.Context) error {
	if inv.options.AuditLogs == nil {
		return nil
	}
	inv.Usage = inv.options.AuditLogs.Read(ctx)
	known := sets.New[auditlog.Caller]()
	for _, credential := range inv.Credentials {
		if use, called := inv.Usage.Callers[credential.caller]; called {
			known.Insert(credential.caller)
			credential.setUse(use)
			continue
		}
		vague, mayBeVague := vagueCaller(credential)
		if use, called := inv.Usage.Callers[vague]; called && mayBeVague {
			// A token of that account may still be one that no source knows, so it keeps its own row.
			if credential.Kind == ClientCertificate {
				known.Insert(vague)
			}
			credential.LastUsed, credential.UsedBy = describe(use)
			credential.UsedBy += ", with this or another credential of the user"
		}
	}
	inv.addOtherCallers(known)

	var errs []error
	for _, gap := range inv.Usage.Gaps {
		if gap.OnlyFoldsTokens() {
			inv.note(gap.Log, gap.Reason)
		} else {
			errs = append(errs, fmt.Errorf("%s: %s", gap.Log, gap.Reason))
		}
	}
	return errors.Join(errs...)
}

// vagueCaller returns how a log names a credential that it does not tell from the user's others. That holds for
// a certificate before Kubernetes 1.32, and for a bound token that has no JTI or is one of too many.
func vagueCaller(credential *Credential) (caller auditlog.Caller, exists bool) {
	switch credential.Kind {
	case ClientCertificate:
		return auditlog.Caller{Kind: auditlog.Unidentified, User: credential.caller.User}, true
	case BoundToken:
		return auditlog.Caller{Kind: auditlog.BoundToken, User: credential.Identity}, true
	}
	return auditlog.Caller{}, false
}

func (c *Credential) setUse(use auditlog.Use) {
	c.Use = &use
	lastUsed, usedBy := describe(use)
	// A legacy token's label may know of a later day than an old log does.
	labelled, err := time.Parse(time.DateOnly, c.LastUsed)
	if err == nil && labelled.After(use.Last) {
		c.UsedBy = usedBy + ", at " + lastUsed
		return
	}
	c.LastUsed, c.UsedBy = lastUsed, usedBy
}

func describe(use auditlog.Use) (lastUsed, usedBy string) {
	return use.Last.UTC().Format(time.RFC3339), strings.TrimSpace(use.Address + " " + use.Agent)
}

func (inv *Inventory) addOtherCallers(known sets.Set[auditlog.Caller]) {
	latest := map[auditlog.Caller]auditlog.Use{}
	unidentified := sets.New[string]()
	for caller, use := range inv.Usage.Callers {
		if known.Has(caller) {
			continue
		}
		switch caller.Kind {
		case auditlog.Unidentified:
			unidentified.Insert(caller.User)
			continue
		case auditlog.BoundToken:
			caller.ID = "" // An account may get a new token every few minutes, so its tokens share one row.
		}
		if use.Last.After(latest[caller].Last) {
			latest[caller] = use
		}
	}
	byName := func(a, b auditlog.Caller) int { return strings.Compare(a.User+" "+a.ID, b.User+" "+b.ID) }
	for _, caller := range slices.SortedFunc(maps.Keys(latest), byName) {
		credential := callerCredential(caller)
		credential.setUse(latest[caller])
		inv.add(AuditLogs, latest[caller].Log, credential)
	}
	if unidentified.Len() > 0 {
		inv.note(string(AuditLogs), eachOf(sets.List(unidentified))+" has called with a credential that the log "+
			"does not identify, such as an OIDC token, or a certificate before Kubernetes 1.32")
	}
}

// callerCredential returns the little that a log tells about a credential.
func callerCredential(caller auditlog.Caller) *Credential {
	credential := &Credential{Identity: caller.User, Expires: Expiry{Unknown: true}}
	switch caller.Kind {
	case auditlog.Certificate:
		credential.Kind = ClientCertificate
		credential.Identity = fmt.Sprintf("%s (SHA-256 %.12s)", caller.User, caller.ID)
		credential.Revoke = revokeCertificate
		facts := certfacts.Certificate{Usage: certfacts.Client, User: caller.User, SHA256: caller.ID}
		credential.Certificate = &Certificate{Certificate: facts}
	case auditlog.PodToken:
		credential.Kind = BoundToken
		credential.Revoke = "deleting the account's pods does"
	case auditlog.LegacyToken:
		credential.Kind = LegacyToken
		credential.Revoke = "deleting its Secret does, and none was found"
	case auditlog.BootstrapToken:
		credential.Kind = BootstrapToken
		credential.Revoke = "deleting its Secret does, and none was found"
	default:
		credential.Kind = BoundToken
		credential.Revoke = revokeUnboundToken
	}
	return credential
}
