package faults

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

// TestRevocationsPileUp checks promise 7 for two namespaces whose requests share one account.
func TestRevocationsPileUp(t *testing.T) {
	t.Parallel()
	const piled = 20
	c := harness.StartCluster(t, harness.ClusterOptions{DisableAudit: true})
	accounts, noisy, quiet := c.Namespace(t), c.Namespace(t), c.Namespace(t)
	c.ServiceAccount(t, accounts, "deployer")
	c.Consent(t, accounts, "deployer", noisy+"/*,"+quiet+"/*")
	ask := func(namespace string, i int) *corev1.Secret {
		return c.PutSecret(t, harness.KubeconfigRequest(namespace, fmt.Sprint("request-", i), accounts+"/deployer", ""))
	}
	other, pile := ask(quiet, 0), []*corev1.Secret{}
	for i := range piled {
		pile = append(pile, ask(noisy, i))
	}

	var hangs atomic.Bool
	var hung atomic.Int64
	home := c.Intercept(t, c.Admin(t), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if hangs.Load() && strings.Contains(r.URL.Path, "/namespaces/"+noisy+"/secrets/") {
			hung.Add(1)
			<-r.Context().Done()
			return
		}
		next.ServeHTTP(w, r)
	})
	d := harness.StartDaemon(t, "--kubeconfig="+harness.Kubeconfig(t, home), "--target-kubeconfig="+harness.Kubeconfig(t, c.Admin(t)),
		"--controllers=kubeconfig-issuer",
		"--kubeconfig-issuer-namespaces="+noisy+","+quiet, "--kubeconfig-issuer-account-namespaces="+accounts)
	d.WaitForMetric(t, piled+1, "credkeeper_kubeconfig_issuer_secrets", "state=fresh")

	// Each of these revocations hangs for the 30 s of a sync, so a revocation that waits for even one is late.
	hangs.Store(true)
	for _, request := range pile {
		c.DeleteSecret(t, request)
	}
	harness.Eventually(t, "revocations to hang", func() error { return harness.AtLeast(int(hung.Load()), 2) })
	c.DeleteSecret(t, other)
	harness.EventuallyWithin(t, 20*time.Second, "promise 7: another namespace's revocation", func() error {
		return harness.AtLeast(len(d.LogLines(t, "Revoked a kubeconfig", quiet+"/")), 1)
	})
}
