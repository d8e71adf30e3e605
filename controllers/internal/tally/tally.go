// Package tally counts objects by state in a gauge, without a label per object.
package tally

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// Tally remembers the state of each key. It is a prometheus.Collector.
type Tally[K comparable, State ~string] struct {
	*prometheus.GaugeVec

	mu     sync.Mutex
	states map[K]State
}

// New returns a Tally whose gauge has a "state" label, at zero for each of states.
func New[K comparable, State ~string](name, help string, states ...State) *Tally[K, State] {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"state"})
	for _, state := range states {
		gauge.WithLabelValues(string(state))
	}
	return &Tally[K, State]{GaugeVec: gauge, states: map[K]State{}}
}

// Set records a key's state. The empty state forgets the key.
func (t *Tally[K, State]) Set(key K, state State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.set(key, state)
}

// Clear forgets all keys.
func (t *Tally[K, State]) Clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key := range t.states {
		t.set(key, "")
	}
}

func (t *Tally[K, State]) set(key K, state State) {
	previous := t.states[key]
	if previous == state {
		return
	}
	if previous != "" {
		t.WithLabelValues(string(previous)).Dec()
	}
	if state == "" {
		delete(t.states, key)
		return
	}
	t.states[key] = state
	t.WithLabelValues(string(state)).Inc()
}
