package rootca

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

// Source supplies the bundle to publish. Several publishers may share one.
type Source interface {
	// Current returns the newest bundle as PEM, or "" if there is none yet, and
	// a channel that is closed on the next change. refused says why the source
	// could not take newer content, while that lasts.
	Current() (pem string, changed <-chan struct{}, refused error)
	// Ready says why the source may be out of date, or returns nil.
	Ready() error
}

// wantedBundle is the last good bundle of a Source. It is kept current on every
// replica, so that a standby does not take over with an older one.
type wantedBundle struct {
	source Source
	bundle atomic.Pointer[bundle.Bundle]
	// refused points to the reason why newer content was not taken, or to nil.
	refused atomic.Pointer[error]
	// synced is closed once there is a bundle.
	synced chan struct{}

	view *view
	// baseline is what was published when the source delivered the bundle.
	baseline atomic.Pointer[baseline]
}

// baseline is a snapshot of the protected namespaces, taken when the source delivered a bundle. Comparing with it tells
// whether a ConfigMap was written later, without relying on our own clock.
type baseline struct {
	bundle *bundle.Bundle
	// copies has the protected namespaces that could be read, with nil for a missing ConfigMap.
	copies map[string]*configMapSummary
}

func newWantedBundle(source Source, view *view) *wantedBundle {
	w := &wantedBundle{source: source, view: view, synced: make(chan struct{})}
	w.refresh()
	return w
}

// refresh reads the source, and returns the channel for its next change.
func (w *wantedBundle) refresh() <-chan struct{} {
	pem, changed, refused := w.source.Current()
	if last := w.bundle.Load(); pem != "" && (last == nil || last.PEM != pem) {
		parsed, err := bundle.Parse(pem)
		refused = cmp.Or(refused, err)
		if err == nil {
			if previous := w.bundle.Swap(parsed); previous == nil {
				close(w.synced)
			}
		}
	}
	w.refused.Store(&refused)
	return changed
}

// follow keeps the bundle current until ctx ends. It calls onChange for each new bundle. After each change of the
// source it calls report with the reason for a refusal, or with nil.
func (w *wantedBundle) follow(ctx context.Context, onChange func(), report func(context.Context, error)) {
	select {
	case <-w.view.configMaps.Synced():
	case <-ctx.Done():
	}
	var lastLogged *bundle.Bundle
	for ctx.Err() == nil {
		last := w.bundle.Load()
		changed := w.refresh()
		w.takeBaseline(ctx)
		if b := w.bundle.Load(); b != last {
			klog.FromContext(ctx).Info("The root CA has a new bundle",
				"fingerprint", b.Digest.String(), "certificates", len(b.Certificates))
			onChange()
		}
		if b := w.bundle.Load(); b != lastLogged {
			lastLogged = b
			b.LogSkipped(klog.FromContext(ctx))
		}
		report(ctx, *w.refused.Load())
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}

func (w *wantedBundle) takeBaseline(ctx context.Context) {
	taken := &baseline{bundle: w.bundle.Load(), copies: map[string]*configMapSummary{}}
	if last := w.baseline.Load(); last != nil && last.bundle == taken.bundle {
		return
	}
	for _, namespace := range w.view.protectedNamespaces() {
		if current, err := w.view.read(ctx, namespace); err == nil {
			taken.copies[namespace] = current
		}
	}
	w.baseline.Store(taken)
}

// predates reports whether b may be out of date: since the source delivered b, a credkeeper replica has put another
// bundle in the namespace.
func (w *wantedBundle) predates(b *bundle.Bundle, namespace string, current *configMapSummary) bool {
	taken := w.baseline.Load()
	writtenByReplica := strings.HasPrefix(current.traits().writer, cluster.FieldManager)
	if taken == nil || taken.bundle != b || current.hasBundle(b) || !writtenByReplica {
		return false
	}
	before, known := taken.copies[namespace]
	if before == nil {
		return known
	}
	// A restore of etcd also changes the ConfigMap, but to an older write.
	if current.writtenAt != before.writtenAt {
		return current.writtenAt > before.writtenAt
	}
	return current.traits().digest != before.traits().digest
}

// Synced implements loop.Informer.
func (w *wantedBundle) Synced() <-chan struct{} { return w.synced }

// Ready implements loop.Informer.
func (w *wantedBundle) Ready() error {
	if err := w.source.Ready(); err != nil || w.bundle.Load() != nil {
		return err
	}
	cause := cmp.Or(*w.refused.Load(), errors.New("waiting for its source"))
	return fmt.Errorf("there is no root CA to publish: %w", cause)
}
