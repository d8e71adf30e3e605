package loop

import (
	"cmp"
	"slices"
	"sync"
)

// lane is why a key is waiting. Lanes take turns, so none can starve another.
type lane uint8

// A key that is added for two reasons waits in the first of their lanes.
const (
	urgent lane = iota
	changed
	backlog
	retry
	laneCount
)

// placement decides where a key waits.
type placement struct {
	tenant string
	// deadline is in Unix seconds.
	deadline, failures int64
}

// rank orders the keys of one lane, the lowest first.
type rank struct {
	priority int64
	arrival  uint64
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.priority, other.priority), cmp.Compare(r.arrival, other.arrival))
}

// tenant holds the keys that share an owner. The tenant without a name has no limit to its share.
type tenant[K comparable] struct {
	name  string
	lanes [laneCount]keyHeap[K]
	// lastRetry is the sequence number of its last turn in the lane retry.
	lastRetry uint64
	// running counts its workers, and retrying those of them that came from the lane retry.
	running, retrying int
}

// assignment is a worker's hold on a tenant's share.
type assignment[K comparable] struct {
	tenant *tenant[K]
	lane   lane
}

// scheduler implements workqueue.Queue. It hides the keys whose tenant or lane
// has its share of the workers. A worker that gives its share back asks for a
// key again, so no one else needs waking.
type scheduler[K comparable] struct {
	workers int
	place   func(K) placement

	mu sync.Mutex
	// asked holds the lane for each key that is being added ahead of the backlog.
	asked    map[K]lane
	tenants  []*tenant[K]
	byName   map[string]*tenant[K]
	assigned map[K]assignment[K]
	// sequence numbers arrivals and turns. lastTurn has each lane's latest.
	sequence          uint64
	lastTurn          [laneCount]uint64
	running, retrying int
	// waiting counts the keys in all lanes.
	waiting int64
}

func newScheduler[K comparable](workers int, place func(K) placement) *scheduler[K] {
	return &scheduler[K]{
		workers:  workers,
		place:    place,
		asked:    map[K]lane{},
		byName:   map[string]*tenant[K]{},
		assigned: map[K]assignment[K]{},
	}
}

// ask chooses the lane for the next Push or Touch of key.
func (s *scheduler[K]) ask(key K, l lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier, found := s.asked[key]; !found || l < earlier {
		s.asked[key] = l
	}
}

// Push implements workqueue.Queue.
func (s *scheduler[K]) Push(key K) {
	at := s.place(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	l, asked := s.asked[key]
	delete(s.asked, key)
	switch {
	case asked:
	case at.failures > 0:
		l = retry
	default:
		l = backlog
	}
	t := s.byName[at.tenant]
	if t == nil {
		t = &tenant[K]{name: at.tenant}
		s.byName[t.name] = t
		s.tenants = append(s.tenants, t)
	}
	s.enter(t, l, key, at)
	s.countWaiting(+1)
}

// enter puts a key in a lane, ranked by its deadline.
// Retries are ranked by their failures, since a key that always fails keeps the earliest deadline.
func (s *scheduler[K]) enter(t *tenant[K], l lane, key K, at placement) {
	s.sequence++
	r := rank{priority: at.deadline, arrival: s.sequence}
	if l == retry {
		r.priority = at.failures
	}
	t.lanes[l].push(waiting[K]{key, r})
}

// Touch implements workqueue.Queue. It moves a waiting key to the lane that was asked for, if that comes first.
func (s *scheduler[K]) Touch(key K) {
	at := s.place(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted, asked := s.asked[key]
	if !asked {
		return
	}
	delete(s.asked, key)
	// If the key's tenant has changed meanwhile, the key keeps its place.
	t := s.byName[at.tenant]
	for l := wanted + 1; t != nil && l < laneCount; l++ {
		if i := slices.IndexFunc(t.lanes[l], func(w waiting[K]) bool { return w.key == key }); i >= 0 {
			t.lanes[l].remove(i)
			s.enter(t, wanted, key, at)
			return
		}
	}
}

// mayStart reports whether a tenant's next key in a lane may have a worker. A tenant, like
// all retries together, must hold fewer workers than are free. So a tenant whose syncs
// hang gets half of the workers, and a second such tenant gets half of the rest.
func (s *scheduler[K]) mayStart(t *tenant[K], l lane) bool {
	free := s.workers - s.running
	switch {
	case len(t.lanes[l]) == 0:
		return false
	case l == retry && (s.retrying >= free || (t.name != "" && t.retrying > 0)):
		return false
	}
	return t.name == "" || t.running < free
}

// Len implements workqueue.Queue, which only needs to know whether a key may start.
func (s *scheduler[K]) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tenants {
		for l := range laneCount {
			if s.mayStart(t, l) {
				return 1
			}
		}
	}
	return 0
}

// Pop implements workqueue.Queue. The tenant with the fewest workers goes first,
// then the lane that has waited longest for its turn, then the best rank.
// Tenants take turns to retry.
func (s *scheduler[K]) Pop() K {
	s.mu.Lock()
	defer s.mu.Unlock()
	var best assignment[K]
	for _, t := range s.tenants {
		for l := range laneCount {
			if next := (assignment[K]{t, l}); s.mayStart(t, l) && (best.tenant == nil || s.compare(next, best) < 0) {
				best = next
			}
		}
	}
	key := best.tenant.lanes[best.lane].remove(0).key
	s.sequence++
	s.lastTurn[best.lane] = s.sequence
	s.assigned[key] = best
	if best.lane == retry {
		best.tenant.lastRetry = s.sequence
	}
	s.count(best, +1)
	s.countWaiting(-1)
	return key
}

func (s *scheduler[K]) compare(a, b assignment[K]) int {
	order := cmp.Or(
		cmp.Compare(a.tenant.running, b.tenant.running),
		cmp.Compare(s.lastTurn[a.lane], s.lastTurn[b.lane]),
		cmp.Compare(a.lane, b.lane),
	)
	if order == 0 && a.lane == retry {
		order = cmp.Compare(a.tenant.lastRetry, b.tenant.lastRetry)
	}
	return cmp.Or(order, a.tenant.lanes[a.lane][0].rank.compare(b.tenant.lanes[b.lane][0].rank))
}

func (s *scheduler[K]) count(a assignment[K], change int) {
	s.running += change
	a.tenant.running += change
	if a.lane == retry {
		s.retrying += change
		a.tenant.retrying += change
	}
}

// claim returns the assignment of a key that was just popped. The worker must release it.
func (s *scheduler[K]) claim(key K) assignment[K] {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.assigned, key)
	return s.assigned[key]
}

func (s *scheduler[K]) release(a assignment[K]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(a, -1)
	t := a.tenant
	hasWaitingKeys := slices.ContainsFunc(t.lanes[:], func(h keyHeap[K]) bool { return len(h) > 0 })
	if t.running == 0 && !hasWaitingKeys {
		// This also frees the memory of a long backlog.
		delete(s.byName, t.name)
		s.tenants = slices.DeleteFunc(s.tenants, func(other *tenant[K]) bool { return other == t })
	}
}
