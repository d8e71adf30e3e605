package loop

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

// repairer repairs one object as early as its policy allows.
type repairer struct {
	policy  RepairPolicy
	history RepairHistory
	now     time.Time
}

func newRepairer(policy RepairPolicy) *repairer {
	return &repairer{policy: policy, now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
}

// repair makes count repairs, each of which is undone at once, and returns how many seconds each had to wait.
func (r *repairer) repair(count int) (waits []int) {
	for range count {
		wait := r.policy.Wait(r.history, r.now)
		r.now = r.now.Add(wait)
		r.history = r.policy.Record(r.history, r.now)
		waits = append(waits, int(wait/time.Second))
	}
	return waits
}

func TestRepairPolicy(t *testing.T) {
	growing := RepairPolicy{Burst: 2, Pause: 10 * time.Second, MaxPause: time.Minute, ForgetAfter: time.Hour}

	t.Run("without MaxPause the pause is constant", func(t *testing.T) {
		r := newRepairer(RepairPolicy{Burst: 3, Pause: time.Minute, ForgetAfter: time.Hour})
		expect.Equal(t, "waits", r.repair(6), []int{0, 0, 0, 60, 60, 60})
	})
	t.Run("the pause doubles up to MaxPause and stays there", func(t *testing.T) {
		r := newRepairer(growing)
		expect.Equal(t, "waits", r.repair(7), []int{0, 0, 10, 20, 40, 60, 60})
		expect.Equal(t, "the last of many waits", r.repair(1000)[999], 60)
	})
	t.Run("a quiet time restores the burst and the first pause", func(t *testing.T) {
		r := newRepairer(growing)
		r.repair(7)
		r.now = r.now.Add(growing.ForgetAfter)
		expect.Equal(t, "used up at ForgetAfter", growing.BurstUsedUp(r.history, r.now), true)
		r.now = r.now.Add(time.Second)
		expect.Equal(t, "used up after ForgetAfter", growing.BurstUsedUp(r.history, r.now), false)
		expect.Equal(t, "waits", r.repair(4), []int{0, 0, 10, 20})
	})
	t.Run("AllowOne skips one pause and keeps its length", func(t *testing.T) {
		r := newRepairer(growing)
		r.repair(4)
		r.history = growing.AllowOne(r.history)
		expect.Equal(t, "waits", r.repair(3), []int{0, 40, 60})
	})
}

func TestPropertyRepairsAreLimitedButNeverStarved(t *testing.T) {
	seconds := func(t *rapid.T, label string, most int) time.Duration {
		return time.Duration(rapid.IntRange(0, most).Draw(t, label)) * time.Second
	}
	rapid.Check(t, func(t *rapid.T) {
		policy := RepairPolicy{
			Burst:    rapid.Uint8Range(1, 10).Draw(t, "burst"),
			Pause:    time.Second + seconds(t, "pause", 60),
			MaxPause: seconds(t, "maxPause", 600),
		}
		longestPause := max(policy.Pause, policy.MaxPause)
		policy.ForgetAfter = longestPause + seconds(t, "forgetAfter", 600)

		r := newRepairer(policy)
		// streak holds the times of the repairs since the last quiet time.
		var streak []time.Time
		for range rapid.IntRange(1, 100).Draw(t, "repairs") {
			r.now = r.now.Add(seconds(t, "undoneAfter", 1500))
			if len(streak) > 0 && r.now.Sub(streak[len(streak)-1]) > policy.ForgetAfter {
				streak = nil
			}
			inBurst := len(streak) < int(policy.Burst)
			wait := policy.Wait(r.history, r.now)
			if wait > longestPause || (inBurst && wait > 0) {
				t.Fatalf("a wait of %v after %d repairs in a row", wait, len(streak))
			}
			r.repair(1)
			if !inBurst && r.now.Sub(streak[len(streak)-1]) < policy.Pause {
				t.Fatalf("no pause after %d repairs in a row", len(streak))
			}
			streak = append(streak, r.now)
		}
	})
}
