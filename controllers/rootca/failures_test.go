package rootca

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

func TestForbiddenReadIsAnErrorWhileItLasts(t *testing.T) {
	testenv.RunWith(t, cluster.Options{DisableCache: true}, func(t *testing.T, env *testenv.Env) {
		f := newFixture(t, env)
		f.put(namespace("c"))
		f.API.Fail("get", "namespaces", apierrors.NewForbidden(corev1.Resource("namespaces"), "", errors.New("in the words of a proxy")))
		f.start("", Config{})
		testenv.Pass(time.Minute)
		expect.Equal(t, "successes", f.Metric(`credkeeper_controller_syncs_total{controller="`+Name+`",result="success"}`), 0)
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCAForbidden"})
		f.states(0, 5, 0)

		f.API.Intercept(nil)
		testenv.Pass(time.Hour)
		f.states(5, 0, 0)
		expect.Equal(t, "Events, with no renewal", len(f.API.Events()), 1)
	})
}

func TestTargetNamespaceIsFilledWhenItAppears(t *testing.T) {
	testenv.RunWith(t, cluster.Options{Namespace: "late"}, func(t *testing.T, env *testenv.Env) {
		f := newFixture(t, env)
		missing := apierrors.NewNotFound(corev1.Resource("namespaces"), "late")
		f.API.Fail("create", "configmaps", missing)
		f.start(f.old.PEM, Config{})
		for range 2 {
			testenv.Pass(time.Minute)
			f.states(0, 1, 0)
			f.API.Intercept(nil)
			testenv.Pass(recheckMissing)
			f.expectBundle(f.old.PEM, "late")

			testenv.Pass(time.Minute)
			f.API.Fail("create", "configmaps", missing)
			f.API.Remove(configMap("late", ""))
		}
	})
}

// mutateIn has admission put content in every ConfigMap that is written to a namespace.
func (f *fixture) mutateIn(namespace, content string) {
	f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
		if written, ok := r.Object.(*corev1.ConfigMap); ok && r.Namespace == namespace {
			written.Data["ca.crt"] = content
		}
		return nil, nil
	})
}

func TestWriteThatAdmissionAltersBlocksItsNamespace(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.mutateIn("a", f.old.PEM)
		f.start(f.both(), Config{})
		testenv.Pass(10 * time.Minute)
		f.states(3, 0, 1)
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCABlocked"})
		expect.Error(t, errors.New(f.API.Events()[0].Message), "mutating admission")
		expect.Equal(t, "UID", f.API.Events()[0].InvolvedObject.UID, f.stored("a").UID)
		expect.Equal(t, "no hot loop", f.writes() < 15, true)

		f.API.Intercept(nil)
		testenv.Pass(maxConflictPause)
		f.states(4, 0, 0)
	})
}

func TestCanaryThatAdmissionAltersStopsTheRollout(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.mutateIn("kube-system", f.old.PEM)
		f.start(f.both(), Config{})
		testenv.Pass(10 * time.Minute)
		f.expectBundle(f.old.PEM, "kube-public", "a", "b")
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCABlocked"})
	})
}

func TestCanaryDoesNotPassOnAStaleCache(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.start(f.both(), Config{})
		f.expectBundle(f.both(), "kube-system")
		f.API.SilenceWatches()
		f.otherWriter("kube-system")
		testenv.Pass(20 * time.Second)
		f.expectBundle(f.old.PEM, "kube-public", "a", "b")
	})
}

func TestReplacementKeepsItsMetadataWhenTheFirstCreateFails(t *testing.T) {
	for name, firstCreate := range map[string]func(*fixture) error{
		"server error":            func(*fixture) error { return apierrors.NewInternalError(errors.New("etcd")) },
		"another writer is first": func(f *fixture) error { f.API.Put(configMap("a", f.both())); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				immutable := configMap("a", f.old.PEM)
				immutable.Immutable, immutable.Labels, immutable.Annotations["note"] = new(true), map[string]string{"team": "a"}, "kept"
				f.put(immutable)
				var creates atomic.Int32
				f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
					if r.Verb == "create" && r.Resource == "configmaps" && creates.Add(1) == 1 {
						return nil, firstCreate(f)
					}
					return nil, nil
				})
				f.start(f.both(), Config{ReplaceImmutable: true})
				testenv.Pass(time.Minute)
				f.expectBundle(f.both(), "a")
				expect.Equal(t, "labels", f.stored("a").Labels, immutable.Labels)
				expect.Equal(t, "annotations", f.stored("a").Annotations, immutable.Annotations)
			})
		})
	}
}

func TestImmutableCopiesThatAllHaveTheBundleEndTheRollout(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		recreate := func(content string) {
			for _, name := range []string{"kube-system", "kube-public", "a", "b"} {
				immutable := configMap(name, content)
				immutable.Immutable = new(true)
				f.put(immutable)
			}
			testenv.Pass(time.Minute)
		}
		recreate(f.old.PEM)
		f.start(f.both(), Config{})
		testenv.Pass(time.Minute)
		f.states(0, 0, 4)
		expect.Equal(t, "phase", f.publisher.controller.Term().rollout.current().phase, phaseCanary)
		recreate(f.both())
		expect.Equal(t, "phase", f.publisher.controller.Term().rollout.current().phase, phaseEnforcing)
	})
}

func TestHoldPrefersAnyOtherCopyToATenants(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.put(configMap("a", f.old.PEM+testcert.NewCA(t, "the tenant's").PEM))
		for _, name := range []string{"kube-system", "kube-public"} {
			immutable := configMap(name, f.old.PEM)
			immutable.Immutable = new(true)
			f.put(immutable)
		}
		f.start(f.new.PEM, Config{})
		f.put(namespace("c"))
		f.expectBundle(f.old.PEM, "c")
	})
}

func TestSourceWithBadContentKeepsTheLastGoodBundle(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.start("junk", Config{})
		expect.Error(t, f.publisher.controller.Ready(), "no root CA", "holds no certificate")
		f.want(f.both())
		f.want(f.new.PEM + f.new.KeyPEM)
		f.put(namespace("c"))
		expect.NoError(t, f.publisher.controller.Ready())
		f.expectBundle(f.both(), "a", "c")
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCAFileRefused", "RootCAFileRefused"})
	})
}
