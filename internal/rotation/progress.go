package rotation

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/printable"
)

// This file tells the operator what the driver is doing, and what it is waiting for.

// waitInterval is the pause between two looks at what the driver is waiting for.
const waitInterval = 3 * time.Second

// obstacle is something that the driver waits for. name stays the same for as long as the obstacle does.
type obstacle struct{ name, problem, fix string }

// wayBackIn says what a worker needs that was left out of the rotation.
func (r *Runner) wayBackIn() string {
	if nodestep.Kind(r.record.Kind).IsClusterCA() {
		return "run `credkeeper node readmit` on it when it is back"
	}
	return "restart its kubelet and its pods when it is back"
}

func (r *Runner) absenceOf(nodes []*Node) (obstacles []obstacle) {
	for _, node := range nodes {
		fix := "bring it back or delete it. Or pass --ignore=nodes, and " + r.wayBackIn()
		if node.ControlPlane {
			fix = "bring it back, or remove it from the cluster"
		}
		obstacles = append(obstacles, obstacle{node.Name, "is down, and is needed for this phase", fix})
	}
	return obstacles
}

// wait shows what the driver is waiting for, unless that is as before, and lets a moment pass.
func (r *Runner) wait(ctx context.Context, stage, what string, obstacles []obstacle) error {
	const mostShown = 15
	identity := stage + what
	for _, each := range obstacles {
		identity += "\n" + each.name
	}
	if identity != r.shown {
		r.shown = identity
		r.line(stage, "waiting", "for "+what)
		for at, each := range obstacles[:min(len(obstacles), mostShown)] {
			r.line("", "", each.name+": "+each.problem)
			if at+1 == min(len(obstacles), mostShown) || obstacles[at+1].fix != each.fix {
				r.line("", "", "  Fix: "+each.fix)
			}
		}
		if len(obstacles) > mostShown {
			r.line("", "", fmt.Sprintf("and %d more, which check-rotation lists", len(obstacles)-mostShown))
		}
		r.record.Waiting = fmt.Sprintf("%s (%s), before %s", what, obstacles[0].name, stage)
		if err := r.save(ctx); err != nil {
			return err
		}
	}
	return pause(ctx, waitInterval)
}

func (r *Runner) nameLeftBehind(plan Plan, seen observation) {
	seen.withoutAbsent = false
	for _, node := range seen.behind(plan) {
		r.line("", node.Name, "was left out, since it is down: "+r.wayBackIn())
	}
}

// line prints one line of progress.
func (r *Runner) line(stage, subject, text string) {
	r.sayMu.Lock()
	defer r.sayMu.Unlock()
	r.Say(strings.TrimRight(fmt.Sprintf("%-9s %-9s %s", stage, subject, text), " "))
}

// Abridge names the first few of some nodes.
func Abridge(nodes []*Node) string {
	const most = 5
	return printable.Abridge(Names(nodes), most)
}
