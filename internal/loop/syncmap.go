package loop

import (
	"iter"
	"sync"
)

// SyncMap is a typed map for what workers know of keys between syncs. The zero value is ready to use.
type SyncMap[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

// Get returns the zero V for a key that is absent.
func (m *SyncMap[K, V]) Get(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[key]
}

// Update changes a key's value, starting from the zero V if it is absent.
func (m *SyncMap[K, V]) Update(key K, change func(*V)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[K]V{}
	}
	value := m.values[key]
	change(&value)
	m.values[key] = value
}

// Set stores a key's value.
func (m *SyncMap[K, V]) Set(key K, value V) { m.Update(key, func(v *V) { *v = value }) }

// Delete drops a key.
func (m *SyncMap[K, V]) Delete(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.values, key)
}

// Take drops a key, and returns its value.
func (m *SyncMap[K, V]) Take(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	value := m.values[key]
	delete(m.values, key)
	return value
}

// All yields the entries in no order. It holds the lock, so the loop's body must not use the map.
func (m *SyncMap[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		m.mu.Lock()
		defer m.mu.Unlock()
		for key, value := range m.values {
			if !yield(key, value) {
				return
			}
		}
	}
}

// Count returns how many values match.
func (m *SyncMap[K, V]) Count(matches func(V) bool) (count int) {
	for _, value := range m.All() {
		if matches(value) {
			count++
		}
	}
	return count
}
