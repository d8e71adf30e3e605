package checkrotation

import (
	"fmt"
	"strings"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

const (
	blindSpotsNote = "No check can see kubeconfigs elsewhere (on laptops, in CI, in other clusters), " +
		"or a certificate that was signed offline and has never called."
	noAuditLogNote = "Only its calls show a client certificate that is kept elsewhere. To see those, pass --audit-log."
	oneAddressNote = "The API servers were reached only through the kubeconfig's address. " +
		"If there are several, pass --api-server-addresses."
)

// checklist prints a check.Report as a table. Its JSON is that of the Report.
type checklist struct {
	check.Report
	step check.Step
	// mayMissServers is set if the API servers were checked through one address, which may always lead to one server.
	mayMissServers bool
	// mayMissCallers is set if client certificates were checked without an audit log.
	mayMissCallers bool
}

func (c checklist) WriteTable(table *cli.Table) {
	for _, result := range c.Checks {
		table.Row(fmt.Sprintf("%-9s %s", "["+result.Status+"]", result.Name))
		for i, item := range result.Items {
			table.Row(fmt.Sprintf("%10s%s: %s", "", item.Name, item.Problem))
			// Consecutive items that share a fix show it once, after the last of them.
			if i+1 == len(result.Items) || result.Items[i+1].Fix != item.Fix {
				table.Row(fmt.Sprintf("%12sFix: %s", "", item.Fix))
			}
		}
	}
	table.Row()
	for _, warning := range c.Warnings {
		table.Row("Warning: " + warning)
	}
	if c.Safe {
		table.Row(fmt.Sprintf("It is safe to %s.", c.step))
	}
	table.Row(blindSpotsNote)
	if c.mayMissCallers {
		table.Row(noAuditLogNote)
	}
	if c.mayMissServers {
		table.Row(oneAddressNote)
	}
}

// failingChecks names the checks that keep the step from being safe.
func failingChecks(report check.Report) string {
	var names []string
	for _, result := range report.Checks {
		if result.Status == check.Blocked || result.Status == check.Unknown {
			names = append(names, result.Name)
		}
	}
	return strings.Join(names, ", ")
}
