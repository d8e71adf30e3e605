// Package memory fits the garbage collector to the work at hand, and warns when the process nears its memory limit.
package memory

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credkeeper/credkeeper/internal/loop"
)

const (
	// busyFrom is how many waiting keys are a backlog.
	busyFrom = 100
	// busyHeadroom is how much garbage may gather during a backlog, up to maxPercent of the live heap.
	// The runtime collects sooner by itself if GOMEMLIMIT leaves no room for that.
	busyHeadroom = 12 << 20
	maxPercent   = 200
	// targetHeadroom is the same for each target that is yet to start. The target will need that memory anyway.
	targetHeadroom = 256 << 10
	// A warning begins at warnFrom of the limit, and ends below warnUntil.
	warnFrom, warnUntil = 0.85, 0.8
)

// Governor acts after each garbage collection, and so costs an idle process nothing.
type Governor struct {
	// IdlePercent is GOGC while there is no backlog. With zero, GOGC is left alone.
	IdlePercent int
	// StartingTargets is nil without a fleet.
	StartingTargets func() int64
	// Report is told why memory is short, and told nil once it no longer is.
	Report func(context.Context, error)
}

// Run works until ctx ends.
func (g Governor) Run(ctx context.Context) {
	percent := g.IdlePercent
	for awaitCollection(ctx) {
		now := read()
		if wanted := percentFor(g.IdlePercent, g.headroom(), now.live); wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
		switch share := now.share(); {
		case share >= warnFrom:
			g.Report(ctx, fmt.Errorf("it needs over %.0f%% of GOMEMLIMIT, which is %d MiB: "+
				"raise the limit, or add shards", 100*warnFrom, now.limit>>20))
		case share < warnUntil:
			g.Report(ctx, nil)
		}
	}
}

// headroom is how much garbage the work at hand may leave, in bytes.
func (g Governor) headroom() (bytes uint64) {
	if loop.Backlog() >= busyFrom {
		bytes = busyHeadroom
	}
	if g.StartingTargets != nil {
		bytes = max(bytes, uint64(g.StartingTargets())*targetHeadroom)
	}
	return bytes
}

func percentFor(idlePercent int, headroom, live uint64) int {
	if idlePercent == 0 {
		return 0
	}
	return max(idlePercent, int(min(maxPercent, 100*headroom/max(live, 1))))
}

// awaitCollection reports whether a garbage collection has ended before ctx did.
func awaitCollection(ctx context.Context) bool {
	collected := make(chan struct{})
	// An object with a pointer is not packed together with others, which could keep it alive.
	runtime.AddCleanup(new(*int), func(done chan struct{}) { close(done) }, collected)
	select {
	case <-collected:
		return true
	case <-ctx.Done():
		return false
	}
}

// usage is in bytes.
type usage struct {
	live uint64
	// needed is all that the runtime holds, but for garbage and free pages.
	needed uint64
	limit  uint64
}

func read() usage {
	value := func(name string) uint64 {
		sample := []metrics.Sample{{Name: name}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	u := usage{live: value("/gc/heap/live:bytes"), limit: value("/gc/gomemlimit:bytes")}
	u.needed = u.live
	for _, class := range []string{"heap/stacks", "metadata/other", "metadata/mspan/inuse", "other"} {
		u.needed += value("/memory/classes/" + class + ":bytes")
	}
	return u
}

// share is zero without a limit.
func (u usage) share() float64 {
	if u.limit == 0 || u.limit == math.MaxInt64 {
		return 0
	}
	return float64(u.needed) / float64(u.limit)
}

// Collector exports how near the process is to its limit.
func Collector() prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "credkeeper_memory_limit_used_ratio",
		Help: "The share of GOMEMLIMIT that the process needs even after a garbage collection; 0 without a limit.",
	}, func() float64 { return read().share() })
}
