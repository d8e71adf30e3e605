package checkrotation

import (
	"fmt"
	"strings"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// checklist prints a check.Report as a table. Its JSON is that of the Report.
type checklist struct {
	check.Report
	step check.Step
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
	for _, blindSpot := range c.BlindSpots {
		table.Row(blindSpot)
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
