package loop

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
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

// state is a term's state.
type state struct{ syncs atomic.Int64 }

type testLoop struct {
	*Controller[state]
	*Loop[state, string]
}

func newLoop(t *testing.T, env *testenv.Env, config Config[state, string]) testLoop {
	t.Helper()
	c := NewController(env.Env, func(*events.Reporter) *state { return &state{} })
	config.Name = "test"
	l, err := New(c, config)
	expect.NoError(t, err)
	return testLoop{c, l}
}

func start(t *testing.T, env *testenv.Env, keys []string, then func(context.Context, string) error) (testLoop, *recorder, func()) {
	t.Helper()
	r := &recorder{}
	l := newLoop(t, env, Config[state, string]{
		Workers: 1, Keys: func() []string { return keys }, LogKey: "name",
		Sync: func(ctx context.Context, term *state, key string) (Result, error) {
			term.syncs.Add(1)
			r.mu.Lock()
			r.keys = append(r.keys, key)
			r.mu.Unlock()
			return Result{}, then(ctx, key)
		},
	})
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

func TestGivesWayAfter429(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		_, r, _ := start(t, env, []string{"a", "b", "c"}, func(context.Context, string) error {
			return fmt.Errorf("wrapped: %w", apierrors.NewTooManyRequests("busy", 5))
		})
		testenv.Pass(9 * time.Second)
		expect.Equal(t, "syncs", len(r.synced()), 2)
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

func TestWorkersExistOnlyWhileThereIsABacklog(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		var busy atomic.Int64
		l := newLoop(t, env, Config[state, string]{
			Workers: 500, Keys: func() []string { return nil },
			Sync: func(context.Context, *state, string) (Result, error) {
				busy.Add(1)
				defer busy.Add(-1)
				time.Sleep(time.Second)
				return Result{}, nil
			},
		})
		before := runtime.NumGoroutine()
		expect.Running(t, l.Run)
		testenv.Pass(0)
		for i := range 700 {
			l.Add(fmt.Sprint(i))
		}
		testenv.Pass(0)
		expect.Equal(t, "syncs at once", busy.Load(), 500)
		testenv.Pass(time.Minute)
		expect.Equal(t, "few goroutines when idle", runtime.NumGoroutine()-before < 20, true)
	})
}

func TestResultSaysWhenToSyncAgain(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		results := []Result{{Requeue: true}, {RequeueAfter: time.Minute}, {}}
		l := newLoop(t, env, Config[state, string]{
			Workers: 1, Keys: func() []string { return []string{"a"} },
			Sync: func(_ context.Context, term *state, _ string) (Result, error) {
				return results[term.syncs.Add(1)-1], nil
			},
		})
		expect.Running(t, l.Run)
		testenv.Pass(time.Minute - time.Second)
		expect.Equal(t, "syncs within the minute", l.Term().syncs.Load(), 2)
		testenv.Pass(time.Hour)
		expect.Equal(t, "syncs in all", l.Term().syncs.Load(), 3)
	})
}

func TestEachTermHasItsOwnState(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		l, _, stop := start(t, env, []string{"a", "b"}, taking(0))
		expect.NoError(t, l.Gauge(prometheus.GaugeOpts{Name: "syncs"}, func(term *state) float64 { return float64(term.syncs.Load()) }))
		expect.Equal(t, "in the first term", env.Metric("syncs"), 2)
		stop()
		expect.Equal(t, "on standby", env.Metric("syncs"), 0)
		expect.Running(t, l.Run)
		testenv.Pass(0)
		expect.Equal(t, "in the second term", env.Metric("syncs"), 2)
	})
}

func TestLogLinesCarryTheKey(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		l, _, stop := start(t, env, []string{"a"}, func(ctx context.Context, _ string) error {
			klog.FromContext(ctx).Info("Synced")
			return nil
		})
		stop()
		lines := make(chan string, 10)
		logger := funcr.New(func(_, args string) { lines <- args }, funcr.Options{})
		expect.Running(t, func(ctx context.Context) { l.Run(klog.NewContext(ctx, logger)) })
		expect.Error(t, errors.New(<-lines), `"msg"="Synced" "name"="a"`)
	})
}
