package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/inventory"
)

// This file judges the client certificates that only an audit log knows. A log has a certificate's user and
// fingerprint but not its issuer, so all there is to go by is when the certificate first called.

// checkCallers names each such certificate that is from the old CA, or may be.
func (i *inspection) checkCallers() (items []Item) {
	if i.AuditLogs == nil || !i.cas.acceptsOutgoing {
		return nil
	}
	known := i.certificates(inventory.ClientCertificate)
	firstSigned := i.firstSigned()
	var early, late []*inventory.Credential
	for _, caller := range i.inventory.Credentials {
		switch {
		case caller.Source != inventory.AuditLogs || caller.Kind != inventory.ClientCertificate:
		case caller.Use.First.Before(firstSigned):
			early = append(early, caller)
		default:
			late = append(late, caller)
		}
	}
	for _, caller := range early {
		if !i.isAccountedFor(caller, known) && !i.hasFollower(caller) {
			items = append(items, Item{
				Name:    caller.Identity,
				Problem: "called before the new CA had signed anything, so it is from the old CA" + i.lastUse(caller),
				Fix: "have its holder call with a certificate from the new CA. " +
					"If nobody holds it, pass only the logs that follow its last call",
			})
		}
	}
	old := slices.Concat(early, slices.DeleteFunc(slices.Clone(known), func(credential *inventory.Credential) bool {
		return credential.Use == nil || !i.cas.isOutgoing(credential.Certificate.Certificate)
	}))
	for _, caller := range late {
		follows := func(predecessor *inventory.Credential) bool { return followerOf(predecessor)(caller) }
		switch {
		case i.isAccountedFor(caller, known):
		case slices.ContainsFunc(old, follows):
			i.warn(fmt.Sprintf("%s has taken the place of an old certificate since the new CA began to sign. "+
				"It was taken to be from the new CA, which --kubeconfig-file can confirm.", caller.Identity))
		default:
			items = append(items, Item{
				Name:    caller.Identity,
				Problem: "is from a CA that the log does not name" + i.lastUse(caller),
				Fix:     "pass its kubeconfig as --kubeconfig-file, or add logs from before the rotation",
				unknown: true,
			})
		}
	}
	return append(items, i.unidentifiedCallers()...)
}

// hasFollower reports whether a certificate that only a log knows has taken the place of an old certificate.
func (i *inspection) hasFollower(old *inventory.Credential) bool {
	if old.Use == nil {
		return false
	}
	firstSigned := i.firstSigned()
	return slices.ContainsFunc(i.inventory.Credentials, func(caller *inventory.Credential) bool {
		return caller.Source == inventory.AuditLogs && caller.Kind == inventory.ClientCertificate &&
			followerOf(old)(caller) && !caller.Use.First.Before(firstSigned)
	})
}

// followerOf returns a test for a certificate that began to call when old stopped, as the same user and from the
// same address.
func followerOf(old *inventory.Credential) func(*inventory.Credential) bool {
	return func(other *inventory.Credential) bool {
		return other.Use != nil && other.Certificate.User == old.Certificate.User &&
			calledLater(other, old) && !other.Use.First.Before(old.Use.Last)
	}
}

// firstSigned returns when a certificate from the new CA is first known to have existed.
// A certificate's own NotBefore is the last resort, since signers backdate it.
func (i *inspection) firstSigned() time.Time {
	var seen, backdated []time.Time
	for _, credential := range i.inventory.Credentials {
		certificate := credential.Certificate
		if certificate == nil || credential.Kind == inventory.CA || !i.cas.isNew(certificate.Certificate) {
			continue
		}
		backdated = append(backdated, certificate.NotBefore)
		if !certificate.Stored.IsZero() {
			seen = append(seen, certificate.Stored)
		}
		if credential.Use != nil {
			seen = append(seen, credential.Use.First)
		}
	}
	switch {
	case len(seen) > 0:
		return slices.MinFunc(seen, time.Time.Compare)
	case len(backdated) > 0:
		return slices.MinFunc(backdated, time.Time.Compare)
	}
	return i.now
}

// unidentifiedCallers objects to logs that identify no certificate at all, since they would show nothing wrong.
func (i *inspection) unidentifiedCallers() []Item {
	hasUnidentified := false
	for caller := range i.inventory.Usage.Callers {
		if caller.Kind == auditlog.Certificate {
			return nil
		}
		hasUnidentified = hasUnidentified || caller.Kind == auditlog.Unidentified
	}
	if !hasUnidentified {
		return nil
	}
	return []Item{{
		Name:    "--audit-log",
		Problem: "identifies no caller's certificate, which takes Kubernetes 1.32",
		Fix:     "ask the users that credkeeper inventory finds in the log, and leave the log out here",
		unknown: true,
	}}
}
