package rootca

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

func TestChangeIsTriedInKubeSystemFirst(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.start(f.both(), Config{})
		testenv.Pass(canaryPeriod - time.Millisecond)
		f.expectBundle(f.both(), "kube-system")
		f.states(1, 3, 0)
		testenv.Pass(time.Millisecond)
		f.states(4, 0, 0)
		expect.Equal(t, "writes", f.writes(), 4)
		expect.Equal(t, "fingerprint", f.Metric(`credkeeper_root_ca_bundle_info{fingerprint="`+f.parse(f.both()).Digest.String()), 1)
	})
}

func TestNewLeaderDoesNotRepeatAFinishedCanary(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		tried := configMap("kube-system", f.both())
		tried.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "credkeeper", Time: new(metav1.Now())}}
		f.put(tried)
		testenv.Pass(time.Minute)
		f.start(f.both(), Config{})
		f.states(4, 0, 0)
	})
}

func TestLockoutIsHeldUntilTheServerChanges(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.start(f.old.PEM, Config{})
		testenv.Pass(canaryPeriod)
		f.want(f.new.PEM)
		f.put(configMap("a", f.both()), namespace("c"))
		f.expectBundle(f.old.PEM, "kube-system", "a", "b", "c")
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCAHeld"})

		// A new leader knows only what the cluster tells, and kube-system's copy is unfit.
		f.stop()
		f.put(configMap("kube-system", f.old.PEM+f.old.KeyPEM))
		f.resume()
		f.put(namespace("d"))
		testenv.Pass(time.Hour)
		f.expectBundle(f.old.PEM, "a", "d")
		expect.Equal(t, "held", f.Metric("credkeeper_root_ca_held"), 1)

		f.serve(f.new)
		testenv.Pass(recheckHold + quietPeriod + canaryPeriod)
		f.expectBundle(f.new.PEM, "kube-system", "a", "b", "c", "d")
		expect.Equal(t, "held", f.Metric("credkeeper_root_ca_held"), 0)
	})
}

func TestGuard(t *testing.T) {
	for name, tc := range map[string]struct {
		prepare   func(*fixture)
		config    Config
		published bool
		events    []string
	}{
		"only the in-cluster name is locked out": {
			prepare: func(f *fixture) { f.outside.Store(f.new.Server(f.t)) }, events: []string{"RootCAHeld"},
		},
		"neither bundle verifies": {
			prepare: func(f *fixture) { f.serve(testcert.NewCA(f.t, "other")) }, published: true, events: []string{"RootCAUnverified"},
		},
		"overridden": {prepare: func(*fixture) {}, config: Config{SkipVerify: true}, published: true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				tc.prepare(f)
				f.start(f.new.PEM, tc.config)
				testenv.Pass(time.Minute)
				expect.Equal(t, "published", f.stored("a").Data["ca.crt"] == f.new.PEM, tc.published)
				// Whether an overridden guard is followed by a lockout's Event depends on what the monitor saw first.
				warnings := slices.DeleteFunc(f.API.Warnings(), func(reason string) bool { return tc.config.SkipVerify && reason == "RootCALockout" })
				expect.Equal(t, "Events", warnings, tc.events)
			})
		})
	}
}

func TestStandsDownForAnotherWriterAndTakesOverWhenItLeaves(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		stop := f.otherWriter("kube-system")
		f.start(f.both(), Config{})
		testenv.Pass(20 * time.Second)
		expect.Equal(t, "tries", f.writes(), maxOverwrites)
		expect.Equal(t, "contested", f.Metric(`credkeeper_root_ca_contested{field_manager="other"}`), 1)

		// Tries after 30 s and 1, 2 and 4 minutes, then every 5.
		testenv.Pass(23 * time.Minute)
		expect.Equal(t, "tries", f.writes(), maxOverwrites+7)
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCAContested"})
		f.put(namespace("c"), configMap("b", ""))
		f.expectBundle(f.both(), "c")
		f.expectBundle("", "b")
		f.expectBundle(f.old.PEM, "a")

		stop()
		testenv.Pass(maxConflictPause)
		f.states(5, 0, 0)
		expect.Equal(t, "contested", f.Metric("credkeeper_root_ca_contested"), 0)
		f.put(configMap("kube-system", "one edit"))
		f.expectBundle(f.both(), "kube-system")
	})
}

func TestStandsDownForAnotherWriterThatComesLater(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.start(f.both(), Config{})
		testenv.Pass(time.Hour)
		before := f.writes()
		f.otherWriter("kube-system")
		testenv.Pass(5 * time.Second)
		f.put(configMap("a", f.old.PEM))
		testenv.Pass(10 * time.Second)
		expect.Equal(t, "tries", f.writes()-before, maxOverwrites)
	})
}

func TestStaleFileDoesNotTakeOverAfterTheServerHasMovedOn(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.serve(f.new)
		stop := f.otherWriter("kube-system")
		f.start(f.new.PEM, Config{})
		testenv.Pass(10 * time.Second)
		stop()
		f.serve(f.old)
		testenv.Pass(time.Hour)
		f.expectBundle(f.old.PEM, "kube-system", "a")
		expect.Equal(t, "held", f.Metric("credkeeper_root_ca_held"), 1)
	})
}

func TestStaleCopyInABlockedKubeSystemMisleadsNoLeader(t *testing.T) {
	for _, immutable := range []bool{true, false} {
		run(t, func(t *testing.T, f *fixture) {
			stale := configMap("kube-system", f.old.PEM)
			stale.Immutable = &immutable
			f.put(stale)
			f.denyUpdates(func(namespace string) bool { return namespace == "kube-system" })
			f.start(f.both(), Config{})
			testenv.Pass(time.Minute)

			f.want(f.new.PEM)
			f.put(namespace("c"))
			f.expectBundle(f.both(), "c")

			f.serve(f.new)
			testenv.Pass(time.Minute)
			f.want(f.old.PEM)
			f.stop()
			f.resume()
			testenv.Pass(time.Minute)
			f.expectBundle(f.new.PEM, "kube-public", "a", "c")
		})
	}
}

func TestTenantsCopyCannotHoldARollout(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		outside := testcert.NewCA(t, "load balancer")
		f.serve(outside)
		f.put(configMap("kube-system", ""), configMap("kube-public", ""), configMap("a", outside.PEM))
		f.start(f.new.PEM, Config{})
		testenv.Pass(time.Minute)
		f.expectBundle(f.new.PEM, "kube-system", "a", "b")
	})
}

func TestPolicyThatBlocksEveryNamespaceLetsNoBundlePastTheCanary(t *testing.T) {
	testenv.RunWith(t, cluster.Options{}, func(t *testing.T, env *testenv.Env) {
		f := newFixture(t, env)
		for i := range 100 {
			f.API.Put(namespace(fmt.Sprint("tenant-", i)), configMap(fmt.Sprint("tenant-", i), f.old.PEM))
		}
		f.denyUpdates(func(string) bool { return true })
		f.start(f.both(), Config{})
		testenv.Pass(time.Second)
		f.states(0, 0, 104)
		expect.Equal(t, "policy", f.publisher.controller.Term().rollout.current().plan.policy, createOnly)
		testenv.Pass(4 * recheckBlocked)
		expect.Equal(t, "one try in each, and then one in each period", f.writes(), 104+4)

		f.API.Intercept(nil)
		testenv.Pass(recheckBlocked + canaryPeriod)
		f.states(104, 0, 0)
	})
}
