package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// withEachRelease runs test once for each of commits.
func withEachRelease(t *testing.T, commits []string, test func(*testing.T, harness.Release)) {
	t.Helper()
	for _, commit := range commits {
		t.Run(commit, func(t *testing.T) {
			t.Parallel()
			release, err := harness.Released(t, commit)
			if err != nil {
				t.Skip(err)
			}
			test(t, release)
		})
	}
}

func TestHandoverFromTheReleaseAndBackRewritesNothing(t *testing.T) {
	t.Parallel()
	withEachRelease(t, harness.ReleaseCommits(t), handOverAndBack)
}

func handOverAndBack(t *testing.T, release harness.Release) {
	s, trustBundles := withTrustBundles(t)
	bundle, rootCAFile := s.newBundle(t)
	s.ServiceAccount(t, kubeSystem, "reader")
	// No test waits for this Lease, so each build must understand the other's release of it.
	flags := []string{
		rootCAFile, trustBundleFlag, "--controllers=*,token-requestor", "--leader-elect-lease-duration=1h",
		"--token-requestor-namespaces=" + kubeSystem, "--token-requestor-audiences=vault",
	}

	var leader *harness.Daemon
	tokens := map[string]string{}
	for round, binary := range []string{release.Binary, harness.Binary(t), release.Binary} {
		successor := s.peer(t)
		d := harness.StartDaemonFrom(t, binary, successor.args(t, flags)...)
		d.WaitUntilReady(t)
		if leader != nil {
			require.Zero(t, leader.Stop(t))
		}
		leader = d
		d.WaitForLog(t, "Keeping the root CA in every namespace")
		d.WaitForMetric(t, s.waitForRootCAEverywhere(t, bundle), namespacesMetric, "state=current")
		d.WaitForMetric(t, float64(len(tokens)), "credkeeper_token_requestor_secrets", "state=fresh")
		d.WaitForMetricAtLeast(t, 1, syncsMetric, "controller="+rootCAPublisher+"/trust-bundle", "result=success")
		trustBundles.waitFor(t, time.Minute, bundle)
		if round > 0 {
			assert.Empty(t, successor.writesBesideTheLease(t), "writes after handover %d", round)
		}

		// Each build leaves something of its own for the next to read.
		namespace := s.Namespace(t)
		s.WaitForRootCA(t, namespace, bundle)
		request := harness.RequestSecret(kubeSystem, namespace, "reader", "key")
		request.Annotations["credkeeper.dev/token-ttl"], request.Annotations["credkeeper.dev/audiences"] = "2h", "vault"
		tokens[request.Name] = s.WaitForNewToken(t, s.PutSecret(t, request), "key", "")
	}
	for name, token := range tokens {
		assert.Equal(t, token, string(s.CurrentSecret(t, harness.RequestSecret(kubeSystem, name, "", "")).Data["key"]))
	}
}

func (s *site) writesBesideTheLease(t *testing.T) (uris []string) {
	t.Helper()
	for _, request := range s.requests(t, harness.Query{WritesOnly: true}) {
		if request.Object.Resource != "leases" {
			uris = append(uris, request.Verb+" "+request.URI)
		}
	}
	return uris
}
