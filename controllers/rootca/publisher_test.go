package rootca

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

func TestOwnerRepairsEachKindOfDamage(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.start(f.old.PEM, Config{})
		testenv.Pass(time.Hour)
		expect.Equal(t, "writes to a converged cluster", f.writes(), 0)

		decorated := configMap("b", "garbage")
		decorated.Labels, decorated.Annotations = map[string]string{"team": "b"}, map[string]string{"note": "kept"}
		decorated.Data["extra"], decorated.BinaryData = "x", map[string][]byte{"binary": {1}}
		f.put(configMap("a", f.new.PEM), decorated, namespace("c"))
		f.API.Remove(configMap("kube-public", ""))
		testenv.Pass(0)

		f.expectBundle(f.old.PEM, "a", "b", "c", "kube-public")
		expect.Equal(t, "writes", f.writes(), 4)
		expect.Equal(t, "existing description", f.stored("a").Annotations[descriptionKey], "theirs")
		repaired := f.stored("b")
		expect.Equal(t, "keys", len(repaired.Data)+len(repaired.BinaryData), 1)
		expect.Equal(t, "labels", repaired.Labels, decorated.Labels)
		expect.Equal(t, "annotations", repaired.Annotations, map[string]string{"note": "kept", descriptionKey: description})
		f.states(5, 0, 0)
	})
}

func TestWithoutAFileOnlyGapsAreFilled(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.start("", Config{})
		f.put(configMap("kube-system", f.both()))
		f.put(configMap("b", ""), namespace("c"))
		testenv.Pass(time.Hour)
		f.expectBundle(f.old.PEM, "a", "kube-public")
		f.expectBundle(f.both(), "kube-system", "b", "c")
		f.states(3, 2, 0)

		f.put(configMap("kube-system", f.both()+f.new.KeyPEM))
		f.put(namespace("d"))
		f.expectBundle(f.both(), "d")

		// The fake connection has no CA of its own to fall back on.
		f.put(configMap("kube-system", "junk"))
		f.put(namespace("e"))
		f.expectBundle("", "e")
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCAUnknown"})
	})
}

func TestNoCreateInANamespaceThatIsGoing(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		going := namespace("going")
		going.DeletionTimestamp = new(metav1.Now())
		f.put(going, configMap("deleted", "garbage"))
		f.start(f.old.PEM, Config{})
		testenv.Pass(time.Minute)
		expect.Equal(t, "writes", f.writes(), 0)

		f.API.Fail("create", "configmaps", apierrors.NewNotFound(corev1.Resource("namespaces"), "just-deleted"))
		f.put(namespace("just-deleted"))
		testenv.Pass(time.Hour)
		expect.Equal(t, "tries", f.writes(), 1)
	})
}

func TestNewNamespaceGoesAheadOfARollout(t *testing.T) {
	testenv.RunWith(t, cluster.Options{QPS: 5, Burst: 1}, func(t *testing.T, env *testenv.Env) {
		f := newFixture(t, env)
		for i := range 400 {
			name := fmt.Sprint("tenant-", i)
			f.API.Put(namespace(name), configMap(name, f.old.PEM))
		}
		f.start(f.both(), Config{})
		testenv.Pass(10 * time.Second)
		f.put(namespace("new"))
		testenv.Pass(700 * time.Millisecond)
		f.expectBundle(f.both(), "new")
		expect.Equal(t, "rollout still under way", f.writes() < 100, true)

		testenv.Pass(2 * time.Minute)
		f.states(405, 0, 0)
		expect.Equal(t, "writes", f.writes(), 405)
		expect.Equal(t, "few reads, which are the guard's and the canary's", len(f.API.Requests("configmaps", "get")) < 10, true)
	})
}

func TestBlockedNamespaceStopsNoOther(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.denyUpdates(func(namespace string) bool { return namespace == "kube-system" })
		immutable := configMap("a", f.old.PEM)
		immutable.Immutable = new(true)
		f.put(immutable)
		f.start(f.both(), Config{})
		testenv.Pass(5 * time.Minute)
		f.expectBundle(f.both(), "kube-public", "b")
		f.states(2, 0, 2)
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCABlocked", "RootCABlocked"})
		expect.Equal(t, "no hot loop", f.writes() < 30, true)

		f.API.Intercept(nil)
		f.API.Remove(immutable)
		testenv.Pass(recheckBlocked)
		f.states(4, 0, 0)
	})
}

func TestASuccessorsFieldManagerTellsWhetherItsPredecessorWasImmutable(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		immutable := configMap("a", f.old.PEM)
		immutable.Immutable = new(true)
		f.put(immutable)
		f.start(f.both(), Config{})
		testenv.Pass(time.Minute)
		creator := func(namespace string) (last string) {
			for _, request := range f.API.Requests("configmaps", "create") {
				if request.Namespace == namespace {
					last = request.FieldManager
				}
			}
			return last
		}

		// Deleting the successor too does not make the kubelets drop the immutable ConfigMap.
		for range 2 {
			f.API.Remove(immutable)
			f.API.Remove(configMap("b", ""))
			testenv.Pass(time.Minute)
			expect.Equal(t, "after an immutable ConfigMap", creator("a"), bundle.ReplacerFieldManager)
			expect.Equal(t, "after a mutable ConfigMap", creator("b"), bundle.RestorerFieldManager)
		}
	})
}

func TestReplacesAnImmutableConfigMapOnlyIfItsSuccessorIsAdmitted(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		immutable := configMap("a", f.old.PEM)
		immutable.Immutable, immutable.Labels = new(true), map[string]string{"team": "a"}
		f.put(immutable)
		f.API.Fail("dry-run", "configmaps", apierrors.NewBadRequest("denied"))
		f.start(f.both(), Config{ReplaceImmutable: true})
		testenv.Pass(time.Minute)
		f.expectBundle(f.old.PEM, "a")

		f.API.Intercept(nil)
		testenv.Pass(recheckBlocked)
		f.expectBundle(f.both(), "a")
		expect.Equal(t, "labels", f.stored("a").Labels, immutable.Labels)
		expect.Equal(t, "immutable", f.stored("a").Immutable, nil)
	})
}

func TestAnotherWriterInOneNamespaceSlowsOnlyThat(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		stop := f.otherWriter("a")
		f.start(f.both(), Config{})
		testenv.Pass(20 * time.Second)
		expect.Equal(t, "writes", f.writes(), 4+maxOverwrites)
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCAContested"})
		expect.Equal(t, "contested", f.Metric("credkeeper_root_ca_contested"), 0)

		f.put(configMap("b", "one edit"))
		f.expectBundle(f.both(), "b")
		stop()
		testenv.Pass(minConflictPause)
		f.expectBundle(f.both(), "a")
	})
}

func TestDryRunWritesNothingAndSkipsTheCanary(t *testing.T) {
	testenv.RunWith(t, cluster.Options{DryRun: true}, func(t *testing.T, env *testenv.Env) {
		f := newFixture(t, env)
		f.start(f.both(), Config{})
		expect.Equal(t, "policy", f.publisher.controller.Term().rollout.current().plan.policy, overwriteAll)
		testenv.Pass(time.Hour)
		expect.Equal(t, "writes", f.writes(), 0)
		f.states(0, 4, 0)
	})
}
