package app

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/credkeeper/credkeeper/app/internal/fleet"
	"github.com/credkeeper/credkeeper/app/internal/memory"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/options"
)

// tuneProcess changes defaults that suit larger programs. Those with an environment variable give way to it.
func tuneProcess(o *options.Options) {
	// Sampling allocations keeps a table of more than a megabyte.
	if !o.Serving.Profiling {
		runtime.MemProfileRate = 0
	}
	if percent := idleGCPercent(o); percent != 0 {
		debug.SetGCPercent(percent)
	}
	threads := 1
	if o.Fleet.Enabled() {
		threads = min(runtime.GOMAXPROCS(0), 4)
	}
	// The work is waiting for a server. More threads only spin, and wake each other.
	// A fleet has handshakes and lists to overlap, and one target's must not hold up the Lease.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(threads)
	}
	// client-go takes 45 s to give up a connection that has silently died, which
	// is three Leases. These variables are its only setting for that. A fleet's targets have their own.
	for _, name := range []string{"HTTP2_READ_IDLE_TIMEOUT_SECONDS", "HTTP2_PING_TIMEOUT_SECONDS"} {
		if os.Getenv(name) == "" {
			_ = os.Setenv(name, "4") // fails only for an invalid name
		}
	}
}

// idleGCPercent is zero if the operator has set GOGC.
// The live heap is a few megabytes, or in a fleet large and at rest, so collecting sooner costs an idle daemon little.
func idleGCPercent(o *options.Options) int {
	switch {
	case os.Getenv("GOGC") != "":
		return 0
	case o.Fleet.Enabled():
		return 25
	}
	return 50
}

// governMemory has the garbage collector follow the backlog, and reports a memory limit that is near.
func (p *process) governMemory() error {
	report := events.Track(p.targets.Cluster(), p.addTask, "MemoryNearLimit", "credkeeper is short of memory")
	governor := memory.Governor{IdlePercent: idleGCPercent(p.options), Report: report}
	if served, isFleet := p.targets.(*fleet.Fleet); isFleet {
		governor.StartingTargets = served.Starting
	}
	p.addTask(governor.Run)
	return p.metrics.Register(memory.Collector())
}
