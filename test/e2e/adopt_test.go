package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

// startIssuer starts a fleet's daemon with the default controllers and the issuer.
func (s *site) startIssuer(t *testing.T) *harness.Daemon {
	t.Helper()
	return s.start(t, controllers("*", kubeconfigIssuer), "--kubeconfig-issuer-namespaces="+s.namespace)
}

func (s *site) fleetStatus(t *testing.T, code int, args ...string) string {
	t.Helper()
	args = append([]string{"status", "--kubeconfig-issuer-namespaces=" + s.namespace}, args...)
	return s.output(t, code, s.config, append(args, s.flags...)...)
}

// restoreInto copies Secrets to the same namespace of another cluster, as a backup tool does.
func (s *site) restoreInto(t *testing.T, other *site, secrets ...*corev1.Secret) *site {
	t.Helper()
	restored := newSite(t, other.Cluster, s.namespace)
	restored.flags = s.flags
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}
	_, err := other.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	require.NoError(t, err)
	for _, secret := range secrets {
		backup := s.CurrentSecret(t, secret)
		backup.UID, backup.ResourceVersion, backup.ManagedFields = "", "", nil
		restored.PutSecret(t, backup)
	}
	return restored
}

func TestARestoredHomeAdoptsItsTarget(t *testing.T) {
	t.Parallel()
	lost, target := asHome(t), inOwnCluster(t)
	apps, joined := target.Namespace(t), lost.joinedSecret()
	lost.join(t, 0, target, "--issue-from="+apps)
	former := lost.startIssuer(t)
	c := newConsumers(t, lost, target, lost.namespace+"/edge", apps)
	former.WaitForMetricAtLeast(t, 4, issuerRenewals, "result=success")
	require.Zero(t, former.Stop(t))
	formerTokens := append(c.await(target.CA.PEM), lost.WaitForKubeconfig(t, joined, target.CA.PEM).BearerToken)

	home := lost.restoreInto(t, inOwnCluster(t), append(c.requests(), joined)...)
	c.home = home
	assert.Contains(t, home.join(t, 1, target), "--adopt")
	assert.Contains(t, home.membership(t, 1, "leave", target), "--adopt")
	adopted := home.join(t, 0, target, "--adopt=true")
	assert.Contains(t, adopted, "Keeping --issue-from")
	assert.Equal(t, len(formerTokens), strings.Count(adopted, "deleted   anchor"))
	assert.Equal(t, joinedUser, target.WhoIs(t, home.WaitForKubeconfig(t, joined, target.CA.PEM).BearerToken))
	assert.Regexp(t, `(?s)1 fresh, 3 revoked.*/argo .*revoked: its anchor is gone`, home.fleetStatus(t, 0))

	home.startIssuer(t).WaitForMetricAtLeast(t, 4, issuerRenewals, "result=success")
	for _, token := range formerTokens {
		target.WaitForRevocation(t, token)
	}
	c.callAll()
	assert.Contains(t, home.fleetStatus(t, 0), "4 fresh\n")
	assert.Contains(t, home.fleetStatus(t, 0, "--fleet-target="+home.namespace+"/edge", "--output=json"),
		`"state": "fresh"`)
	assert.NotRegexp(t, `created|updated|deleted|issued`, home.join(t, 0, target))

	assert.Equal(t, len(c.requests()), strings.Count(home.membership(t, 0, "leave", target), "left      request"))
	assert.Empty(t, target.madeByCredkeeper(t))
}

func TestAdoptFailsWhileTheFormerHomesDaemonRuns(t *testing.T) {
	t.Parallel()
	lost, target := asHome(t), inOwnCluster(t)
	joined := lost.joinedSecret()
	lost.join(t, 0, target)
	former := lost.startIssuer(t)
	former.WaitForMetricAtLeast(t, 1, issuerRenewals, "result=success")

	home := lost.restoreInto(t, inOwnCluster(t), joined)
	// The API server remembers a token for 10 s from its first use, so this one outlasts its anchor.
	lost.Annotate(t, joined, "credkeeper.dev/token-renew-at", longAgo)
	former.WaitForMetricAtLeast(t, 2, issuerRenewals, "result=success")
	assert.Contains(t, home.join(t, 1, target, "--adopt=true"), "the former home's daemon still runs")

	require.Zero(t, former.Stop(t))
	home.join(t, 0, target, "--adopt=true")
	target.WaitForRevocation(t, lost.WaitForKubeconfig(t, joined, target.CA.PEM).BearerToken)
	assert.Equal(t, joinedUser, target.WhoIs(t, home.WaitForKubeconfig(t, joined, target.CA.PEM).BearerToken))
}

func TestARebuiltTargetIsAdoptedUnderItsOldName(t *testing.T) {
	t.Parallel()
	home, old, rebuilt := asHome(t), inOwnCluster(t), inOwnCluster(t)
	joined := home.joinedSecret()
	home.join(t, 0, old, "--issue-from=default", "--token-ttl=48h")
	d := home.startIssuer(t)
	newConsumers(t, home, old, home.namespace+"/edge", "default").await(old.CA.PEM)
	assert.Contains(t, home.join(t, 1, rebuilt, "--adopt=true"), "works at "+old.URL)

	old.APIServer.Kill(t)
	assert.Regexp(t, `/plain .* unknown: its target did not answer`, home.fleetStatus(t, 1))
	assert.Contains(t, home.join(t, 1, rebuilt), "--adopt")
	assert.Contains(t, home.join(t, 1, rebuilt, "--adopt=true"), "--issue-from='default'")
	adopted := home.join(t, 0, rebuilt, "--adopt=true", "--issue-from=default")
	assert.Contains(t, adopted, `Keeping --token-ttl="48h0m0s"`)
	rebuilt.expectCleaning(t)
	d.WaitUntilServing(t, joined)

	user, _ := rebuilt.ServiceAccount(t, "default", "deployer")
	rebuilt.Consent(t, "default", "deployer", home.namespace+"/*")
	plain := harness.KubeconfigRequest(home.namespace, "plain", "", "")
	assert.Equal(t, user, rebuilt.WhoIs(t, home.WaitForKubeconfig(t, plain, rebuilt.CA.PEM).BearerToken))
}

func TestAJoinAtANewAddressMovesEveryKubeconfigThere(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inOwnCluster(t)
	apps, joined := target.Namespace(t), home.joinedSecret()
	asAdmin, asCaller := harness.Proxy(t, target.config), harness.Proxy(t, target.WithToken(""))
	former := target.behind(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer the-fronts-own" {
			asCaller.ServeHTTP(w, r)
			return
		}
		r.Header.Del("Authorization")
		asAdmin.ServeHTTP(w, r)
	})
	home.join(t, 0, former, "--issue-from="+apps)
	d := home.startIssuer(t)
	c := newConsumers(t, home, target, home.namespace+"/edge", apps)
	awaitAddress := func(address string) {
		for _, request := range append(c.requests(), joined) {
			harness.Eventually(t, "the address in "+request.Name, func() error {
				return harness.Equal(home.WaitForKubeconfig(t, request, target.CA.PEM).Host, address)
			})
		}
		d.WaitForMetric(t, 4, issuerSecrets, "state=fresh")
	}
	awaitAddress(former.config.Host)

	// Both addresses answer, so the issuer at the former address could undo the join.
	home.join(t, 0, target)
	awaitAddress(target.URL)
	c.callAll()
}
