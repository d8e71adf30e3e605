package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

const barWidth = 30

// Progress draws a bar on a terminal, and otherwise prints a line for each change.
type Progress struct {
	out      io.Writer
	terminal bool
	unit     string
	lastLine string
}

// NewProgress returns a Progress that counts in a unit, such as "namespaces".
func NewProgress(out io.Writer, unit string) *Progress {
	file, isFile := out.(*os.File)
	return &Progress{out: out, unit: unit, terminal: isFile && term.IsTerminal(int(file.Fd()))}
}

// Update shows the count, if it has changed.
func (p *Progress) Update(done, total int) {
	line := fmt.Sprintf("%d of %d %s", done, total, p.unit)
	if line == p.lastLine {
		return
	}
	p.lastLine = line
	if p.terminal {
		bar := strings.Repeat("#", barWidth*done/max(total, 1))
		_, _ = fmt.Fprintf(p.out, "\r[%-*s] %s\x1b[K", barWidth, bar, line)
	} else {
		_, _ = fmt.Fprintln(p.out, line)
	}
}

// step is Update for a count that rises by one. Off a terminal it prints only when another tenth is done.
func (p *Progress) step(done, total int) {
	if p.terminal || done*10/total > (done-1)*10/total {
		p.Update(done, total)
	}
}

// End leaves the line of the bar, so that the next output starts on a new line.
func (p *Progress) End() {
	if p.terminal && p.lastLine != "" {
		_, _ = fmt.Fprintln(p.out)
	}
}
