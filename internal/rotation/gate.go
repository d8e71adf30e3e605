package rotation

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

const (
	// gateReportAge is how old a report may be when the driver comes to a gate.
	gateReportAge = time.Minute
	// evidenceLifetime is how long those reports then count. After it they are renewed, even while the gate is shut,
	// since the operator may have mended a node.
	evidenceLifetime = 10 * time.Minute
	// manualEvidenceLifetime takes its place where each report is a command that the operator has to run.
	manualEvidenceLifetime = time.Hour
)

// gateState is what the driver remembers of the gate at which it stands.
type gateState struct {
	name string
	// evidenceFrom is when the gate was first checked on the present reports, or zero before that.
	evidenceFrom time.Time
	confirmed    bool
	// open is the name of the gate's phase, once the gate has been passed.
	open string
	// restarted has the workloads that have been restarted for this gate, with the change that called for it.
	restarted map[check.Restart]bool
	// refilled has the Secrets whose legacy tokens have been removed for this gate.
	refilled sets.Set[cache.ObjectName]
	// warned has the warnings that have been printed.
	warned []string
}

// tryGate looks at a gate once. It returns without passing the gate wherever the nodes should be looked at again.
func (r *Runner) tryGate(ctx context.Context, phase Phase, behind []*Node) error {
	gate := phase.Gate
	if r.gate.name != gate.Name {
		r.gate = gateState{name: gate.Name, restarted: map[check.Restart]bool{}, refilled: sets.New[cache.ObjectName]()}
		if gate.NeedsNewReports {
			return r.requireNewReports(ctx)
		}
		return r.requireReportsWithin(ctx, gateReportAge)
	}
	lifetime := evidenceLifetime
	if r.Manual {
		lifetime = manualEvidenceLifetime
	}
	if r.gate.evidenceFrom.IsZero() {
		r.gate.evidenceFrom = time.Now()
	} else if time.Since(r.gate.evidenceFrom) > lifetime {
		r.gate.evidenceFrom = time.Time{}
		return r.requireReportsWithin(ctx, gateReportAge)
	}

	began := time.Now()
	report, err := gate.Check(ctx)
	if err != nil || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	for _, warning := range report.Warnings {
		if !slices.Contains(r.gate.warned, warning) {
			r.gate.warned = append(r.gate.warned, warning)
			r.line(gate.Name, "warning", warning)
		}
	}
	if !report.Safe || len(behind) > 0 {
		if err := r.restartWorkloads(ctx, gate, report); err != nil {
			return err
		}
		if err := r.refillLegacyTokens(ctx, gate, report); err != nil {
			return err
		}
		what, obstacles := r.obstaclesIn(report, behind)
		// The longer a check takes, the larger the cluster, and the less often it should be read.
		return cmp.Or(r.wait(ctx, gate.Name, what, obstacles), pause(ctx, time.Since(began)))
	}
	if !r.gate.confirmed {
		if gate.Question != "" {
			for _, blindSpot := range report.BlindSpots {
				r.line(gate.Name, "note", blindSpot)
			}
		}
		r.gate.confirmed = true
		// An answer may take long, so the gate is checked again afterwards.
		if gate.Question != "" && r.Confirm != nil {
			return r.ask(ctx, gate)
		}
	}
	r.line(gate.Name, "gate", verdictOf(report))
	r.gate.open, r.record.Passed = phase.Name(), phase.Name()
	return nil
}

// verdictOf words a report that is safe.
func verdictOf(report check.Report) string {
	var waived []string
	for _, result := range report.Checks {
		if result.Status == check.Ignored {
			waived = append(waived, result.Name)
		}
	}
	if len(waived) == 0 {
		return "safe"
	}
	return "passed without checking " + strings.Join(waived, ", ")
}

func (r *Runner) ask(ctx context.Context, gate *Gate) error {
	r.record.Waiting = "the operator's answer, before " + gate.Name
	if err := r.save(ctx); err != nil {
		return err
	}
	return r.Confirm(ctx, "The checks have passed. "+gate.Question)
}

func (r *Runner) obstaclesIn(report check.Report, behind []*Node) (checks string, obstacles []obstacle) {
	var names []string
	if obstacles = r.absenceOf(behind); len(obstacles) > 0 {
		names = append(names, "nodes that are down")
	}
	for _, result := range report.Checks {
		if len(result.Items) > 0 {
			names = append(names, result.Name)
		}
		var longest check.Item
		for _, item := range result.Items {
			switch {
			case item.Wait > longest.Wait:
				longest = item
			case item.Wait > 0:
			case item.Restart != nil && r.RestartWorkloads:
				obstacles = append(obstacles, obstacle{item.Name, item.Problem, "wait for its restart"})
			case item.Refill != nil && r.RefillLegacyTokens:
				const fix = "wait for kube-controller-manager to sign it anew. " +
					"If the old token comes back, stop the tool that writes it, and run this again"
				obstacles = append(obstacles, obstacle{item.Name, item.Problem, fix})
			default:
				obstacles = append(obstacles, obstacle{item.Name, item.Problem, item.Fix})
			}
		}
		// Thousands of namespaces may settle at about the same time, so only the last to do so gets a line.
		if longest.Wait > 0 {
			obstacles = append(obstacles, obstacle{longest.Name, longest.Problem, longest.Fix})
		}
	}
	return strings.Join(names, ", "), obstacles
}
