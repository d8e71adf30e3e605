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
	// leaps counts the calls of Advance, and milestone is the last that it has shown.
	leaps, milestone int
}

// NewProgress returns a Progress that counts in a unit, such as "namespaces".
func NewProgress(out io.Writer, unit string) *Progress {
	file, isFile := out.(*os.File)
	return &Progress{out: out, unit: unit, terminal: isFile && term.IsTerminal(int(file.Fd()))}
}

// Update shows the count, if it has changed.
func (p *Progress) Update(done, total int) {
	p.show(fmt.Sprintf("%d of %d %s", done, total, p.unit), barWidth*done/max(total, 1))
}

// show prints a line, on a terminal behind a bar with some of its cells filled.
func (p *Progress) show(line string, filled int) {
	if line == p.lastLine {
		return
	}
	p.lastLine = line
	if p.terminal {
		bar := strings.Repeat("#", filled)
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

// Advance is Update for a count that rises by leaps, towards a total that is 0 if it is unknown. Off a terminal it
// prints a line for each tenth, or else for each thousand, and nothing for work that is done in few leaps.
func (p *Progress) Advance(done, total int) {
	const fewLeaps, thousand = 3, 1000
	milestone := done / thousand
	if total > 0 {
		milestone = done * 10 / total
	}
	p.leaps++
	if !p.terminal && (p.leaps <= fewLeaps || milestone <= p.milestone) {
		return
	}
	p.milestone = milestone
	if total > 0 {
		p.Update(done, total)
	} else {
		p.show(fmt.Sprintf("%d %s", done, p.unit), 0)
	}
}

// End leaves the line of the bar, so that the next output starts on a new line.
func (p *Progress) End() {
	if p.terminal && p.lastLine != "" {
		_, _ = fmt.Fprintln(p.out)
	}
}
