package rootca

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
)

const (
	// trialPeriod is how long a bundle must stay in the trial namespace before it goes to all.
	trialPeriod = 2 * time.Second
	recheckHold = 5 * time.Second
)

// rollout plans for a publisher with a file. A new bundle passes the guard, then
// a trial in one namespace, and only then may workers overwrite the others.
type rollout struct {
	publisher *publisher
	guard     guard
	worker    *loop.Loop[string]
	// wanted is the file's last good bundle.
	wanted  atomic.Pointer[bundle.Bundle]
	current atomic.Pointer[plan]

	// The rest belongs to the one worker.
	change change
	// approved is the last bundle that passed its trial in this term.
	approved *bundle.Bundle
}

// change is the progress of one wanted bundle.
type change struct {
	bundle  *bundle.Bundle
	contest contest
	// cleared is set while the guard's last word is that it may go out.
	cleared bool
	// stayingSince is when the trial namespace was last seen to take the bundle.
	stayingSince time.Time
	// These are set once reported, for as long as they hold.
	held, unverified bool
	rival            string
}

func newRollout(env controllers.Env, p *publisher, first *bundle.Bundle, g guard) (r *rollout, err error) {
	r = &rollout{publisher: p, guard: g}
	r.wanted.Store(first)
	r.reset()
	r.worker, err = loop.New(env, loop.Config[string]{
		Name:      Name + "/rollout",
		Workers:   1,
		Informers: p.informers(),
		Keys:      func() []string { return []string{"bundle"} },
		Sync:      r.sync,
		Reset:     r.reset,
	})
	if err != nil {
		return nil, err
	}
	p.onChange(func(namespace string) {
		if namespace == r.current.Load().trial || namespace == metav1.NamespaceSystem {
			r.worker.AddAll()
		}
	})
	p.planner, p.Group = r, append(p.Group, r.worker)
	return r, nil
}

// follow keeps the wanted bundle current on every replica, so that a standby
// does not take over with an older one.
func (r *rollout) follow(env controllers.Env, path string) error {
	return files.Follower{
		Name:  "root-ca",
		Paths: func() []string { return []string{path} },
		Reload: func(ctx context.Context) error {
			loaded, err := bundle.Load(path)
			if err == nil {
				r.want(ctx, loaded)
			}
			return err
		},
		Refused: func(ctx context.Context, err error) {
			env.Cluster.WarnOfProcess(ctx, "RootCAFileRefused", fmt.Sprintf("Keeping the last good root CA: %v", err))
		},
	}.Start(env.Metrics, env.Cluster.Go)
}

func (r *rollout) want(ctx context.Context, b *bundle.Bundle) {
	if b.Digest != r.wanted.Load().Digest {
		klog.FromContext(ctx).Info("The root CA file has a new bundle", "fingerprint", b.Digest.String(), "certificates", len(b.Certificates))
		r.wanted.Store(b)
		r.worker.AddAll()
	}
}

func (r *rollout) plan(context.Context) (plan, error) { return *r.current.Load(), nil }

func (r *rollout) reset() {
	r.current.Store(&plan{})
	r.approved = nil
	r.begin(nil)
}

func (r *rollout) begin(wanted *bundle.Bundle) {
	r.change = change{bundle: wanted}
	r.publisher.metrics.held.Set(0)
	r.publisher.metrics.showRival("")
}

// adopt hands the workers a plan.
func (r *rollout) adopt(next plan) {
	next.goal = r.change.bundle
	previous := r.current.Swap(&next)
	newBundle := previous.bundle == nil || previous.bundle.Digest != next.bundle.Digest
	if newBundle {
		r.publisher.contests.Clear()
	}
	if newBundle || previous.goal != next.goal || next.authority > previous.authority || previous.trial != next.trial {
		r.publisher.planChanged()
	}
	if previous.trial != next.trial {
		r.worker.AddAll() // a change there may have gone unnoticed until now
	}
}

func (r *rollout) sync(ctx context.Context, _ string) (time.Duration, error) {
	p, wanted := r.publisher, r.wanted.Load()
	if wanted != r.change.bundle {
		r.begin(wanted)
	}
	trial, current, err := p.trialNamespace(ctx)
	if err != nil {
		return 0, err
	}
	tried := current.holds(wanted)
	if wait := r.change.contest.wait(p.clock.Now()); wait > 0 && current != nil && !tried {
		r.standDown(ctx, trial, current)
		return wait, nil
	}
	// Before every try, since the server's certificate may have changed since the last. And
	// once without a try, since the trial namespace may have been blocked on this very bundle.
	if !tried || !r.change.cleared {
		if held, err := r.checkLockout(ctx, trial, tried); held || err != nil {
			return recheckHold, err
		}
	}
	if tried {
		return r.awaitTrial(ctx, trial, current)
	}
	if trial == "" || p.cluster.DryRun() {
		r.adopt(plan{bundle: wanted, authority: own})
		return recheckBlocked, nil
	}
	return r.try(ctx, trial, current)
}

func (r *rollout) try(ctx context.Context, trial string, current *published) (time.Duration, error) {
	p := r.publisher
	pause := plan{bundle: r.change.bundle, authority: createOnly, trial: trial}
	// Adopting first would have a worker create the same ConfigMap.
	if current == nil {
		defer r.adopt(pause)
	} else {
		r.adopt(pause)
	}
	err := p.publish(ctx, trial, current, r.change.bundle)
	p.workers.Add(trial) // to count it
	switch {
	case isBlocked(err):
		return time.Nanosecond, nil // on to the next namespace
	case errors.Is(err, errNamespaceGone):
		return recheckBlocked, nil
	case err != nil:
		return 0, err
	case current != nil:
		r.change.contest = r.change.contest.overwritten(p.clock.Now())
	}
	r.change.stayingSince = p.clock.Now()
	return trialPeriod, nil
}

// awaitTrial approves a bundle once the trial namespace has held it for long enough.
func (r *rollout) awaitTrial(ctx context.Context, trial string, current *published) (time.Duration, error) {
	p, c := r.publisher, &r.change
	if c.stayingSince.IsZero() {
		now, err := p.cluster.Now(ctx)
		if err != nil {
			return 0, err
		}
		// What an earlier leader wrote has served some of its trial already.
		c.stayingSince = p.clock.Now()
		if age := now.Sub(time.Unix(current.writtenAt+1, 0)); current.writtenAt != 0 && age > 0 {
			c.stayingSince = c.stayingSince.Add(-age)
		}
	}
	if left := trialPeriod - p.clock.Since(c.stayingSince); left > 0 {
		r.adopt(plan{bundle: c.bundle, authority: createOnly, trial: trial})
		return left, nil
	}

	if c.rival != "" {
		c.rival, c.contest = "", c.contest.won()
		p.metrics.showRival("")
		p.contests.Clear()
	}
	if r.current.Load().authority != own || r.approved != c.bundle {
		klog.FromContext(ctx).Info("Keeping the root CA in every namespace", "fingerprint", c.bundle.Digest.String())
	}
	r.approved = c.bundle
	r.adopt(plan{bundle: c.bundle, authority: own, trial: trial})
	return 0, nil
}

func (r *rollout) standDown(ctx context.Context, trial string, current *published) {
	r.change.stayingSince = time.Time{}
	r.adopt(plan{bundle: r.change.bundle, authority: createOnly, trial: trial})
	if rival := current.writer.Value(); rival != r.change.rival {
		r.change.rival = rival
		r.publisher.metrics.showRival(rival)
		r.publisher.cluster.Warn(ctx, referenceTo(trial), "RootCAContested", fmt.Sprintf(
			"Standing down, and only creating what is missing: the field manager %q keeps putting back another bundle. "+
				"Give both the same file, or turn its publisher off (for kube-controller-manager: --controllers=*,-root-ca-cert-publisher).", rival))
	}
}
