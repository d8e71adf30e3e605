package loop

import "sync/atomic"

// waitingKeys counts the keys in all queues of the process.
var waitingKeys atomic.Int64

// Backlog returns how many keys are waiting for a worker in the whole process.
func Backlog() int64 { return waitingKeys.Load() }

// Backlog returns how many keys are waiting for one of this loop's workers.
func (l *Loop[T, K]) Backlog() int64 {
	s := l.queue.Load().scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.waiting
}

// countWaiting notes that keys have entered or left the lanes. The caller holds mu.
func (s *scheduler[K]) countWaiting(change int64) {
	s.waiting += change
	waitingKeys.Add(change)
}

// abandon takes the keys of a queue whose workers have stopped out of the backlog.
func (s *scheduler[K]) abandon() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.countWaiting(-s.waiting)
}
