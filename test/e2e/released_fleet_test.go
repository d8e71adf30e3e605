package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestWhatAReleaseJoinedAndIssuedIsTakenOver(t *testing.T) {
	t.Parallel()
	const releaseWithoutFleets = "d629ba8"
	commits := slices.DeleteFunc(harness.ReleaseCommits(t), func(c string) bool { return c == releaseWithoutFleets })
	require.NotEmpty(t, commits)
	withEachRelease(t, commits, takeOverAFleet)
}

func takeOverAFleet(t *testing.T, release harness.Release) {
	home, target := asHome(t), inOwnCluster(t)
	apps, joined := target.Namespace(t), home.joinedSecret()
	// No test waits for this Lease to expire, so this build must see that the release has given it up.
	flags := []string{
		controllers("*", kubeconfigIssuer), "--kubeconfig-issuer-namespaces=" + home.namespace,
		"--leader-elect-lease-duration=1h",
	}

	// The release joins the cluster and issues kubeconfigs, as users of its own in both clusters.
	oldHome := home.peer(t)
	join := harness.StartProcess(t, release.Binary, []string{
		"join", "edge", "--namespace=" + home.namespace, "--issue-from=" + apps, "--token-ttl=48h",
		"--kubeconfig=" + harness.Kubeconfig(t, oldHome.config),
		"--target-kubeconfig=" + harness.Kubeconfig(t, target.peer(t).config),
	}, nil)
	require.Zero(t, join.Wait(t))
	consumers := newConsumers(t, home, target, home.namespace+"/edge", apps)
	requests := append(consumers.requests(), joined)
	tokens := func() map[string]string {
		byRequest := map[string]string{}
		for _, request := range requests {
			byRequest[request.Name] = home.WaitForKubeconfig(t, request, target.CA.PEM).BearerToken
		}
		return byRequest
	}
	old := harness.StartDaemonFrom(t, release.Binary, oldHome.args(t, flags)...)
	old.WaitForMetric(t, float64(len(requests)), issuerSecrets, "state=fresh")
	issued := tokens()
	require.Contains(t, target.credentialWritesSince(t, time.Time{}), "create serviceaccounts")

	// This build takes over, looks at every request and anchor, and writes nothing.
	handover := time.Now()
	successor := home.peer(t)
	d := successor.start(t, flags...)
	d.WaitUntilReady(t)
	d.WaitForMetric(t, 0, leaderMetric)
	require.Zero(t, old.Stop(t))
	d.WaitUntilServing(t, joined)
	d.WaitForMetric(t, float64(len(requests)), issuerSecrets, "state=fresh")
	for _, queue := range []string{kubeconfigIssuer, kubeconfigIssuer + "/revocation"} {
		d.WaitForMetricAtLeast(t, float64(len(requests)), syncsMetric, "controller="+queue, "result=success")
	}
	consumers.callAll()
	assert.True(t, maps.Equal(issued, tokens()), "a token has changed")
	assert.Empty(t, successor.writesBesideTheLease(t))
	assert.Empty(t, target.credentialWritesSince(t, handover))

	// Its join, with no flags, finds everything as the release was told to make it.
	assert.Contains(t, home.join(t, 0, target), "unchanged")
	assert.Empty(t, home.requests(t, harness.Query{WritesOnly: true}))
	assert.Empty(t, target.requests(t, harness.Query{WritesOnly: true}))

	// It renews both formats, and the fleet's own credential, under the release's anchors.
	renewed := []*corev1.Secret{consumers.plain, consumers.argo, joined}
	for _, request := range renewed {
		home.Annotate(t, request, "credkeeper.dev/token-renew-at", longAgo)
		harness.Eventually(t, "the renewal of "+request.Name, func() error {
			return harness.Equal(tokens()[request.Name] != issued[request.Name], true)
		})
	}
	consumers.callAll()
	harness.Eventually(t, "a token request for each renewal, and no other write", func() error {
		writes := strings.Join(target.credentialWritesSince(t, handover), "\n") + "\n"
		return harness.Equal(writes, strings.Repeat("create serviceaccounts\n", len(renewed)))
	})
	latest := tokens()

	// It revokes the release's token when the request goes, and no other token.
	home.DeleteSecret(t, consumers.flux)
	target.WaitForRevocation(t, issued[consumers.flux.Name])
	for _, request := range renewed {
		assert.NotEmpty(t, target.WhoIs(t, issued[request.Name]), request.Name)
	}

	// Its leave removes all that the release made. The daemon is stopped, so that leave gets no help.
	require.Zero(t, d.Stop(t))
	require.Contains(t, target.madeByCredkeeper(t), "serviceaccount/credkeeper")
	home.membership(t, 0, "leave", target)
	assert.False(t, home.SecretExists(t, joined))
	assert.Empty(t, target.madeByCredkeeper(t))
	namespace, err := target.Client.CoreV1().Namespaces().Get(t.Context(), "credkeeper-edge", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, corev1.NamespaceTerminating, namespace.Status.Phase)
	for _, request := range renewed {
		target.WaitForRevocation(t, issued[request.Name])
		target.WaitForRevocation(t, latest[request.Name])
	}
}

// credentialWritesSince returns the joined account's writes to anchors, and its token requests.
// The audit log shows a token request as "create serviceaccounts".
func (s *site) credentialWritesSince(t *testing.T, since time.Time) (writes []string) {
	t.Helper()
	for _, request := range s.Requests(t, harness.Query{User: joinedUser, WritesOnly: true}) {
		resource := request.Object.Resource
		if request.Received.After(since) && (resource == "secrets" || resource == "serviceaccounts") {
			writes = append(writes, request.Verb+" "+resource)
		}
	}
	return writes
}
