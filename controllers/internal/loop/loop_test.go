package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/testenv"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

// recorder is a sync function that notes its keys and then does as it is told.
type recorder struct {
	mu   sync.Mutex
	keys []string
}

func (r *recorder) synced() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.keys)
}

func start(t *testing.T, env *testenv.Env, keys []string, then func(context.Context, string) error) (*Loop[string], *recorder, func()) {
	t.Helper()
	r := &recorder{}
	l, err := New(env.Env, Config[string]{
		Name: "test", Workers: 1, Keys: func() []string { return keys },
		Sync: func(ctx context.Context, key string) (time.Duration, error) {
			r.mu.Lock()
			r.keys = append(r.keys, key)
			r.mu.Unlock()
			return 0, then(ctx, key)
		},
	})
	expect.NoError(t, err)
	stop := expect.Running(t, l.Run)
	testenv.Pass(0)
	return l, r, stop
}

func run(t *testing.T, test func(*testing.T, *testenv.Env)) {
	testenv.RunWith(t, cluster.Options{}, test)
}

func taking(d time.Duration) func(context.Context, string) error {
	return func(context.Context, string) error { time.Sleep(d); return nil }
}

func TestRetriesForEverWithCappedBackoff(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		_, r, _ := start(t, env, []string{"a"}, func(context.Context, string) error { panic("always") })
		testenv.Pass(10 * time.Minute)
		before := len(r.synced())
		testenv.Pass(5 * time.Minute)
		expect.Equal(t, "tries in five minutes", len(r.synced())-before, 10)
	})
}

func TestStopFinishesTheSyncAndDropsTheBacklog(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		outcome := errors.New("not finished")
		l, r, stop := start(t, env, []string{"a", "b"}, func(ctx context.Context, _ string) error {
			time.Sleep(stopGrace / 2)
			outcome = ctx.Err()
			return nil
		})
		stop()
		expect.NoError(t, outcome)
		expect.Equal(t, "first term", r.synced(), []string{"a"})

		l.Add("between terms")
		expect.Running(t, l.Run)
		testenv.Pass(time.Minute)
		expect.Equal(t, "both terms", r.synced(), []string{"a", "a", "b"})
	})
}

func TestSyncTimesOut(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		l, r, _ := start(t, env, []string{"a", "b"}, func(ctx context.Context, _ string) error { <-ctx.Done(); return ctx.Err() })
		testenv.Pass(syncTimeout)
		expect.Equal(t, "synced", r.synced(), []string{"a", "b"})
		testenv.Pass(time.Hour)
		expect.NoError(t, l.Alive())
	})
}

func TestStuckWorkerFailsLiveness(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		l, _, _ := start(t, env, []string{"a"}, taking(time.Hour))
		testenv.Pass(stuckAfter)
		expect.NoError(t, l.Alive())
		testenv.Pass(time.Second)
		expect.Error(t, l.Alive(), "stuck")
		testenv.Pass(time.Hour)
		expect.NoError(t, l.Alive())
	})
}

func TestAddFirstGoesAheadOfTheBacklog(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		l, r, _ := start(t, env, []string{"busy", "a", "b", "c"}, taking(time.Second))
		l.AddFirst("new")
		l.AddFirst("b")
		l.AddFirst("busy")
		testenv.Pass(time.Minute)
		expect.Equal(t, "order", r.synced(), []string{"busy", "new", "b", "busy", "a", "c"})
	})
}

func TestGivesWayAfter429(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		_, r, _ := start(t, env, []string{"a", "b", "c"}, func(context.Context, string) error {
			return fmt.Errorf("wrapped: %w", apierrors.NewTooManyRequests("busy", 5))
		})
		testenv.Pass(9 * time.Second)
		expect.Equal(t, "synced", r.synced(), []string{"a", "b"})
	})
}

func TestResync(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		env.ResyncPeriod = time.Hour
		_, r, _ := start(t, env, []string{"a"}, taking(0))
		testenv.Pass(2 * time.Hour)
		expect.Equal(t, "synced", r.synced(), []string{"a", "a", "a"})
	})
}
