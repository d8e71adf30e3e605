package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

func fingerprint(bundle []byte) string { return fmt.Sprintf("%x", sha256.Sum256(bundle)) }

// command starts a subcommand with the given credentials.
func (s *site) command(t *testing.T, config *rest.Config, args ...string) *harness.Process {
	t.Helper()
	return harness.StartProcess(t, harness.Binary(t), append(args, "--kubeconfig="+harness.Kubeconfig(t, config)), nil)
}

// output returns what a subcommand printed before it exited with code.
func (s *site) output(t *testing.T, code int, config *rest.Config, args ...string) string {
	t.Helper()
	p := s.command(t, config, args...)
	require.Equal(t, code, p.Wait(t))
	return p.Log(t)
}

type statusReport struct {
	Leader struct{ Lease, Holder string }
	RootCA struct {
		Bundles []struct {
			Fingerprint  string
			Namespaces   int
			Reference    bool
			Certificates []struct {
				Subject string
				Expires time.Time
			}
		}
		Behind []struct{ Namespace, Reason string }
	}
	BootstrapTokens     map[string]int
	LegacyTokenTracking struct{ Since string }
}

// Depends on the version: the reports page through lists with the least permissions.
func TestReportsNeedOnlyToRead(t *testing.T) {
	t.Parallel()
	const user = "reader"
	s := inOwnCluster(t)
	next := harness.NewCA(t, "next")
	bundle := harness.Bundle(s.CA, next)
	flag := rootCAFlag(t, bundle)
	for _, namespace := range []string{kubeSystem, metav1.NamespacePublic, "kube-node-lease"} {
		s.PutConfigMap(t, rootCA(namespace, bundle))
	}
	s.PutConfigMap(t, rootCA(s.Namespace(t), harness.Bundle(next, s.CA)))
	stale := s.PutConfigMap(t, rootCA(s.Namespace(t), s.CA.PEM)).Namespace
	require.NoError(t, s.Client.CoreV1().Namespaces().Delete(t.Context(), s.Namespace(t), metav1.DeleteOptions{}))
	for _, expiration := range []string{harness.In(time.Hour), harness.In(time.Hour), longAgo, "", "soon"} {
		s.createToken(t, expiration)
	}
	s.PutConfigMap(t, configMap(kubeSystem, harness.TrackingConfigMap, map[string]string{"since": "2024-02-03"}))
	s.start(t, "--controllers="+legacyTracking).WaitForMetric(t, 1, leaderMetric)

	reader, byName := s.User(t, user), harness.Rule("configmaps", "get", "list")
	byName.ResourceNames = []string{harness.RootCAConfigMap, harness.TrackingConfigMap}
	assert.Contains(t, s.output(t, 1, reader, "wait-root-ca", flag, "--timeout=0"), "forbidden")
	s.Grant(t, user, "", byName, harness.Rule("namespaces", "list"))
	assert.Regexp(t, `(?s)CN=next.*secrets is forbidden`, s.output(t, 1, reader, "status"))
	s.Grant(t, user, kubeSystem, harness.Rule("secrets", "list"), harness.Rule("leases.coordination.k8s.io", "get"))
	behind := "default (missing), " + stale + " (different)"

	t.Run("status as a table", func(t *testing.T) {
		table := s.output(t, 0, reader, "status")
		for _, want := range []string{s.leaseHolder(t), "2 live, 1 expired, 1 never expiring, 1 malformed", "2024-02-03", behind} {
			assert.Contains(t, table, want)
		}
		assert.Regexp(t, fingerprint(bundle)[:12]+` \(reference\) +3 +[-0-9]{10} +CN=kubernetes`, table)
	})
	t.Run("status as JSON", func(t *testing.T) {
		var got statusReport
		require.NoError(t, json.Unmarshal([]byte(s.output(t, 0, reader, "status", "-o", "json")), &got))
		assert.Equal(t, "{kube-system/credkeeper "+s.leaseHolder(t)+"}", fmt.Sprint(got.Leader))
		assert.Equal(t, map[string]int{"live": 2, "expired": 1, "neverExpiring": 1, "malformed": 1}, got.BootstrapTokens)
		assert.Equal(t, "2024-02-03", got.LegacyTokenTracking.Since)
		assert.Equal(t, "[{default missing} {"+stale+" different}]", fmt.Sprint(got.RootCA.Behind))
		require.Len(t, got.RootCA.Bundles, 3)
		first := got.RootCA.Bundles[0]
		assert.Equal(t, fingerprint(bundle), first.Fingerprint)
		assert.Equal(t, 3, first.Namespaces)
		assert.True(t, first.Reference)
		require.Len(t, first.Certificates, 2)
		assert.Equal(t, "CN=next", first.Certificates[1].Subject)
		assert.WithinDuration(t, time.Now().AddDate(1, 0, 0), first.Certificates[1].Expires, 2*time.Hour)
	})
	t.Run("wait-root-ca", func(t *testing.T) {
		assert.Contains(t, s.output(t, 1, reader, "wait-root-ca", flag, "--timeout=0"), "2 of 6 namespaces are still behind: "+behind)
		assert.Contains(t, s.output(t, 1, reader, "wait-root-ca", flag, "--timeout=3s"), behind)
		assert.Contains(t, s.output(t, 1, reader, "wait-root-ca", rootCAFlag(t, next.PEM), "--timeout=0"), "6 of 6 namespaces are still behind")

		waiting := s.command(t, reader, "wait-root-ca", flag)
		waiting.WaitForLog(t, "4 of 6 namespaces\n")
		s.PutConfigMap(t, rootCA(metav1.NamespaceDefault, bundle))
		s.PutConfigMap(t, rootCA(stale, bundle))
		require.Zero(t, waiting.Wait(t))
		assert.Regexp(t, `(?s)6 of 6 namespaces\n.*running pods.*kubelets.*cluster-info.*token Secrets.*check-rotation`, waiting.Log(t))
		assert.NotContains(t, waiting.Log(t), "\r")
	})

	requests := s.Requests(t, harness.Query{User: user})
	assert.False(t, slices.ContainsFunc(requests, harness.Request.IsWrite))
	for _, list := range s.Requests(t, harness.Query{User: user, Verb: "list"}) {
		assert.Contains(t, list.URI, "limit=")
	}
}

func TestStatusCountsRequestedTokensAndGoesByTheServersClock(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	for name, times := range map[string][2]time.Duration{"fresh": {time.Hour, 2 * time.Hour}, "overdue": {-time.Hour, time.Hour}, "expired": {-2 * time.Hour, -time.Hour}} {
		secret := harness.RequestSecret(s.namespace, name, "reader", "token")
		secret.Annotations["credkeeper.dev/token-renew-at"], secret.Annotations["credkeeper.dev/token-expires-at"] = harness.In(times[0]), harness.In(times[1])
		s.PutSecret(t, secret)
	}
	s.PutSecret(t, harness.RequestSecret(s.namespace, "unfilled", "reader", "token"))
	_, err := s.Client.CoordinationV1().Leases(s.namespace).Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "credkeeper"},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("an-hour-behind"), LeaseDurationSeconds: new(int32(300)), RenewTime: &metav1.MicroTime{Time: time.Now().Add(-time.Hour)},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	table := s.output(t, 0, s.config, "status", "--target-namespace="+s.namespace)
	assert.Contains(t, table, "1 fresh, 1 overdue, 1 expired, 1 unfilled")
	assert.Contains(t, table, "an-hour-behind")
}
