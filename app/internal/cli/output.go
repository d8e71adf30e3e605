package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/internal/printable"
)

// Format is the value of --output.
type Format string

// The values of --output.
const (
	FormatTable Format = "table"
	FormatJSON  Format = "json"
)

// AddFlags adds the section "output", and sets the format to its default.
func (f *Format) AddFlags(sections *cliflag.NamedFlagSets) {
	*f = FormatTable
	sections.FlagSet("output").VarP(f, "output", "o", "table for people, or json for scripts.")
}

// completeFormats lets a shell complete the value of --output, if the command has that flag.
func completeFormats(command *cobra.Command) {
	formats := []string{string(FormatTable), string(FormatJSON)}
	complete := cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)
	_ = command.RegisterFlagCompletionFunc("output", complete) // It fails only if there is no such flag.
}

// Type implements pflag.Value.
func (f *Format) Type() string { return "format" }

// String implements pflag.Value.
func (f *Format) String() string { return string(*f) }

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	if Format(value) != FormatTable && Format(value) != FormatJSON {
		return errors.New("use table or json")
	}
	*f = Format(value)
	return nil
}

// Report is what a command has found. Marshalled as it is, it is the command's JSON.
type Report interface{ WriteTable(*Table) }

// Print writes a report in the format.
func (f *Format) Print(out io.Writer, report Report) error {
	if *f == FormatTable {
		table := &Table{writer: tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)}
		report.WriteTable(table)
		return table.writer.Flush()
	}
	encoded, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	// JSON escapes only the C0 controls. Those include line breaks, so any that are left belong to the layout.
	_, err = fmt.Fprintln(out, printable.Lines(string(encoded)))
	return err
}

// Table aligns the cells of consecutive rows.
type Table struct{ writer *tabwriter.Writer }

// Row adds a row, or an empty line if there are no cells. It escapes the cells, so they may hold text from a cluster.
func (t *Table) Row(cells ...string) {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = printable.Line(cell)
	}
	_, _ = fmt.Fprintln(t.writer, strings.Join(escaped, "\t")) // Flush reports a failed write.
}
