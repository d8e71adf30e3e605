package rootca

import (
	"time"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/loop"
)

const (
	// maxOverwrites is how many overwrites of one object may follow each other with no pause.
	maxOverwrites    = 3
	minConflictPause = 30 * time.Second
	maxConflictPause = 5 * time.Minute
	// conflictMemory is long, because another writer with a backlog is slow to put its bundle back.
	conflictMemory = 10 * time.Minute
)

var (
	// overwritePolicy gives a growing pause to a writer that keeps putting its own content back.
	overwritePolicy = loop.RepairPolicy{
		Burst: maxOverwrites, Pause: minConflictPause, MaxPause: maxConflictPause, ForgetAfter: conflictMemory,
	}
	// recreatePolicy is for a ConfigMap that keeps being deleted. No pod starts without the ConfigMap, so this
	// pause does not grow.
	recreatePolicy = loop.RepairPolicy{Burst: maxOverwrites, Pause: minConflictPause, ForgetAfter: conflictMemory}
)

// conflictBackoff paces the overwrites of one object: a namespace's ConfigMap, cluster-info or the
// ClusterTrustBundle. Only writes of the same bundle count, so a new bundle never waits.
type conflictBackoff struct {
	// bundle is what the writes in history wrote.
	bundle  *bundle.Bundle
	history loop.RepairHistory
}

// historyOf returns the recent writes of b.
func (c conflictBackoff) historyOf(b *bundle.Bundle) loop.RepairHistory {
	if !sameBundle(b, c.bundle) {
		return loop.RepairHistory{}
	}
	return c.history
}

// wait returns how long it is until b may be written again.
func (c conflictBackoff) wait(b *bundle.Bundle, now time.Time) time.Duration {
	return overwritePolicy.Wait(c.historyOf(b), now)
}

// overwritten counts a write of b.
func (c conflictBackoff) overwritten(b *bundle.Bundle, now time.Time) conflictBackoff {
	return conflictBackoff{bundle: b, history: overwritePolicy.Record(c.historyOf(b), now)}
}

// ended allows one prompt repair after a conflict, and no more in case the other writer returns.
func (c conflictBackoff) ended() conflictBackoff {
	c.history = overwritePolicy.AllowOne(c.history)
	return c
}

// repairs paces the writes to a namespace whose ConfigMap has been edited or deleted.
type repairs struct{ edits, deletes conflictBackoff }

// wait returns how long it is until b may be written again. current is nil if the ConfigMap is missing.
func (r repairs) wait(current *configMapSummary, b *bundle.Bundle, now time.Time) time.Duration {
	if current != nil {
		return r.edits.wait(b, now)
	}
	return recreatePolicy.Wait(r.deletes.historyOf(b), now)
}

// longestWait returns how long it is until b may be written again, whether the ConfigMap is edited or deleted next.
func (r repairs) longestWait(b *bundle.Bundle, now time.Time) time.Duration {
	return max(r.edits.wait(b, now), r.wait(nil, b, now))
}

// repaired counts a write of b over current, which is nil if the ConfigMap was missing.
func (r repairs) repaired(current *configMapSummary, b *bundle.Bundle, now time.Time) repairs {
	if current != nil {
		r.edits = r.edits.overwritten(b, now)
	} else {
		r.deletes = conflictBackoff{bundle: b, history: recreatePolicy.Record(r.deletes.historyOf(b), now)}
	}
	return r
}

// keepsBeingDeleted reports whether a ConfigMap with b has been recreated several times of late.
func (r repairs) keepsBeingDeleted(b *bundle.Bundle, now time.Time) bool {
	return recreatePolicy.BurstUsedUp(r.deletes.historyOf(b), now)
}
