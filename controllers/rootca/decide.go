package rootca

import "github.com/credkeeper/credkeeper/internal/bundle"

// authority is how far the publisher may go in a namespace.
type authority int

const (
	// fillGaps creates what is missing, and mends what holds no certificate.
	fillGaps authority = iota
	// own repairs every difference.
	own
)

// plan is what the workers are to do.
type plan struct {
	bundle    *bundle.Bundle
	authority authority
}

type action int

const (
	leave action = iota
	create
	update
)

// decide chooses the action for an active namespace. current is nil if its ConfigMap is missing.
func (p plan) decide(current *published) action {
	switch {
	case current == nil:
		return create
	case p.authority == own && (current.digest != p.bundle.Digest || !current.tidy):
		return update
	case p.authority == fillGaps && !current.holdsCertificate:
		return update
	}
	return leave
}
