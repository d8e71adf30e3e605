package inventory

import (
	"bufio"
	"encoding/json"
	"io"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/printable"
)

// print writes the report a row at a time. cli.Format.Print would hold several copies of an output that can have
// tens of megabytes.
func (r *report) print(out io.Writer, format cli.Format) error {
	buffered := bufio.NewWriter(out) // It keeps the first failed write for Flush.
	if format == cli.FormatTable {
		r.writeCredentials(buffered)
		r.writeGaps(buffered)
	} else if err := r.writeJSON(buffered); err != nil {
		return err
	}
	return buffered.Flush()
}

func (r *report) writeJSON(out *bufio.Writer) error {
	_, _ = out.WriteString("{\n  \"credentials\": ")
	if err := writeArray(out, r.credentials); err != nil {
		return err
	}
	_, _ = out.WriteString(",\n  \"unknown\": ")
	if err := writeArray(out, r.unknown); err != nil {
		return err
	}
	_, _ = out.WriteString("\n}\n")
	return nil
}

func writeArray[Item *inventory.Credential | inventory.Unknown](out *bufio.Writer, items []Item) error {
	const indent = "    "
	if len(items) == 0 {
		_, _ = out.WriteString("[]")
		return nil
	}
	separator := "["
	for _, item := range items {
		encoded, err := json.MarshalIndent(item, indent, "  ")
		if err != nil {
			return err
		}
		// JSON escapes only the C0 controls. Those include line breaks, so any that are left belong to the layout.
		_, _ = out.WriteString(separator + "\n" + indent + printable.Lines(string(encoded)))
		separator = ","
	}
	_, _ = out.WriteString("\n  ]")
	return nil
}
