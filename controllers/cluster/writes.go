package cluster

import (
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// echoTimeout is how long the reply to a write is trusted without the watch confirming it.
const echoTimeout = 10 * time.Second

// write is a reply that waits for its echo on the watch.
type write[S any] struct {
	entry   *entry[S]
	timeout *time.Timer
}

// RecordWrite tells the informer of the reply to a write. The next sync then
// does not act on the state before it, and its echo on the watch is no change.
// An object of another kind is ignored.
func (i *Informer[S]) RecordWrite(object Object) {
	if i.check(object) != nil {
		return
	}
	w := &write[S]{entry: i.shrink(object)}
	i.mu.Lock()
	defer i.mu.Unlock()
	// If the watch got there first, it may already have seen the object change again.
	if !i.aheadOfStore(w.entry) {
		return
	}
	if earlier := i.writes[w.entry.key]; earlier != nil {
		earlier.timeout.Stop()
	}
	w.timeout = time.AfterFunc(echoTimeout, func() { i.expire(w) })
	i.writes[w.entry.key] = w
}

// Wrote is RecordWrite.
//
// Deprecated: Use RecordWrite.
func (i *Informer[S]) Wrote(object Object) { i.RecordWrite(object) }

func (i *Informer[S]) aheadOfStore(e *entry[S]) bool {
	order, err := resourceversion.CompareResourceVersion(e.version, i.store.LastStoreSyncResourceVersion())
	return err == nil && order > 0
}

// recordedWrite returns the entry of a write that waits for this echo, which spares summarizing it twice.
func (i *Informer[S]) recordedWrite(key, version string) *entry[S] {
	i.mu.RLock()
	defer i.mu.RUnlock()
	if w := i.writes[key]; w != nil && w.entry.version == version {
		return w.entry
	}
	return nil
}

// takeEcho reports whether the watch has only delivered a write that was recorded.
func (i *Informer[S]) takeEcho(delivered *entry[S]) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	w := i.writes[delivered.key]
	if w == nil || w.entry.version != delivered.version {
		return false
	}
	w.timeout.Stop()
	delete(i.writes, delivered.key)
	return true
}

// expire has an object synced again, since its write may have been undone while there was no watch.
func (i *Informer[S]) expire(w *write[S]) {
	key := w.entry.key
	i.mu.Lock()
	pending := i.writes[key] == w
	if pending {
		delete(i.writes, key)
	}
	i.mu.Unlock()
	if pending {
		i.notify(key)
	}
}
