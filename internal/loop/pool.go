package loop

import "sync"

// pool runs up to limit workers on a queue. One waits for the next key, and the
// others exist only while there is a backlog.
type pool[K comparable] struct {
	queue *queue[K]
	limit int
	work  func(K)

	workers sync.WaitGroup
	mu      sync.Mutex
	// idle counts those of running that are waiting for a key.
	running, idle int
}

func (p *pool[K]) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.addWorker()
}

// wait returns once the queue has been shut down and drained.
func (p *pool[K]) wait() { p.workers.Wait() }

// addWorker starts a worker that waits for a key. The caller holds mu.
func (p *pool[K]) addWorker() {
	p.running++
	p.idle++
	p.workers.Go(func() {
		for stay := true; stay; stay = p.release() {
			key, shutDown := p.queue.Get()
			if shutDown {
				return
			}
			p.occupy()
			p.work(key)
		}
	})
}

// occupy notes that a worker has taken a key, and starts another to wait for the next.
func (p *pool[K]) occupy() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle--
	if p.idle == 0 && p.running < p.limit {
		p.addWorker()
	}
}

// release reports whether a worker that has finished a key is still needed.
func (p *pool[K]) release() (stay bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle > 0 && p.queue.Len() == 0 {
		p.running--
		return false
	}
	p.idle++
	return true
}
