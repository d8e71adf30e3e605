package cli

import (
	"context"
	"time"
)

// Poller repeats an attempt until that succeeds or the time is up.
type Poller struct {
	// Timeout is how long to keep trying. With 0 there is one attempt, which takes as long as it needs.
	Timeout time.Duration
	// MinPause is the shortest pause between attempts. A pause also lasts twice as long as the attempt before it,
	// so that a large cluster is read less often.
	MinPause time.Duration
	// FinishLastAttempt makes a last attempt at the timeout, and lets it finish.
	// Without it, the timeout cancels an attempt that is under way.
	FinishLastAttempt bool
	// BeforePause, if set, is called after each attempt that is not the last.
	BeforePause func()
}

// Until calls attempt until that returns true, the timeout passes, or ctx ends.
func (p Poller) Until(ctx context.Context, attempt func(context.Context) (done bool)) {
	deadline := time.Now().Add(p.Timeout)
	timedOut := func() bool { return !time.Now().Before(deadline) }
	if p.Timeout > 0 && !p.FinishLastAttempt {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	for {
		started := time.Now()
		if attempt(ctx) || timedOut() {
			return
		}
		if p.BeforePause != nil {
			p.BeforePause()
		}
		pause := max(p.MinPause, 2*time.Since(started))
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(pause, time.Until(deadline))):
		}
		if timedOut() && !p.FinishLastAttempt {
			return
		}
	}
}
