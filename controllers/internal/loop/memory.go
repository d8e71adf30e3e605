package loop

import (
	"maps"
	"slices"
	"sync"
)

// Memory is what workers remember about keys between syncs. The zero V stands
// for nothing remembered. The zero Memory is ready to use.
type Memory[K, V comparable] struct {
	mu     sync.Mutex
	values map[K]V
}

// Get returns what is remembered of key.
func (m *Memory[K, V]) Get(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[key]
}

// Set remembers value, and reports whether that is news.
func (m *Memory[K, V]) Set(key K, value V) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	var nothing V
	changed := m.values[key] != value
	switch {
	case value == nothing:
		delete(m.values, key)
	case m.values == nil:
		m.values = map[K]V{key: value}
	default:
		m.values[key] = value
	}
	return changed
}

// Forget drops key.
func (m *Memory[K, V]) Forget(key K) {
	var nothing V
	m.Set(key, nothing)
}

// Values returns all that is remembered, in no order.
func (m *Memory[K, V]) Values() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.values))
}

// Clear drops all keys.
func (m *Memory[K, V]) Clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values = nil
}
