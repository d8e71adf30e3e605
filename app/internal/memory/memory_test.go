package memory

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"testing"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestOnlyABacklogOnASmallHeapIsCollectedLessOften(t *testing.T) {
	expect.Equal(t, "idle", percentFor(50, 0, 4<<20), 50)
	expect.Equal(t, "a small heap", percentFor(50, busyHeadroom, 4<<20), maxPercent)
	expect.Equal(t, "a heap of the headroom's size", percentFor(50, busyHeadroom, busyHeadroom), 100)
	expect.Equal(t, "a large heap", percentFor(25, busyHeadroom, 400<<20), 25)
	fleet := Governor{StartingTargets: func() int64 { return 400 }}
	expect.Equal(t, "a fleet that is starting", percentFor(25, fleet.headroom(), 200<<20), 50)
	expect.Equal(t, "with GOGC set", percentFor(0, busyHeadroom, 4<<20), 0)
}

func TestAWarningComesBeforeTheLimitAndEnds(t *testing.T) {
	var warns atomic.Bool
	expect.Running(t, Governor{Report: func(_ context.Context, err error) { warns.Store(err != nil) }}.Run)
	expectWarning := func(wanted bool) {
		expect.Eventually(t, "the warning has followed", func() bool {
			runtime.GC()
			return warns.Load() == wanted
		})
	}
	ballast := make([]byte, 64<<20)
	runtime.GC()
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(int64(float64(read().needed) / 0.92)))
	expectWarning(true)
	runtime.KeepAlive(ballast)
	expectWarning(false)
}
