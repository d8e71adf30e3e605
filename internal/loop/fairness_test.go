package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

func numbered(prefix string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
	}
	return keys
}

func tenantOf(key string) string {
	tenant, _, _ := strings.Cut(key, "/")
	return tenant
}

func TestNewKeysChangesAndTheBacklogTakeTurns(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		l, r, _ := start(t, env, []string{"busy", "a", "b", "c", "promoted"}, taking(time.Second))
		for _, key := range []string{"edit-1", "edit-2", "promoted", "edit-3"} {
			l.Add(key)
		}
		l.AddFirst("new")
		l.AddFirst("busy")
		testenv.Pass(time.Minute)
		expect.Equal(t, "order", r.synced(), []string{"busy", "new", "edit-1", "a", "busy", "edit-2", "b", "promoted", "c", "edit-3"})
	})
}

func TestEarlierDeadlineGoesFirst(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		synced := make(chan string, 4)
		l := newLoop(t, env, Config[state, string]{
			Workers: 1, Keys: func() []string { return []string{"a/30", "b/20", "a/10", "c/40"} }, Tenant: tenantOf,
			Deadline: func(_ *state, key string) time.Time {
				seconds, _ := strconv.ParseInt(key[2:], 10, 64)
				return time.Unix(seconds, 0)
			},
			Sync: func(_ context.Context, _ *state, key string) (Result, error) { synced <- key; return Result{}, nil },
		})
		expect.Running(t, l.Run)
		expect.Equal(t, "order", []string{<-synced, <-synced, <-synced, <-synced}, []string{"a/10", "b/20", "a/30", "c/40"})
	})
}

func TestTenantsThatHangLeaveAWorkerForOthers(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		var tries, served atomic.Int64
		l := newLoop(t, env, Config[state, string]{
			Workers: 4, Keys: func() []string { return numbered("hung/", 100) }, Tenant: tenantOf,
			Sync: func(ctx context.Context, _ *state, key string) (Result, error) {
				switch {
				case tenantOf(key) != "healthy":
					<-ctx.Done()
					return Result{}, ctx.Err()
				case tries.Add(1)%2 == 1 && key == "healthy/flaky":
					return Result{}, errors.New("once")
				}
				served.Add(1)
				return Result{}, nil
			},
		})
		expect.Running(t, l.Run)
		for i := range int64(300) {
			testenv.Pass(7 * time.Second)
			l.Add("healthy/flaky")
			testenv.Pass(time.Second)
			expect.Equal(t, "served within a second, with a retry", served.Load(), i+1)
		}
		for _, key := range numbered("hung-too/", 100) {
			l.Add(key)
		}
		testenv.Pass(time.Second)
		l.Add("healthy/steady")
		testenv.Pass(0)
		expect.Equal(t, "served beside two that hang", served.Load(), 301)
	})
}

func TestFailingRetriesTakeATenthOfTheRate(t *testing.T) {
	for name, fail := range map[string]func() (Result, error){
		"errors":   func() (Result, error) { return Result{}, errors.New("a dead webhook") },
		"refusals": func() (Result, error) { return Result{Blocked: true, RequeueAfter: time.Second}, nil },
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunWith(t, cluster.Options{QPS: 50}, func(t *testing.T, env *testenv.Env) {
				var fixed atomic.Bool
				var flakyTries, lines atomic.Int64
				l := newLoop(t, env, Config[state, string]{
					Workers: 16, Keys: func() []string { return numbered("", 2000) },
					Sync: func(_ context.Context, term *state, key string) (Result, error) {
						if term.syncs.Add(1); fixed.Load() || (key == "flaky" && flakyTries.Add(1) > 1) {
							return Result{}, nil
						}
						return fail()
					},
				})
				logger := funcr.New(func(string, string) { lines.Add(1) }, funcr.Options{})
				expect.Running(t, func(ctx context.Context) { l.Run(klog.NewContext(ctx, logger)) })
				testenv.Pass(100 * time.Second)
				retries := l.Term().syncs.Load() - 2000
				expect.Equal(t, fmt.Sprint(retries, " retries in 100 s are about 500"), retries > 450 && retries < 520, true)
				expect.Equal(t, fmt.Sprint(lines.Load(), " log lines are few"), lines.Load() < 100, true)

				testenv.Pass(10 * time.Minute)
				l.Add("flaky")
				testenv.Pass(2 * time.Second)
				expect.Equal(t, "a new failure is retried ahead of the old", flakyTries.Load(), 2)

				fixed.Store(true)
				before := l.Term().syncs.Load()
				testenv.Pass(3 * time.Second)
				expect.Equal(t, "retries that succeed are not paced", l.Term().syncs.Load()-before >= 2000, true)
			})
		})
	}
}

func TestOnlyALastingFailureGetsAnEvent(t *testing.T) {
	quota := Classify(apierrors.NewForbidden(corev1.Resource("configmaps"), "name", errors.New("status unknown for quota: new, resources: configmaps")))
	run(t, func(t *testing.T, env *testenv.Env) {
		started := time.Now()
		start(t, env, []string{"brief", "lasting", "refused"}, func(_ context.Context, key string) error {
			switch {
			case key == "refused":
				return ErrMutated
			case key == "brief" && time.Since(started) > 5*time.Second, time.Since(started) > 5*time.Minute:
				return nil
			}
			return quota
		})
		testenv.Pass(time.Hour)
		expect.Equal(t, "Events, with no renewal", env.API.Warnings(), []string{"SyncFailing"})
		expect.Error(t, errors.New(env.API.Events()[0].Message), "lasting", "status unknown for quota")
	})
}

type unsynced string

func (unsynced) Synced() <-chan struct{} { return nil }
func (u unsynced) Ready() error          { return errors.New(string(u)) }

func TestReadinessNamesAFewCachesAndCountsTheRest(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		l := newLoop(t, env, Config[state, string]{Workers: 1, Informers: slices.Repeat([]Informer{unsynced("waiting")}, 100)})
		expect.Equal(t, "cause", l.Ready().Error(), strings.Repeat("waiting\n", 5)+"95 more caches are not ready")
	})
}

func TestKeysThatAlwaysFailStarveNoOtherRetry(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		var outage atomic.Bool
		outage.Store(true)
		l := newLoop(t, env, Config[state, string]{
			Workers: 4, RequestsPerSync: 4, Tenant: tenantOf,
			Keys: func() []string {
				return slices.Concat(numbered("a/", 100), numbered("b/", 100), []string{"a/good", "c/good"})
			},
			Deadline: func(_ *state, key string) time.Time {
				if strings.HasSuffix(key, "good") {
					return time.Now()
				}
				return time.Time{}
			},
			Sync: func(_ context.Context, term *state, key string) (Result, error) {
				if outage.Load() || !strings.HasSuffix(key, "good") {
					return Result{}, ErrMutated
				}
				term.syncs.Add(1)
				return Result{}, nil
			},
		})
		expect.Running(t, l.Run)
		testenv.Pass(10 * time.Minute)
		outage.Store(false)
		testenv.Pass(maxBackoff + time.Second)
		expect.Equal(t, "another tenant's is served after its backoff", l.Term().syncs.Load() >= 1, true)
		testenv.Pass(90 * time.Second)
		expect.Equal(t, "and the same tenant's in its turn", l.Term().syncs.Load(), 2)
	})
}

func TestResyncOfFailingKeysIsPacedAsRetries(t *testing.T) {
	run(t, func(t *testing.T, env *testenv.Env) {
		l := newLoop(t, env, Config[state, string]{
			Workers: 16, Keys: func() []string { return numbered("", 500) }, HighPriority: func(string) bool { return true },
			Sync: func(_ context.Context, term *state, _ string) (Result, error) {
				term.syncs.Add(1)
				return Result{Blocked: true, RequeueAfter: time.Hour}, nil
			},
		})
		expect.Running(t, l.Run)
		testenv.Pass(time.Minute)
		l.AddAll()
		testenv.Pass(time.Second)
		expect.Equal(t, "few retries in a second", l.Term().syncs.Load() < 500+30, true)
	})
}
