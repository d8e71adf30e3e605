package inventory

import (
	"io"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/inventory"
)

// progress shows a bar for each source that may take long, one after another.
type progress struct {
	out  io.Writer
	unit string
	// bar is nil while no source is being read.
	bar *cli.Progress
}

func (p *progress) ofObjects(source inventory.Source, done, total int) {
	p.barFor(string(source)).Advance(done, total)
}

// ofBytes shows the progress in audit logs. The total is 0 for a pipe.
func (p *progress) ofBytes(done, total int64) {
	const megabyte = 1e6
	// Rounding up keeps a small total from becoming 0.
	megabytes := func(bytes int64) int { return int((bytes + megabyte - 1) / megabyte) }
	p.barFor("MB of audit logs").Advance(megabytes(done), megabytes(total))
}

func (p *progress) barFor(unit string) *cli.Progress {
	if p.bar == nil || unit != p.unit {
		p.end()
		p.unit = unit
		p.bar = cli.NewProgress(p.out, unit)
	}
	return p.bar
}

func (p *progress) end() {
	if p.bar != nil {
		p.bar.End()
		p.bar = nil
	}
}
