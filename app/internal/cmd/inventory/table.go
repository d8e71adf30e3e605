package inventory

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/printable"
)

// maxWidth is the most to which a column is padded. A longer cell shifts only its own row.
const maxWidth = 80

// column is one column of the table. It is left out if all of its cells are empty.
type column struct {
	heading string
	cell    func(*inventory.Credential) string
	width   int
}

func allColumns(now time.Time) []column {
	return []column{
		{heading: "CLUSTER", cell: func(c *inventory.Credential) string { return c.Cluster }},
		{heading: "EXPIRES", cell: func(c *inventory.Credential) string { return expiryCell(c.Expires, now) }},
		{heading: "KIND", cell: func(c *inventory.Credential) string { return string(c.Kind) }},
		{heading: "IDENTITY", cell: func(c *inventory.Credential) string { return c.Identity }},
		{heading: "LOCATION", cell: func(c *inventory.Credential) string { return c.Location }},
		{heading: "SIGNER", cell: signerCell},
		{heading: "LAST USED", cell: func(c *inventory.Credential) string { return c.LastUsed }},
		{heading: "USED BY", cell: func(c *inventory.Credential) string { return c.UsedBy }},
		{heading: "TO REVOKE", cell: func(c *inventory.Credential) string { return c.Revoke }},
	}
}

// expiryCell gives the day, and also the time of day if that is near.
func expiryCell(expiry inventory.Expiry, now time.Time) string {
	switch {
	case expiry.Unknown:
		return "unknown"
	case expiry.Time.IsZero():
		return "never"
	case expiry.Before(now):
		return cli.Day(expiry.Time) + " (expired)"
	case expiry.Before(now.Add(48 * time.Hour)):
		return expiry.String()
	}
	return cli.Day(expiry.Time)
}

// signerCell shortens the ID of a token's key, as the name of a CA does.
func signerCell(credential *inventory.Credential) string {
	if credential.Certificate == nil && credential.Signer != "" {
		return fmt.Sprintf("key %.8s", credential.Signer)
	}
	return credential.Signer
}

// writeCredentials measures the columns in one pass and writes them in another, so that it keeps no cell.
func (r *report) writeCredentials(out io.Writer) {
	if len(r.credentials) == 0 {
		if r.filtered {
			cli.Say(out, "Nothing that was found expires within that time.")
		} else {
			cli.Say(out, "No credential was found.")
		}
		return
	}
	columns := allColumns(time.Now())
	for _, credential := range r.credentials {
		for i, c := range columns {
			columns[i].width = max(c.width, utf8.RuneCountInString(printable.Line(c.cell(credential))))
		}
	}
	columns = slices.DeleteFunc(columns, func(c column) bool { return c.width == 0 })
	writeRow(out, columns, func(c column) string { return c.heading })
	for _, credential := range r.credentials {
		writeRow(out, columns, func(c column) string { return cmp.Or(c.cell(credential), "-") })
	}
}

func writeRow(out io.Writer, columns []column, text func(column) string) {
	var row strings.Builder
	for _, c := range columns {
		fmt.Fprintf(&row, "%-*s   ", min(max(c.width, len(c.heading)), maxWidth), printable.Line(text(c)))
	}
	_, _ = fmt.Fprintln(out, strings.TrimRight(row.String(), " "))
}

// writeGaps writes a line for each gap. Sources that follow each other with the same reason share a line.
func (r *report) writeGaps(out io.Writer) {
	cli.Say(out, "")
	cli.Say(out, "Not in this list:")
	var sources []string
	for i, gap := range r.unknown {
		sources = append(sources, gap.Source)
		isLast := i == len(r.unknown)-1
		if !isLast && r.unknown[i+1].Cluster == gap.Cluster && r.unknown[i+1].Reason == gap.Reason {
			continue
		}
		subject := strings.Join(sources, ", ")
		if gap.Cluster != "" {
			subject = gap.Cluster + ": " + subject
		}
		cli.Say(out, "  %s: %s", subject, gap.Reason)
		sources = nil
	}
}
