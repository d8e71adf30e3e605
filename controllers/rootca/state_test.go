package rootca

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

// evidence is what the observations have shown of the wanted bundle. It is kept apart from the state.
type evidence struct {
	wanted      *bundle.Bundle
	guardPassed bool
	// canary has had the bundle since canarySince, unless that is zero.
	canary      string
	canarySince time.Time
	// proven holds each bundle that has at some time passed both.
	proven map[*bundle.Bundle]bool
	// allowed holds each that has passed the guard, or that the guard found in use.
	allowed map[*bundle.Bundle]bool
}

func (e *evidence) note(o observation) {
	if e.wanted != o.wanted {
		e.wanted, e.guardPassed, e.canarySince = o.wanted, false, time.Time{}
	}
	if o.verdict.outcome != notAsked && o.verdict.outcome != noAnswer {
		e.guardPassed = o.verdict.passed()
	}
	if o.canary.namespace != e.canary || !o.canary.hasBundle {
		e.canary, e.canarySince = o.canary.namespace, time.Time{}
	}
	if written := o.now.Add(-o.canary.age); o.canary.hasBundle && (e.canarySince.IsZero() || written.Before(e.canarySince)) {
		e.canarySince = written
	}
	if o.write == writeSucceeded {
		e.canarySince = o.now
	}
	e.allowed[o.verdict.inUse], e.allowed[o.canary.newer] = true, true
	e.allowed[o.wanted] = e.allowed[o.wanted] || e.guardPassed
	if e.guardPassed && o.canary.hasBundle && o.now.Sub(e.canarySince) >= canaryPeriod {
		e.proven[o.wanted] = true
	}
}

func drawCanary(t *rapid.T) canaryStatus {
	c := canaryStatus{namespace: rapid.SampledFrom([]string{"kube-system", "kube-system", "kube-public", ""}).Draw(t, "canary")}
	c.exists = c.namespace != "" && rapid.IntRange(0, 4).Draw(t, "exists") < 4
	c.hasBundle = c.exists && rapid.Bool().Draw(t, "has the bundle")
	if c.hasBundle {
		c.age = rapid.SampledFrom([]time.Duration{0, time.Second, time.Hour}).Draw(t, "age")
	} else if c.exists {
		c.lastWriter = "other"
	}
	return c
}

func TestPropertyOnlyABundleThatPassedGuardAndCanaryOverwritesNamespaces(t *testing.T) {
	bundles := []*bundle.Bundle{{Digest: bundle.Digest{1}}, {Digest: bundle.Digest{2}}, {Digest: bundle.Digest{3}}}
	reached := map[phase]bool{}
	rapid.Check(t, func(t *rapid.T) {
		var s rolloutState
		now, wanted := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), bundles[0]
		seen := evidence{proven: map[*bundle.Bundle]bool{}, allowed: map[*bundle.Bundle]bool{nil: true}}
		for range 60 {
			if rapid.IntRange(0, 15).Draw(t, "new bundle") == 7 {
				wanted = rapid.SampledFrom(bundles).Draw(t, "wanted")
			}
			now = now.Add(rapid.SampledFrom([]time.Duration{0, time.Second, canaryPeriod, time.Minute}).Draw(t, "pause"))
			o := observation{now: now, wanted: wanted, canary: drawCanary(t)}
			if o.canary.lastWriter != "" && rapid.Bool().Draw(t, "by another replica") {
				o.canary.newer = &bundle.Bundle{Digest: bundle.Digest{9}}
			}
			for steps, todo := 0, (step{action: -1}); todo.action != endSync; steps++ {
				seen.note(o)
				s, todo = next(s, o)
				reached[s.phase] = true
				switch {
				case steps > 2:
					t.Fatal("the sync does not end")
				case s.plan.policy == overwriteAll && !seen.proven[s.plan.bundle]:
					t.Fatalf("in the phase %s it overwrites with a bundle that has not passed", s.phase)
				case !seen.allowed[s.plan.bundle]:
					t.Fatalf("in the phase %s new namespaces get a bundle that the guard has not seen", s.phase)
				case todo.action == writeCanary && !o.verdict.passed():
					t.Fatal("it writes the canary without a verdict from this sync")
				case todo.action == askGuard:
					o.verdict.outcome = rapid.SampledFrom([]outcome{safe, safe, unverified, locksOut, noAnswer}).Draw(t, "verdict")
					o.verdict.sampled = rapid.Bool().Draw(t, "sampled")
					if !o.verdict.passed() {
						o.verdict.inUse = rapid.SampledFrom(bundles).Filter(func(b *bundle.Bundle) bool { return b != wanted }).Draw(t, "in use")
					}
				case todo.action == writeCanary:
					o.write = rapid.SampledFrom([]writeOutcome{writeSucceeded, writeFailed}).Draw(t, "write")
				}
			}
		}
	})
	if len(reached) != 6 {
		t.Errorf("the property was tried only in the phases %v", reached)
	}
}
