package status

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/printable"
	"github.com/credkeeper/credkeeper/internal/published"
)

func (s clusterStatus) WriteTable(table *cli.Table) {
	if s.Leader != nil {
		s.Leader.writeRow(table)
	}
	if n := s.BootstrapTokens; n != nil {
		table.Row("Bootstrap tokens:", fmt.Sprintf("%d live, %d expired, %d never expiring, %d malformed",
			n.Live, n.Expired, n.NeverExpiring, n.Malformed))
		if n.Unsigned != nil {
			table.Row("Signing tokens with no signature:", strconv.Itoa(*n.Unsigned))
		}
	}
	if n := s.RequestedTokens; n != nil && *n != (requestCounts{}) {
		table.Row("Requested tokens:", fmt.Sprintf("%d fresh, %d overdue, %d expired, %d unfilled",
			n.Fresh, n.Overdue, n.Expired, n.Unfilled))
	}
	if s.LegacyTokens != nil {
		table.Row("Legacy tokens, which never expire:", s.LegacyTokens.cell())
	}
	if s.Tracking != nil {
		table.Row("Legacy tokens tracked since:", cmp.Or(s.Tracking.Since, "tracking is off"))
	}
	if s.RootCA != nil {
		s.RootCA.writeRows(table)
	}
	writeKubeconfigs(table, s.Kubeconfigs)
}

func writeKubeconfigs(table *cli.Table, kubeconfigs []kubeconfigStatus) {
	if len(kubeconfigs) == 0 {
		return
	}
	table.Row()
	table.Row("KUBECONFIG", "ACCOUNT", "EXPIRES", "STATE")
	for _, k := range kubeconfigs {
		expires, state := "-", string(k.State)
		if !k.Expires.IsZero() {
			expires = k.Expires.Format(time.RFC3339)
		}
		if k.Reason != "" {
			state += ": " + k.Reason
		}
		table.Row(k.Request, cmp.Or(k.ServiceAccount, "-"), expires, state)
	}
}

// countByState returns a text such as "3 fresh, 1 revoked", or "-" if there is nothing to count.
func countByState(kubeconfigs []kubeconfigStatus) string {
	counts := map[kubeconfigState]int{}
	for _, k := range kubeconfigs {
		counts[k.State]++
	}
	var parts []string
	for _, state := range kubeconfigStates {
		if counts[state] > 0 {
			parts = append(parts, fmt.Sprint(counts[state], " ", state))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "-")
}

func (s *leaderStatus) writeRow(table *cli.Table) {
	table.Row("Leader:", fmt.Sprintf("%s (Lease %s)", cmp.Or(s.Holder, "none"), s.Lease))
}

func (s *rootCAStatus) writeRows(table *cli.Table) {
	table.Row("Namespaces behind:", cmp.Or(printable.Abridge(s.Behind.Strings(), cli.MaxNames), "none"))
	if len(s.Lockout) > 0 {
		table.Row("Lockout:",
			"the reference does not verify "+s.Lockout[0]+", so pods are locked out unless they reach another endpoint")
	}
	if len(s.Front) > 0 {
		table.Row("Lockout unknown:", s.Front[0]+" is not for "+apiservers.InClusterName+
			", so it seems to be a front's: name the servers behind it with --api-server-addresses")
	}
	for _, failure := range s.Unreachable {
		table.Row("Lockout unknown:", failure)
	}
	table.Row()
	table.Row("ROOT CA", "NAMESPACES", "EXPIRES", "SUBJECT")
	for _, summary := range s.Bundles {
		writeBundle(table, summary)
	}
}

// writeBundle writes a row for each certificate. Only the first row has the bundle's name and its count.
func writeBundle(table *cli.Table, summary published.Summary) {
	name := summary.Fingerprint[:12]
	if summary.Reference {
		name += " (reference)"
	}
	namespaces := strconv.Itoa(summary.Namespaces)
	row := func(expires, subject string) {
		table.Row(name, namespaces, expires, subject)
		name, namespaces = "", ""
	}
	if summary.Problem != "" {
		row("-", summary.Problem)
	}
	for _, certificate := range summary.Certificates {
		row(cli.Day(certificate.Expires), certificate.Subject)
	}
	if summary.Unlisted > 0 {
		row("-", fmt.Sprintf("%d certificates not listed: see them with --target-namespace", summary.Unlisted))
	}
}

func (s fleetStatus) WriteTable(table *cli.Table) {
	for _, leader := range s.Leaders {
		leader.writeRow(table)
	}
	table.Row()
	headings := []string{
		"ROOT CA EXPIRES", "NAMESPACES BEHIND", "LOCKOUT", "BOOTSTRAP TOKENS", "LEGACY TOKENS", "CREDENTIAL EXPIRES",
		"KUBECONFIGS",
	}
	s.Targets.WriteRows(table, headings, func(result cli.TargetResult[clusterStatus]) []string {
		return append(rootCACells(result.Report.RootCA),
			bootstrapCell(result.Report.BootstrapTokens),
			result.Report.LegacyTokens.cell(),
			cmp.Or(cli.Day(result.CredentialExpires), "-"),
			countByState(result.Report.Kubeconfigs))
	})
	s.writeAdvice(table)

	// A fleet has too many kubeconfigs to name those that are fresh.
	kubeconfigs := slices.Clone(s.Unchecked)
	for _, result := range s.Targets {
		if result.Report != nil {
			kubeconfigs = append(kubeconfigs, result.Report.Kubeconfigs...)
		}
	}
	sortByState(kubeconfigs)
	isFresh := func(k kubeconfigStatus) bool { return k.State == stateFresh }
	writeKubeconfigs(table, slices.DeleteFunc(kubeconfigs, isFresh))
}

// writeAdvice says how to get what the rows lack for another reason than an error.
func (s fleetStatus) writeAdvice(table *cli.Table) {
	var notPermitted, behindFront []string
	for _, result := range s.Targets {
		if result.Report == nil {
			continue
		}
		if legacy := result.Report.LegacyTokens; legacy != nil && !legacy.Permitted {
			notPermitted = append(notPermitted, result.Target)
		}
		if rootCA := result.Report.RootCA; rootCA != nil && len(rootCA.Front) > 0 {
			behindFront = append(behindFront, result.Target)
		}
	}
	if len(notPermitted) > 0 {
		table.Row()
		table.Row("Legacy tokens never expire. To count them, " + cli.HowToPermitInventory + ".")
	}
	if len(behindFront) > 0 {
		table.Row()
		table.Row("A front with a CA of its own hides the API servers of " +
			printable.Abridge(behindFront, cli.MaxNames) +
			". To check for a lockout, give --fleet-target and --api-server-addresses.")
	}
}

func rootCACells(s *rootCAStatus) []string {
	switch {
	case s == nil:
		return []string{"-", "-", "-"}
	case s.reference == nil:
		return []string{"none published", strconv.Itoa(len(s.Behind)), "-"}
	}
	firstToExpire := slices.MinFunc(s.reference.Certificates, func(a, b *x509.Certificate) int {
		return a.NotAfter.Compare(b.NotAfter)
	})
	lockout := "no"
	if len(s.Lockout) > 0 {
		lockout = "yes"
	} else if len(s.Unreachable) > 0 || len(s.Front) > 0 {
		lockout = "unknown"
	}
	return []string{cli.Day(firstToExpire.NotAfter), strconv.Itoa(len(s.Behind)), lockout}
}

func bootstrapCell(n *bootstrapCounts) string {
	if n == nil {
		return "-"
	}
	total := strconv.Itoa(n.Live + n.Expired + n.NeverExpiring + n.Malformed)
	if n.NeverExpiring == 0 {
		return total
	}
	return fmt.Sprintf("%s (%d never expiring)", total, n.NeverExpiring)
}
