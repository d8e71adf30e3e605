package node

import (
	"cmp"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// printedReport gives a report its table. Its JSON is the report's own.
type printedReport struct{ *nodereport.Report }

// WriteTable implements cli.Report.
func (r printedReport) WriteTable(table *cli.Table) {
	table.Row("Node " + cmp.Or(r.Node, "of unknown name") + ", read at " + moment(r.Taken) + ".")
	r.writeCertificates(table)
	r.writeKeys(table)
	r.writeProcesses(table)
	if len(r.Unreadable) > 0 {
		table.Row()
		table.Row("NOT READ", "REASON")
	}
	for _, failure := range r.Unreadable {
		table.Row(failure.Path, failure.Reason)
	}
	if !r.Published.IsZero() {
		table.Row()
		table.Row("Published in the Node's annotation " + nodereport.Annotation + ".")
	}
}

func (r printedReport) writeCertificates(table *cli.Table) {
	table.Row()
	table.Row("FILE", "HOLDS", "SUBJECT", "ISSUER", "EXPIRES")
	for _, file := range r.Files {
		if file.Role == nodereport.ServiceAccountKey {
			continue
		}
		certificates := file.CAs
		if file.Certificate != nil {
			certificates = append([]certfacts.Certificate{*file.Certificate}, file.CAs...)
		}
		if len(certificates) == 0 {
			table.Row(file.Path, "nothing", "-", "-", "-")
		}
		shownPath := file.Path
		for _, certificate := range certificates {
			expires := cli.Day(certificate.Expires)
			if certificate.Expires.Before(r.Taken) {
				expires += " (expired)"
			}
			table.Row(shownPath, string(certificate.Usage), subjectOf(certificate), issuerOf(certificate), expires)
			shownPath = ""
		}
	}
}

// subjectOf names a certificate. A CA's key is added, because an old and a new CA often have the same name.
func subjectOf(certificate certfacts.Certificate) string {
	return withKey(certificate.Subject, certificate.Key)
}

func issuerOf(certificate certfacts.Certificate) string {
	if len(certificate.SignedBy) == 0 {
		return certificate.Issuer + " (not on this node)"
	}
	return withKey(certificate.Issuer, certificate.SignedBy[0])
}

func withKey(name, key string) string {
	const shownDigits = 8
	if len(key) < shownDigits {
		return name
	}
	return name + " (" + key[:shownDigits] + ")"
}

func (r printedReport) writeKeys(table *cli.Table) {
	hasHeading := false
	for _, file := range r.Files {
		for _, id := range file.KeyIDs {
			if !hasHeading {
				table.Row()
				table.Row("SERVICE-ACCOUNT KEY", "ID")
				hasHeading = true
			}
			table.Row(file.Path, id)
		}
	}
}

func (r printedReport) writeProcesses(table *cli.Table) {
	table.Row()
	table.Row("PROCESS", "STARTED", "SINCE ITS FILES CHANGED")
	for _, process := range append([]nodereport.Process{r.Kubelet}, r.StaticPods...) {
		switch {
		case process.Started.IsZero():
			table.Row(process.Name, "not seen running", "-")
		case len(process.Stale) > 0:
			table.Row(process.Name, moment(process.Started), "no: restart it for "+strings.Join(process.Stale, ", "))
		default:
			table.Row(process.Name, moment(process.Started), "yes")
		}
	}
}

func moment(t time.Time) string { return t.UTC().Format(time.RFC3339) }
