package fleet

import (
	"context"
	"crypto/sha256"
	"sync"

	"github.com/credkeeper/credkeeper/internal/targets"
)

// mailbox hands the newest version of a Secret from the fleet's workers to a member.
type mailbox struct {
	mu     sync.Mutex
	newest targets.Spec
	// interrupt ends the context that take last returned. It is nil before the first take.
	interrupt context.CancelFunc
}

// put replaces the newest version, unless spec says the same.
func (b *mailbox) put(spec targets.Spec) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if spec.Digest != b.newest.Digest {
		b.replace(spec)
	}
}

// pause marks the newest version as paused, before the version that says so has been read.
func (b *mailbox) pause() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.newest.Paused {
		return
	}
	paused := b.newest
	paused.Paused = true
	paused.Digest = [sha256.Size]byte{} // Whichever version is read next must count as new.
	b.replace(paused)
}

func (b *mailbox) replace(spec targets.Spec) {
	b.newest = spec
	if b.interrupt != nil {
		b.interrupt()
	}
}

// take returns the newest version, and a context that ends when a newer version arrives.
func (b *mailbox) take(ctx context.Context) (targets.Spec, context.Context) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ctx, b.interrupt = context.WithCancel(ctx)
	return b.newest, ctx
}
