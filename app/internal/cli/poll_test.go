package cli

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestPoller(t *testing.T) {
	const s = time.Second
	for name, test := range map[string]struct {
		poller Poller
		// Each attempt takes attemptTime, and attempt number succeedsAt succeeds. The caller gives up at cancelAt.
		attemptTime, cancelAt time.Duration
		succeedsAt            int
		wantStarts            []time.Duration
		wantEnd               time.Duration
	}{
		"no timeout gives one whole attempt": {
			poller: Poller{MinPause: s}, attemptTime: 5 * s,
			wantStarts: []time.Duration{0}, wantEnd: 5 * s,
		},
		"success ends it": {
			poller: Poller{Timeout: time.Hour, MinPause: s}, succeedsAt: 3,
			wantStarts: []time.Duration{0, s, 2 * s}, wantEnd: 2 * s,
		},
		"a slow attempt lengthens the pause, and the timeout cuts an attempt short": {
			poller: Poller{Timeout: 10 * s, MinPause: s}, attemptTime: 3 * s,
			wantStarts: []time.Duration{0, 9 * s}, wantEnd: 10 * s,
		},
		"no attempt starts at the timeout": {
			poller:     Poller{Timeout: 3 * s, MinPause: 2 * s},
			wantStarts: []time.Duration{0, 2 * s}, wantEnd: 3 * s,
		},
		"FinishLastAttempt makes a whole attempt at the timeout": {
			poller: Poller{Timeout: 5 * s, MinPause: s, FinishLastAttempt: true}, attemptTime: 3 * s,
			wantStarts: []time.Duration{0, 5 * s}, wantEnd: 8 * s,
		},
		"a signal ends a pause": {
			poller: Poller{Timeout: time.Hour, MinPause: time.Minute, FinishLastAttempt: true}, cancelAt: s,
			wantStarts: []time.Duration{0}, wantEnd: s,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if test.cancelAt > 0 {
					time.AfterFunc(test.cancelAt, cancel)
				}
				began := time.Now()
				var starts []time.Duration
				test.poller.Until(ctx, func(ctx context.Context) bool {
					starts = append(starts, time.Since(began))
					select {
					case <-ctx.Done():
					case <-time.After(test.attemptTime):
					}
					return len(starts) == test.succeedsAt
				})
				expect.Equal(t, "starts", starts, test.wantStarts)
				expect.Equal(t, "end", time.Since(began), test.wantEnd)
			})
		})
	}
}
