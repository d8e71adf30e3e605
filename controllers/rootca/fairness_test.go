package rootca

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

// prune deletes the ConfigMap of each namespace, again and again.
func (f *fixture) prune(period time.Duration, namespaces ...string) (stop func()) {
	return expect.Running(f.t, func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(period) {
			for _, namespace := range namespaces {
				if f.stored(namespace).Name != "" {
					f.API.Remove(configMap(namespace, ""))
				}
			}
		}
	})
}

func (f *fixture) addTenants(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("tenant-", i))
		f.API.Put(namespace(names[i]), configMap(names[i], f.old.PEM))
	}
	return names
}

func TestPrunerDelaysNoRollout(t *testing.T) {
	testenv.RunWith(t, cluster.Options{QPS: 20, Burst: 1}, func(t *testing.T, env *testenv.Env) {
		f := newFixture(t, env)
		tenants := f.addTenants(230)
		stop := f.prune(100*time.Millisecond, tenants[:30]...)
		f.start(f.both(), Config{})
		testenv.Pass(20 * time.Second)
		f.expectBundle(f.both(), tenants[30:]...)
		expect.Equal(t, "Events", len(f.API.Events()), 30)
		expect.Error(t, errors.New(f.message("RootCAContested")), "keeps deleting")

		before := f.writes()
		testenv.Pass(5 * time.Minute)
		expect.Equal(t, "one create in each pause", f.writes()-before <= 30*10, true)
		stop()
		testenv.Pass(minConflictPause + 2*time.Second)
		f.states(234, 0, 0)
	})
}

func TestPrunerThatComesEveryFewMinutesIsReported(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.start("", Config{})
		f.prune(3*time.Minute, "a")
		testenv.Pass(10 * time.Minute)
		f.expectBundle(f.old.PEM, "a")
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCAContested"})
	})
}

func TestCanaryMovesOnFromAPrunedNamespace(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.prune(300*time.Millisecond, "kube-system")
		f.start(f.both(), Config{})
		testenv.Pass(10 * time.Second)
		f.expectBundle(f.both(), "kube-public", "a", "b")
		testenv.Pass(5 * time.Minute)
		expect.Equal(t, "no hot loop", f.writes() < 25, true)
		expect.Error(t, errors.New(f.message("RootCAContested")), "keeps deleting")
	})
}

// hangWebhook fails each write in a namespace after 10 s, as the API server does for a webhook that does not answer.
func (f *fixture) hangWebhook(namespace string) {
	f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
		if r.Verb != "update" || r.Namespace != namespace {
			return nil, nil
		}
		select {
		case <-time.After(10 * time.Second):
		case <-f.t.Context().Done():
		}
		return nil, apierrors.NewInternalError(errors.New(`failed calling webhook "policy"`))
	})
}

func TestCanaryMovesOnFromADeadWebhook(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.hangWebhook("kube-system")
		f.start(f.both(), Config{})
		testenv.Pass(canaryPatience + canaryPeriod)
		f.expectBundle(f.both(), "kube-public", "a", "b")
		expect.Error(t, errors.New(f.message("RootCABlocked")), "failed calling webhook")
		f.API.Intercept(nil)
		testenv.Pass(time.Minute)
		f.states(4, 0, 0)
	})
}

func TestWriteOfALargeBundleThatHangsDelaysNoOther(t *testing.T) {
	testenv.RunWith(t, cluster.Options{}, func(t *testing.T, env *testenv.Env) {
		f := newFixture(t, env)
		large := f.both() + strings.Repeat("#", 600_000) + "\n"
		f.hangWebhook("a")
		f.start(large, Config{})
		testenv.Pass(canaryPeriod + time.Second)
		f.put(namespace("new"))
		expect.Equal(t, "the new namespace is filled", f.stored("new").Data["ca.crt"] == large, true)
		testenv.Pass(time.Minute)
		expect.Equal(t, "Events", f.API.Warnings(), []string{"SyncFailing"})
		expect.Equal(t, "its object", f.API.Events()[0].InvolvedObject.UID, f.stored("a").UID)
	})
}

func TestOutageOfWritesLeavesTheCanaryInASystemNamespace(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.put(namespace("kube-node-lease"), configMap("kube-node-lease", f.old.PEM))
		f.API.Fail("update", "configmaps", apierrors.NewInternalError(errors.New("etcd")))
		f.start(f.both(), Config{})
		testenv.Pass(5 * time.Minute)
		f.API.Intercept(nil)
		testenv.Pass(time.Minute)
		f.states(5, 0, 0)
		expect.Error(t, errors.New(f.publisher.controller.Term().rollout.current().plan.canary), "kube-")
	})
}

func TestGuardThatFailedOnceCausesNoHotLoop(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.start(f.both(), Config{})
		testenv.Pass(time.Minute)
		f.servers.Store(&apiservers.Survey{Failures: []error{errors.New("no route")}})
		f.API.Remove(configMap("kube-system", ""))
		testenv.Pass(time.Minute)
		f.expectBundle(f.both(), "kube-system")
		before := len(f.API.Requests("configmaps", "get"))
		testenv.Pass(time.Minute)
		expect.Equal(t, "few reads", len(f.API.Requests("configmaps", "get"))-before < 5, true)
	})
}
