package loop

import "time"

// RepairPolicy limits how often a controller repeats a write that someone else keeps undoing. The first few repairs
// are made at once. Each further repair waits for a pause, so that two writers who disagree cannot flood the server.
//
// The policy is plain data that all objects share. The caller keeps a RepairHistory for each object.
type RepairPolicy struct {
	// Burst is how many repairs in a row need no pause. It is at least 1.
	Burst uint8
	// Pause is the least time between two repairs once the burst is used up.
	Pause time.Duration
	// MaxPause makes the pause double with each further repair, up to this limit. With zero the pause does not grow.
	MaxPause time.Duration
	// ForgetAfter is how long an object must go without a repair to get its whole burst back.
	// It is at least as long as the longest pause.
	ForgetAfter time.Duration
}

// RepairHistory holds the recent repairs of one object. The zero value means that there were none.
type RepairHistory struct {
	last time.Time
	// inARow is how much of the burst is used up.
	inARow uint8
	// doublings is how often the pause has doubled.
	doublings uint8
}

// Wait returns how long the next repair must wait, or zero if it may be made now.
func (p RepairPolicy) Wait(history RepairHistory, now time.Time) time.Duration {
	if !p.BurstUsedUp(history, now) {
		return 0
	}
	return max(0, history.last.Add(p.pause(history)).Sub(now))
}

// Record returns the history with one more repair. Call it after the write, so that a failed write does not count.
func (p RepairPolicy) Record(history RepairHistory, now time.Time) RepairHistory {
	switch {
	case p.forgotten(history, now):
		history = RepairHistory{inARow: 1}
	case history.inARow < p.Burst:
		history.inARow++
	case p.pause(history) < p.MaxPause:
		history.doublings++
	}
	history.last = now
	return history
}

// BurstUsedUp reports whether the next repair would follow a whole burst of recent repairs.
func (p RepairPolicy) BurstUsedUp(history RepairHistory, now time.Time) bool {
	return history.inARow >= p.Burst && !p.forgotten(history, now)
}

// AllowOne returns a history in which the next repair need not wait, for when the other writer seems to have gone.
// The pause keeps its length, in case that writer returns.
func (p RepairPolicy) AllowOne(history RepairHistory) RepairHistory {
	history.inARow = min(history.inARow, p.Burst-1)
	return history
}

func (p RepairPolicy) forgotten(history RepairHistory, now time.Time) bool {
	return now.Sub(history.last) > p.ForgetAfter
}

func (p RepairPolicy) pause(history RepairHistory) time.Duration {
	return min(p.Pause<<history.doublings, max(p.Pause, p.MaxPause))
}
