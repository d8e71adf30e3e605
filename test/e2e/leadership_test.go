package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const longAgo = "2020-01-01T00:00:00Z"

func election(lease, renewDeadline, retry string, more ...string) []string {
	return append([]string{
		"--leader-elect-lease-duration=" + lease,
		"--leader-elect-renew-deadline=" + renewDeadline,
		"--leader-elect-retry-period=" + retry,
	}, more...)
}

// peer is the same place under another user, whom the audit log tells apart.
func (s *site) peer(t *testing.T) *site {
	t.Helper()
	peer := newSite(t, s.Cluster, s.namespace)
	peer.flags = s.flags
	return peer
}

// breakable puts a proxy before the server. While the returned switch is on,
// it fails each request whose path holds part.
func (s *site) breakable(t *testing.T, part string) *atomic.Bool {
	t.Helper()
	broken := new(atomic.Bool)
	s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if broken.Load() && strings.Contains(r.URL.Path, part) {
			http.Error(w, "broken by the test", http.StatusInternalServerError)
			return
		}
		next.ServeHTTP(w, r)
	})
	return broken
}

func (s *site) lease(t *testing.T) coordinationv1.LeaseSpec {
	t.Helper()
	lease, err := s.Client.CoordinationV1().Leases(s.namespace).Get(t.Context(), "credkeeper", metav1.GetOptions{})
	require.NoError(t, err)
	return lease.Spec
}

func (s *site) createBacklog(t *testing.T, tokens int) {
	t.Helper()
	for range tokens {
		s.createToken(t, longAgo)
	}
}

func (s *site) backlog(t *testing.T) int {
	t.Helper()
	tokens, err := s.Client.CoreV1().Secrets(s.namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	return len(tokens.Items)
}

// lastWork returns when the server got the last write that was not to the Lease.
func (s *site) lastWork(t *testing.T) time.Time {
	t.Helper()
	work := slices.DeleteFunc(s.requests(t, harness.Query{WritesOnly: true}), func(r harness.Request) bool { return r.Object.Resource == "leases" })
	require.NotEmpty(t, work)
	return slices.MaxFunc(work, func(a, b harness.Request) int { return a.Received.Compare(b.Received) }).Received
}

// Depends on the version: the standby learns of the release by a watch.
func TestAStandbyTakesOverAtTheRelease(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{
		"when only the watch can tell it": election("3h", "2h", "1h"),
		"with default flags":              nil,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := inNamespace(t)
			second := first.peer(t)
			// This leader cleans nothing, so the token waits for the standby.
			leader := first.start(t, append(flags, "--controllers="+rootCAPublisher)...)
			leader.WaitForMetric(t, 1, leaderMetric)
			token := first.createToken(t, longAgo)
			second.startCleaner(t, flags...)
			second.waitForRequest(t, harness.Query{Verb: "get", Resource: "leases"})
			for _, write := range second.requests(t, harness.Query{WritesOnly: true}) {
				require.Equal(t, "events", write.Object.Resource, "a standby only warns that the controllers differ")
			}

			signalled := time.Now()
			leader.Signal(t, syscall.SIGTERM)
			t.Logf("from SIGTERM to the standby's first write: %v", second.deletedAfter(t, token, signalled))
			assert.Zero(t, leader.Wait(t))
		})
	}
}

func TestNoWriteFollowsTheRelease(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.createBacklog(t, 150)
	d := s.startCleaner(t, "--kube-api-qps=20", "--kube-api-burst=1")
	d.WaitForMetricAtLeast(t, 3, deletionsMetric)
	require.Zero(t, d.Stop(t))
	require.Empty(t, s.leaseHolder(t))
	require.NotZero(t, s.backlog(t), "the daemon was to be stopped in the middle of its work")

	released := s.lease(t).RenewTime.Time
	harness.Eventually(t, "the release in the audit log", func() error {
		updates := s.requests(t, harness.Query{Verb: "update", Resource: "leases"})
		return harness.Equal(slices.ContainsFunc(updates, func(r harness.Request) bool { return r.Received.After(released) }), true)
	})
	assert.Less(t, s.lastWork(t), released)
}

func TestALeaderThatCannotRenewStopsAndComesBack(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	leasesBroken := s.breakable(t, "/leases")
	s.createBacklog(t, 100)
	d := s.startCleaner(t, election("5s", "2s", "200ms", "--kube-api-qps=4", "--kube-api-burst=1")...)
	d.WaitForMetricAtLeast(t, 1, deletionsMetric)

	leasesBroken.Store(true)
	d.WaitForMetric(t, 0, leaderMetric)
	lease := s.lease(t)
	expires := lease.RenewTime.Add(time.Duration(*lease.LeaseDurationSeconds) * time.Second)
	harness.Consistently(t, max(time.Until(expires), 0)+time.Second, "no work once the Lease can expire", func() error {
		return harness.Equal(s.lastWork(t).Before(expires), true)
	})
	t.Logf("the last write came %v before the Lease could expire", expires.Sub(s.lastWork(t)))
	expectAlive(t, d)

	left := s.backlog(t)
	require.NotZero(t, left, "the leader was to have work that it must not do")
	leasesBroken.Store(false)
	d.WaitForMetric(t, 1, leaderMetric)
	harness.Eventually(t, "the work to go on", func() error { return harness.AtLeast(left-s.backlog(t), 1) })
}

// Depends on the version: watches resume against a server that has restarted.
func TestAnOutageIsNoReasonToExit(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	s.APIServer.Kill(t)
	d := s.start(t, election("5s", "2s", "200ms", controllers(tokenCleaner))...)
	waitUntilUnready(t, d, tokenCleaner, "not synced", "connection refused")
	expectAlive(t, d)
	s.APIServer.Start(t)
	s.expectCleaning(t)
	d.WaitUntilReady(t)

	s.APIServer.Kill(t)
	d.WaitForMetric(t, 0, leaderMetric)
	waitUntilUnready(t, d, tokenCleaner, "keeps failing")
	expectAlive(t, d)
	s.APIServer.Start(t)
	s.expectCleaning(t)
	d.WaitUntilReady(t)
}

func TestABacklogDelaysNoRenewal(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.createBacklog(t, 60)
	// A renewal that shared this limit would wait a second for each of 16 workers.
	d := s.startCleaner(t, "--kube-api-qps=1", "--kube-api-burst=1", "--leader-elect-retry-period=50ms")
	d.WaitForMetricAtLeast(t, 1, deletionsMetric)

	renewals := func() int {
		return len(s.requests(t, harness.Query{Verb: "update", Resource: "leases", Code: http.StatusOK}))
	}
	before := renewals()
	harness.Eventually(t, "many renewals", func() error { return harness.AtLeast(renewals()-before, 30) })
	assert.Greater(t, s.backlog(t), 16, "the renewals were to overtake the backlog")
	assert.Len(t, d.LogLines(t, `"Leading"`), 1)
}

func TestStandbyWithOtherControllersWarns(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.startCleaner(t).WaitForMetric(t, 1, leaderMetric)
	s.waitForWarning(t, s.start(t, controllers(rootCAPublisher)), s.namespace, "ControllersDiffer", tokenCleaner)
}
