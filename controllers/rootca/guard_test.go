package rootca

import (
	"errors"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

const (
	heldMetric    = "credkeeper_root_ca_held"
	lockoutMetric = "credkeeper_root_ca_lockout"
	crl           = "-----BEGIN X509 CRL-----\nAAAA\n-----END X509 CRL-----\n"
)

// serveListed has one listed server for each of cas. For nil, that server is away.
func (f *fixture) serveListed(cas ...*testcert.Pair) *apiservers.Survey {
	survey := &apiservers.Survey{}
	for i, ca := range cas {
		name := "server-" + string(rune('a'+i))
		if ca == nil {
			survey.Failures = append(survey.Failures, errors.New("cannot reach "+name))
			continue
		}
		chain := chainAt(name, ca.Server(f.t))
		chain.Listed = true
		survey.Chains = append(survey.Chains, chain)
	}
	f.servers.Store(survey)
	return survey
}

func TestGuardHolds(t *testing.T) {
	for finding, prepare := range map[string]func(*fixture) (wanted string){
		"does not verify the API server's certificate at server-b": func(f *fixture) string {
			f.serveListed(f.new, f.old)
			return f.new.PEM
		},
		"at server-a (issued by CN=third), which pods reach": func(f *fixture) string {
			f.serveListed(testcert.NewCA(f.t, "third"))
			return f.both()
		},
		"cannot reach server-b": func(f *fixture) string {
			f.serveListed(f.new, nil)
			return f.new.PEM
		},
		"issued by CN=old": func(f *fixture) string {
			f.put(configMap("kube-system", f.old.PEM+crl), configMap("kube-public", f.old.PEM+crl))
			return f.new.PEM
		},
		"OpenSSL": func(f *fixture) string {
			intermediate := f.old.Intermediate(f.t, "intermediate")
			chain := &f.serveListed(intermediate).Chains[0]
			chain.Certificates = append(chain.Certificates, intermediate.Certificate)
			return intermediate.PEM
		},
	} {
		run(t, func(t *testing.T, f *fixture) {
			f.start(prepare(f), Config{})
			testenv.Pass(time.Minute)
			expect.Equal(t, "held", f.Metric(heldMetric), 1)
			expect.Equal(t, "writes", f.writes(), 0)
			expect.Error(t, errors.New(f.message("RootCAHeld")), finding)
		})
	}
}

func TestBundleThatOnlyAddsPassesWhileAServerIsAway(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.serveListed(f.old, nil)
		f.start(f.both(), Config{})
		testenv.Pass(canaryPeriod)
		f.expectBundle(f.both(), "a")
		expect.Error(t, errors.New(f.message("RootCAUnverified")), "server-b")
	})
}

func TestSampledHoldLiftsOnlyAfterAQuietPeriod(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.start(f.new.PEM, Config{})
		for range 10 {
			f.serve(f.new)
			testenv.Pass(quietPeriod - recheckHold)
			f.serve(f.old)
			testenv.Pass(recheckHold)
		}
		expect.Equal(t, "writes", f.writes(), 0)
		f.serve(f.new)
		testenv.Pass(recheckHold + quietPeriod + canaryPeriod)
		f.expectBundle(f.new.PEM, "a")
	})
}

func TestGuardWithNoAnswerIsReported(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.servers.Store(&apiservers.Survey{Failures: []error{errors.New("handshake failure")}})
		f.start(f.both(), Config{})
		testenv.Pass(time.Minute)
		expect.Error(t, errors.New(f.message("RootCAGuardFailing")), "handshake failure")
		f.servers.Store(nil)
		testenv.Pass(time.Hour)
		f.expectBundle(f.both(), "a")
		expect.Equal(t, "Events, with no renewal", len(f.API.Events()), 1)
	})
}

func TestGapsAreFilledWithWhatClientsRead(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.put(configMap("kube-system", f.both()+crl), namespace("c"))
		f.start("", Config{})
		f.expectBundle(f.both()+crl, "c")
	})
}

func TestLockoutIsReportedByEveryReplica(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		// The outside has a certificate of its own, which no pod ever meets.
		f.outside.Store(testcert.NewCA(t, "load balancer").Server(t))
		f.start("", Config{})
		f.stop()
		testenv.Pass(time.Minute)
		expect.Equal(t, "lockout", f.Metric(lockoutMetric), 0)

		f.inside.Store(f.new.Server(t))
		testenv.Pass(lockoutCheckPeriod)
		expect.Equal(t, "lockout", f.Metric(lockoutMetric), 1)
		expect.Error(t, errors.New(f.message("RootCALockout")), "inside", "CN=new")
		f.servers.Store(&apiservers.Survey{Failures: []error{errors.New("away")}})
		testenv.Pass(lockoutCheckPeriod)
		expect.Equal(t, "lockout while the server is away", f.Metric(lockoutMetric), 1)

		f.servers.Store(nil)
		f.put(configMap("kube-system", f.both()))
		testenv.Pass(lockoutCheckPeriod)
		expect.Equal(t, "lockout after the fix", f.Metric(lockoutMetric), 0)
		f.serveListed(testcert.NewCA(t, "never verified"))
		testenv.Pass(lockoutCheckPeriod)
		expect.Equal(t, "lockout at an endpoint", f.Metric(lockoutMetric), 1)
		f.serveListed(f.new, nil)
		testenv.Pass(lockoutCheckPeriod)
		expect.Equal(t, "lockout once that one is fixed", f.Metric(lockoutMetric), 0)
	})
}

func TestInAFleetLockoutIsCheckedSparinglyAndNeedsNoHistory(t *testing.T) {
	t.Run("by the preset", func(t *testing.T) { testSparingLockoutCheck(t, cluster.Options{InFleet: true}, Config{}) })
	t.Run("by its settings", func(t *testing.T) {
		testSparingLockoutCheck(t, cluster.Options{RareIdleWork: true}, Config{LockoutByCertificateNames: true})
	})
}

func testSparingLockoutCheck(t *testing.T, options cluster.Options, config Config) {
	testenv.RunWith(t, options, func(t *testing.T, env *testenv.Env) {
		f := newFixture(t, env)
		f.serve(f.new)
		f.start("", config)
		testenv.Pass(time.Hour)
		expect.Equal(t, "lockout by a certificate that may be a load balancer's", f.Metric(lockoutMetric), 0)
		if samples := f.samples.Load(); samples < 12 || samples > 16 {
			t.Errorf("each route was asked %d times in an hour", samples)
		}
		f.inside.Store(f.new.Server(t, apiservers.InClusterName))
		testenv.Pass(rareCheckPeriod)
		expect.Equal(t, "lockout by one that is for pods", f.Metric(lockoutMetric), 1)
	})
}

// rollOutElsewhere is the work of another replica.
func (f *fixture) rollOutElsewhere(content string) {
	for _, name := range []string{"kube-system", "kube-public", "a", "b"} {
		theirs := configMap(name, content)
		theirs.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "credkeeper", Time: new(metav1.Now())}}
		f.put(theirs)
	}
	testenv.Pass(time.Minute)
}

func TestNewLeaderWaitsForItsLateSource(t *testing.T) {
	for _, arrives := range []bool{true, false} {
		run(t, func(t *testing.T, f *fixture) {
			f.start(f.old.PEM, Config{})
			f.stop()
			f.rollOutElsewhere(f.both())
			f.resume()
			f.put(namespace("c"))
			testenv.Pass(sourceDelay - time.Second)
			f.expectBundle(f.both(), "kube-system", "a", "c")
			expect.Equal(t, "says so", strings.Contains(f.message("RootCASourceBehind"), "another replica"), true)

			if want := f.old.PEM; arrives {
				f.want(f.both())
				testenv.Pass(time.Hour)
				expect.Equal(t, "writes", f.writes(), 1)
			} else {
				testenv.Pass(time.Second + canaryPeriod)
				f.expectBundle(want, "kube-system", "a", "c")
			}
		})
	}
}

func TestNewLeaderDoesNotWaitAfterARestore(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.rollOutElsewhere(f.old.PEM)
		backup := f.stored("kube-system")
		f.rollOutElsewhere(f.both())
		f.start(f.both(), Config{})
		f.stop()
		f.put(backup)
		f.resume()
		f.expectBundle(f.both(), "kube-system")
	})
}

func TestRestartWithAnotherBundleIsAChange(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.rollOutElsewhere(f.both())
		f.start(f.old.PEM, Config{})
		testenv.Pass(canaryPeriod)
		f.expectBundle(f.old.PEM, "a")
	})
}
