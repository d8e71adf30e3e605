package loop

import (
	"time"

	"golang.org/x/time/rate"
)

// UntilAllowed is how long until limiter allows one more event. Unlike a
// reservation it spends nothing, so that a write that fails need not count.
func UntilAllowed(limiter *rate.Limiter, now time.Time) time.Duration {
	missing := 1 - limiter.TokensAt(now)
	if missing <= 0 {
		return 0
	}
	return time.Duration(missing/float64(limiter.Limit())*float64(time.Second)) + time.Millisecond
}
