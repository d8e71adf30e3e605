package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const joinedUser = "system:serviceaccount:credkeeper-edge:credkeeper"

func (s *site) membership(t *testing.T, code int, command string, target *site, args ...string) string {
	t.Helper()
	return s.output(t, code, s.config, append(args, command, "edge", "--namespace="+s.namespace, "--target-kubeconfig="+harness.Kubeconfig(t, target.config))...)
}

func (s *site) join(t *testing.T, code int, target *site, args ...string) string {
	t.Helper()
	return s.membership(t, code, "join", target, args...)
}

func (s *site) joinedSecret() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "edge"}}
}

// madeByCredkeeper names the roles, bindings, accounts and anchors that join and the issuer have made.
func (s *site) madeByCredkeeper(t *testing.T) []string {
	t.Helper()
	kubectl := harness.StartProcess(t, harness.Program(t, "kubectl"), []string{
		"get", "roles,rolebindings,clusterroles,clusterrolebindings,serviceaccounts,secrets",
		"--all-namespaces", "--output=name", "--kubeconfig=" + harness.Kubeconfig(t, s.config),
	}, nil)
	require.Zero(t, kubectl.Wait(t))
	return slices.DeleteFunc(strings.Fields(kubectl.Log(t)), func(name string) bool {
		return !strings.Contains(name, "credkeeper")
	})
}

// Depends on the version: the roles that join grants must be enough.
func TestJoinCanBeRunAgainAndLeaveUndoesIt(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inOwnCluster(t)
	apps, joined := target.Namespace(t), home.joinedSecret()
	flags := []string{"--issue-from=" + apps, "--controllers=tokencleaner,prometheus-token", "--token-ttl=48h", "--server=" + strings.Replace(target.URL, "127.0.0.1", "localhost", 1)}
	assert.Contains(t, home.join(t, 1, target, "--issue-from=typo"), "no namespace typo")
	planned := home.join(t, 0, target, append(flags, "--dry-run")...)
	assert.Contains(t, planned, "created   Role "+apps+"/credkeeper-edge:kubeconfig-issuer (dry run)")
	assert.Empty(t, append(home.requests(t, harness.Query{WritesOnly: true}), target.requests(t, harness.Query{WritesOnly: true})...))

	printed := home.join(t, 0, target, flags...)
	first := home.WaitForKubeconfig(t, joined, target.CA.PEM)
	assert.Equal(t, joinedUser, target.WhoIs(t, first.BearerToken))
	assert.Empty(t, append(first.CertData, first.KeyData...))
	assert.False(t, harness.Leaks(printed, first.BearerToken))
	assert.Contains(t, home.join(t, 1, newSite(t, shared, kubeSystem)), "may be another cluster")

	// Its token is void as if it had run out. The short command keeps what the first was told.
	anchors := metav1.ListOptions{LabelSelector: "credkeeper.dev/anchor"}
	assert.NotRegexp(t, `created|updated|deleted|issued`, home.join(t, 0, target))
	require.NoError(t, target.Client.CoreV1().Secrets("credkeeper-edge").DeleteCollection(t.Context(), metav1.DeleteOptions{}, anchors))
	target.WaitForRevocation(t, first.BearerToken)
	d := home.start(t, controllers(tokenCleaner, kubeconfigIssuer), "--kubeconfig-issuer-namespaces="+home.namespace)
	home.WaitForEvent(t, joined, "TargetUnreachable")
	assert.Regexp(t, `issued .* \(dry run\)`, home.join(t, 0, target, "--dry-run"))
	assert.NotRegexp(t, `created|updated|deleted`, home.join(t, 0, target))
	d.WaitUntilServing(t, joined)
	target.expectCleaning(t)
	c := newConsumers(t, home, target, home.namespace+"/edge", apps)
	tokens := c.await(target.CA.PEM)
	c.callAll()
	d.WaitForMetricAtLeast(t, 4, issuerRenewals, "result=success")
	own := home.WaitForKubeconfig(t, joined, target.CA.PEM)
	assert.Regexp(t, `^https://localhost:\d+ 127.0.0.1$`, own.Host+" "+own.ServerName)
	assert.NotRegexp(t, `created|updated|deleted|issued`, home.join(t, 0, target))
	tokens = append(tokens, own.BearerToken)

	narrowed := home.join(t, 0, target, "--controllers=legacy-token-tracking", "--issue-from=", "--dry-run")
	assert.Contains(t, narrowed, "deleted   Role kube-system/credkeeper-edge:token-cleaner")
	assert.Equal(t, len(c.requests()), strings.Count(narrowed, "deleted   anchor"))
	home.membership(t, 0, "leave", target)
	for _, token := range tokens {
		target.WaitForRevocation(t, token)
	}
	assert.False(t, home.SecretExists(t, joined))
	assert.Empty(t, target.madeByCredkeeper(t))
	assert.NotContains(t, home.membership(t, 0, "leave", target), "deleted")
}
