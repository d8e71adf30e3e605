package rootca

import (
	"time"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

// authority is how far the publisher may go in a namespace.
type authority int

const (
	// createOnly creates what is missing, and overwrites nothing.
	createOnly authority = iota
	// fillGaps also mends what holds no certificate.
	fillGaps
	// own repairs every difference.
	own
)

// plan is what the workers are to do. Under the zero plan they write nothing.
type plan struct {
	// bundle is what they write. It is goal, unless that is held back.
	bundle, goal *bundle.Bundle
	authority    authority
	// trial is the namespace in which changes are tried. Its bundle is the rollout's to overwrite.
	trial string
}

// needsWrite decides for an active namespace. current is nil if its ConfigMap is missing.
func (p plan) needsWrite(namespace string, current *published) bool {
	switch {
	case p.bundle == nil:
		return false
	case current == nil:
		return true
	case p.authority == own && current.holds(p.bundle):
		return !current.tidy
	case p.authority == own:
		return namespace != p.trial
	}
	return p.authority == fillGaps && !current.holdsCertificate
}

const (
	maxTries     = 3
	minStandDown = 30 * time.Second
	maxStandDown = 5 * time.Minute
	// contestMemory is long, because a rival with a backlog is slow to strike back.
	contestMemory = 10 * time.Minute
)

// contest counts the overwrites of one ConfigMap with one bundle. A single edit
// is repaired at once; a rival that keeps putting its own back gets a growing pause.
type contest struct {
	last          time.Time
	tries, rounds uint8
}

// wait is how long to stand down before the next overwrite.
func (c contest) wait(now time.Time) time.Duration {
	if c.tries < maxTries {
		return 0
	}
	return max(0, c.last.Add(min(minStandDown<<c.rounds, maxStandDown)).Sub(now))
}

func (c contest) overwritten(now time.Time) contest {
	switch {
	case now.Sub(c.last) > contestMemory:
		return contest{last: now, tries: 1}
	case c.tries < maxTries:
		c.tries++
	case minStandDown<<c.rounds < maxStandDown:
		c.rounds++
	}
	c.last = now
	return c
}

// won leaves room for one prompt repair after a rival has gone, and no more in case it has not.
func (c contest) won() contest {
	c.tries = min(c.tries, maxTries-1)
	return c
}
