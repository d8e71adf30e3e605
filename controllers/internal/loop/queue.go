package loop

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
)

const (
	minBackoff = 50 * time.Millisecond
	maxBackoff = 30 * time.Second
)

// queue is a workqueue in which a key can go ahead of the backlog.
type queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
	order *twoLanes[K]
}

func newQueue[K comparable](name string, clock clock.WithTicker) *queue[K] {
	order := &twoLanes[K]{wantFirst: sets.New[K](), waiting: map[K]lane{}}
	base := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Name: name, Clock: clock, Queue: order})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{Name: name, Clock: clock, Queue: base})
	return &queue[K]{
		order: order,
		TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[K](minBackoff, maxBackoff),
			workqueue.TypedRateLimitingQueueConfig[K]{DelayingQueue: delaying}),
	}
}

func (q *queue[K]) addFirst(key K) {
	if !q.ShuttingDown() {
		q.order.markFirst(key)
		q.Add(key)
	}
}

type lane uint8

const (
	fast lane = iota
	slow
)

// twoLanes implements workqueue.Queue as two first-in, first-out lanes.
type twoLanes[K comparable] struct {
	// mu guards wantFirst. The workqueue's own lock guards the rest.
	mu        sync.Mutex
	wantFirst sets.Set[K]

	// A key that changes lanes leaves a stale copy behind, which Pop skips.
	lanes   [2][]K
	waiting map[K]lane
}

func (t *twoLanes[K]) markFirst(key K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wantFirst.Insert(key)
}

func (t *twoLanes[K]) takeLane(key K) lane {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.wantFirst.Has(key) {
		return slow
	}
	t.wantFirst.Delete(key)
	return fast
}

func (t *twoLanes[K]) enter(key K, l lane) {
	t.waiting[key] = l
	t.lanes[l] = append(t.lanes[l], key)
}

func (t *twoLanes[K]) Push(key K) { t.enter(key, t.takeLane(key)) }

func (t *twoLanes[K]) Touch(key K) {
	if t.takeLane(key) == fast && t.waiting[key] == slow {
		t.enter(key, fast)
	}
}

func (t *twoLanes[K]) Len() int { return len(t.waiting) }

func (t *twoLanes[K]) Pop() K {
	for {
		l := fast
		if len(t.lanes[fast]) == 0 {
			l = slow
		}
		key := t.lanes[l][0]
		t.lanes[l] = t.lanes[l][1:]
		if current, waiting := t.waiting[key]; waiting && current == l {
			delete(t.waiting, key)
			if len(t.waiting) == 0 {
				t.lanes = [2][]K{} // drops stale copies, and the memory of a long backlog
			}
			return key
		}
	}
}
