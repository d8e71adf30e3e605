package loop

import (
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
)

const (
	minBackoff = 50 * time.Millisecond
	maxBackoff = 30 * time.Second
)

// queue is a workqueue whose order comes from a scheduler.
type queue[K comparable] struct {
	workqueue.TypedInterface[K]
	scheduler *scheduler[K]
	backoff   workqueue.TypedRateLimiter[K]
	// failing holds the keys whose last sync failed.
	failing SyncMap[K, failure]

	// delaying is made at its first use, since it takes 15 KiB and most of a fleet's queues never need it.
	mu       sync.Mutex
	delaying workqueue.TypedDelayingInterface[K]
	config   workqueue.TypedDelayingQueueConfig[K]
}

type failure struct {
	count int64
	since time.Time
}

// slowTickers spares a fleet two wake-ups a second for each queue, in which client-go only sets two gauges.
type slowTickers struct{ clock.WithTicker }

func (s slowTickers) NewTicker(period time.Duration) clock.Ticker {
	return s.WithTicker.NewTicker(max(period, time.Minute))
}

func newQueue[K comparable](name string, env controllers.Env, scheduler *scheduler[K]) *queue[K] {
	clock := env.Clock
	if env.Cluster.RareIdleWork() {
		clock = slowTickers{clock}
	}
	base := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Name: name, Clock: clock, Queue: scheduler})
	return &queue[K]{
		TypedInterface: base,
		scheduler:      scheduler,
		backoff:        workqueue.NewTypedItemExponentialFailureRateLimiter[K](minBackoff, maxBackoff),
		config:         workqueue.TypedDelayingQueueConfig[K]{Name: name, Clock: clock, Queue: base},
	}
}

// addAfter is Add once delay has passed.
func (q *queue[K]) addAfter(key K, delay time.Duration) {
	if delaying := q.delayingQueue(); delaying != nil {
		delaying.AddAfter(key, delay)
	}
}

// delayingQueue returns the queue for delayed keys, and makes it at first use. It may be nil after ShutDown.
func (q *queue[K]) delayingQueue() workqueue.TypedDelayingInterface[K] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.delaying == nil && !q.ShuttingDown() {
		q.delaying = workqueue.NewTypedDelayingQueueWithConfig(q.config)
	}
	return q.delaying
}

// ShutDown also ends the delaying queue's goroutine.
func (q *queue[K]) ShutDown() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.TypedInterface.ShutDown()
	if q.delaying != nil {
		q.delaying.ShutDown()
	}
}

// addTo is Add for a lane ahead of the backlog.
func (q *queue[K]) addTo(l lane, key K) {
	if !q.ShuttingDown() {
		q.scheduler.ask(key, l)
		q.Add(key)
	}
}
