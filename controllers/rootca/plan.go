package rootca

import (
	"context"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

// writePolicy is which ConfigMaps the workers may write. Each policy allows more than the one before.
type writePolicy int

const (
	// createOnly creates what is missing, and overwrites nothing.
	createOnly writePolicy = iota
	// fillGaps also overwrites a ConfigMap that holds no certificate.
	fillGaps
	// overwriteAll repairs every difference.
	overwriteAll
)

// plan is what the workers are to do. Under the zero plan they write nothing.
type plan struct {
	// bundle is what the workers write. It differs from goal while the goal is held back.
	bundle *bundle.Bundle
	// goal is the bundle that every namespace should have in the end.
	goal   *bundle.Bundle
	policy writePolicy
	// canary is the namespace whose bundle only the rollout may overwrite.
	canary string
}

// planner decides what the workers are to do.
type planner interface {
	plan(context.Context) (plan, error)
}

// needsWrite reports whether a worker must write an active namespace's ConfigMap. current is nil if that is missing.
func (p plan) needsWrite(namespace string, current *configMapSummary) bool {
	switch {
	case p.bundle == nil:
		return false
	case current == nil:
		return true
	case p.policy == overwriteAll && current.hasBundle(p.bundle):
		return !current.traits().tidy
	case p.policy == overwriteAll:
		return namespace != p.canary
	}
	return p.policy == fillGaps && !current.traits().hasCertificate
}

// extends reports whether every namespace must be synced again when p replaces previous.
func (p plan) extends(previous plan) bool {
	return !sameBundle(p.bundle, previous.bundle) || p.goal != previous.goal || p.policy > previous.policy
}

func sameBundle(a, b *bundle.Bundle) bool {
	return a == b || (a != nil && b != nil && a.Digest == b.Digest)
}
