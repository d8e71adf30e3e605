package loop

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Index files each of its values under one key, such as each Secret under the account that it asks for.
// The zero value is ready to use.
type Index[K, V comparable] struct {
	mu     sync.Mutex
	keys   map[V]K
	values map[K]sets.Set[V]
}

// Set files a value under a key, and no longer under its previous key.
func (x *Index[K, V]) Set(key K, value V) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.keys == nil {
		x.keys = map[V]K{}
		x.values = map[K]sets.Set[V]{}
	}
	x.remove(value)
	x.keys[value] = key
	if x.values[key] == nil {
		x.values[key] = sets.New[V]()
	}
	x.values[key].Insert(value)
}

// Delete drops a value.
func (x *Index[K, V]) Delete(value V) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.remove(value)
}

func (x *Index[K, V]) remove(value V) {
	key, found := x.keys[value]
	if !found {
		return
	}
	delete(x.keys, value)
	x.values[key].Delete(value)
	if x.values[key].Len() == 0 {
		delete(x.values, key)
	}
}

// Under returns the values that are filed under a key, in no order.
func (x *Index[K, V]) Under(key K) []V {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.values[key].UnsortedList()
}

// Count returns how many values are filed under a key.
func (x *Index[K, V]) Count(key K) int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.values[key].Len()
}

// TakeOne drops one of the values under a key, and returns it.
func (x *Index[K, V]) TakeOne(key K) (value V, found bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for value := range x.values[key] {
		x.remove(value)
		return value, true
	}
	return value, false
}

// KeyOf returns the key under which a value is filed.
func (x *Index[K, V]) KeyOf(value V) (key K, found bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	key, found = x.keys[value]
	return key, found
}
