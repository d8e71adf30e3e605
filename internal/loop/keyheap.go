package loop

import "container/heap"

type waiting[K comparable] struct {
	key  K
	rank rank
}

// keyHeap has the key with the best rank first.
type keyHeap[K comparable] []waiting[K]

func (h *keyHeap[K]) push(w waiting[K]) { heap.Push(h, w) }

func (h *keyHeap[K]) remove(i int) waiting[K] { return heap.Remove(h, i).(waiting[K]) }

// The rest implements heap.Interface.

func (h *keyHeap[K]) Len() int           { return len(*h) }
func (h *keyHeap[K]) Less(i, j int) bool { return (*h)[i].rank.compare((*h)[j].rank) < 0 }
func (h *keyHeap[K]) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *keyHeap[K]) Push(w any)         { *h = append(*h, w.(waiting[K])) }

func (h *keyHeap[K]) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
