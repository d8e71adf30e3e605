package harness

import (
	"fmt"
	"os"
	"time"
)

const pollInterval = 50 * time.Millisecond

// patience bounds every wait. It is generous, since only a failure spends it.
func patience() time.Duration {
	if d, err := time.ParseDuration(os.Getenv("E2E_PATIENCE")); err == nil {
		return d
	}
	return time.Minute
}

// Eventually waits until check returns nil, or ends t with its last error.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	EventuallyWithin(t, patience(), what, check)
}

// EventuallyWithin is Eventually with a limit of the caller's choice.
func EventuallyWithin(t T, limit time.Duration, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", limit, what, err)
		}
		pause(t)
	}
}

// Consistently ends t if check fails within period. It is for showing that
// something does not happen, where no later effect can prove it.
func Consistently(t T, period time.Duration, what string, check func() error) {
	t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); pause(t) {
		if err := check(); err != nil {
			t.Fatalf("expected %s for %v: %v", what, period, err)
		}
	}
}

// Equal is a check's result for a value that should be want.
func Equal[V comparable](got, want V) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}

// AtLeast is a check's result for a count that should have reached want.
func AtLeast[N int | float64](got, want N) error {
	if got < want {
		return fmt.Errorf("got %v, want at least %v", got, want)
	}
	return nil
}

// AtMost is a check's result for a count that should not have passed limit.
func AtMost[N int | float64](got, limit N) error {
	if got > limit {
		return fmt.Errorf("got %v, want at most %v", got, limit)
	}
	return nil
}

func pause(t T) {
	t.Helper()
	select {
	case <-time.After(pollInterval):
	case <-t.Context().Done():
		Check(t, t.Context().Err())
	}
}
