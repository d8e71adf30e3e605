package inventory

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/printable"
)

// report is what the command has found, in one cluster or in a whole fleet.
type report struct {
	credentials []*inventory.Credential
	unknown     []inventory.Unknown
	// filtered is set if credentials has only those that expire soon.
	filtered bool
}

// note records a gap that is no failure.
func (r *report) note(source, reason string) {
	r.unknown = append(r.unknown, inventory.Unknown{Source: source, Reason: reason})
}

// assignTo marks all that has been found as one target's.
func (r *report) assignTo(target string) {
	for _, credential := range r.credentials {
		credential.Cluster = target
	}
	for i := range r.unknown {
		r.unknown[i].Cluster = target
	}
}

// keepExpiringBefore leaves out what is not known to expire before a time.
func (r *report) keepExpiringBefore(limit time.Time) {
	var undated int
	for _, credential := range r.credentials {
		if credential.Expires.Unknown {
			undated++
		}
	}
	if undated > 0 {
		r.note("--"+expiresWithinFlag, fmt.Sprintf("it hides %s of unknown expiry", count(undated, "credential")))
	}
	r.credentials = slices.DeleteFunc(r.credentials, func(credential *inventory.Credential) bool {
		return !credential.Expires.Before(limit)
	})
	r.filtered = true
}

// finish sorts the credentials, and ends the gaps with those that every inventory has.
func (r *report) finish(hasAuditLog bool) {
	inventory.Sort(r.credentials)
	if !hasAuditLog {
		r.note("credentials that are kept outside the cluster", "only their calls show them: give --audit-log")
	}
	r.note("certificates signed offline",
		"no tool can see a certificate that was signed offline with a CA's key and has never called")
}

// readFailure names what could not be read. It is nil if no read has failed.
func (r *report) readFailure() error {
	var names []string
	for _, gap := range r.unknown {
		name := gap.Source
		if gap.Cluster != "" {
			name = gap.Cluster
		}
		if gap.Failed && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("the inventory is incomplete: it could not read all of %s",
		printable.Abridge(names, cli.MaxNames))
}

// count returns a text such as "1 credential" or "2 credentials".
func count(number int, noun string) string {
	text := fmt.Sprintf("%d %ss", number, noun)
	if number == 1 {
		return strings.TrimSuffix(text, "s")
	}
	return text
}
