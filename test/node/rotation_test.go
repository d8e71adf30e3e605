package node

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// servedBy succeeds if a CA of the runbook's alone verifies the API server.
func servedBy(ca string) string {
	return "openssl s_client -connect 192.0.2.1:6443 -verify_return_error -CAfile ~/ca-rotation/" + ca + ".crt < /dev/null"
}

func TestTheRunbookRotatesTheCAWithNoFailedCall(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	kubeletStart := len(n.log("kubelet.log"))
	n.paste("Prepare", "Take over", "Trust both CAs", "Switch the API servers", "Replace pki/ca and the client certificates", "Drop the old CA", "Clean up")

	n.awaitCalls(rereads, readsOnce)
	for _, caller := range []string{rereads, readsOnce} {
		calls := n.calls(caller)
		assert.Empty(t, regexp.MustCompile("failed.*").FindAllString(calls, 5), caller)
		t.Logf("%s made %d calls", caller, strings.Count(calls, "\n"))
	}
	assert.Empty(t, regexp.MustCompile(".*(x509:|Unauthorized|provide credentials).*").FindAllString(n.log("kubelet.log")[kubeletStart:], 5), "the kubelet")
	assert.Equal(t, "1", n.run("kubectl get deployment "+rereads+" -o jsonpath={.metadata.generation}"), "an annotated pod needs no restart")
	assert.Empty(t, n.run("kubectl get events -A --field-selector source=credkeeper -o name"))

	n.run("kubeadm certs renew all")
	n.restartAPIServer()
	n.run(servedBy("new"))
	n.must(n.discover(time.Minute))

	t.Log("With KCM's signer off, a new token can join only through ours.")
	n.run("~/ca-rotation/step kcm_flags 'controllers=*,-root-ca-cert-publisher'")
	output, err := n.discover(15 * time.Second)
	require.Error(t, err)
	assert.Contains(t, output, "could not find a JWS signature")
	assert.Regexp(t, `no signature: +1\n`, n.run("credkeeper status"))
	n.run("helm upgrade credkeeper deploy/chart --namespace credkeeper --reuse-values --wait --set 'controllers={*,bootstrapsigner}'")
	n.must(n.discover(2 * time.Minute))
}

// blocked returns the offenders that check-rotation finds before the switch, by check.
func (n *node) blocked() map[string][]string {
	n.t.Helper()
	output, err := n.try("~/ca-rotation/step check switch -o json 2> /dev/null")
	require.Error(n.t, err, output)
	var report struct {
		Checks []struct {
			Name, Status string
			Items        []struct{ Name string }
		}
	}
	require.NoError(n.t, json.Unmarshal([]byte(output), &report), output)
	offenders := map[string][]string{}
	for _, check := range report.Checks {
		for _, item := range check.Items {
			require.Equal(n.t, "blocked", check.Status, output)
			offenders[check.Name] = append(offenders[check.Name], item.Name)
		}
	}
	return offenders
}

func (n *node) awaitLockout(caller string) {
	n.t.Helper()
	harness.Eventually(n.t, caller+" to be locked out", func() error {
		return harness.Equal(strings.Contains(n.calls(caller), "certificate signed by unknown authority"), true)
	})
}

func TestSkippedStepsBreakThingsAndEveryWayBackWorks(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.paste("Prepare", "Take over")

	t.Log("A hold survives the replacement of both pods, whose own CA is the held bundle.")
	n.run(`kubectl -n credkeeper create configmap cluster-ca --from-file=ca.crt=$HOME/ca-rotation/new.crt --dry-run=client -o yaml | kubectl apply -f -`)
	n.await("kubectl -n kube-system get events --field-selector reason=RootCAHeld -o name | grep -q .")
	n.run("kubectl -n credkeeper delete pods --all")
	n.await("kubectl -n credkeeper logs --tail=-1 --selector app.kubernetes.io/name=credkeeper | grep RootCAHeld")
	n.run("kubectl create namespace during-the-hold")
	n.await("kubectl -n during-the-hold get configmap kube-root-ca.crt -o jsonpath='{.data.ca\\.crt}' | cmp - ~/ca-rotation/old.crt")
	n.run("~/ca-rotation/step publish old")

	t.Log("The operator forgets cluster-info, restarts no pod, and does not wait.")
	n.run("helm upgrade credkeeper deploy/chart --namespace credkeeper --reuse-values --wait --set rootCA.clusterInfo=false")
	n.run("~/ca-rotation/step trust old new")
	// An annotation makes the kubelet sync the pod now, so that its next sync is a minute away.
	n.run("kubectl annotate pods --selector app=" + rereads + " synced=now")
	n.run("~/ca-rotation/step publish old new")
	offenders := n.blocked()
	assert.Contains(t, offenders["settle"], "default")
	assert.Equal(t, []string{"default/deployment/" + readsOnce}, offenders["pods"])
	assert.Equal(t, []string{"kube-public/cluster-info"}, offenders["cluster-info"])
	assert.Empty(t, offenders["namespaces"])

	n.run("~/ca-rotation/step serve_from new")
	n.awaitLockout(rereads) // That is settle: it rereads a file that has not changed yet.
	n.awaitCalls(rereads)
	n.awaitLockout(readsOnce)
	assert.False(t, strings.HasSuffix(n.calls(readsOnce), "ok\n"), "waiting does not help a pod that reads its CA once")
	output, err := n.discover(15 * time.Second)
	require.Error(t, err)
	assert.Regexp(t, "unknown authority|none of the public keys", output)
	n.paste("From the switch")
	n.awaitCalls(readsOnce)

	t.Log("Forward as far as the drop, and then all the way back.")
	n.run("helm upgrade credkeeper deploy/chart --namespace credkeeper --reuse-values --wait --set rootCA.clusterInfo=true")
	n.run("~/ca-rotation/step restart_workloads switch && ~/ca-rotation/step check switch --timeout 5m")
	n.paste("Switch the API servers")
	output, err = n.try("~/ca-rotation/step trust new")
	require.Error(t, err)
	assert.Contains(t, output, "is from another CA")
	n.paste("Replace pki/ca and the client certificates", "Drop the old CA")
	n.paste("From the drop", "From the client certificates", "From the switch", "From trusting both", "From the takeover")
	n.restartAPIServer()
	n.run(servedBy("old") + " && cmp /etc/kubernetes/pki/ca.crt ~/ca-rotation/old.crt")
	n.must(n.discover(time.Minute))
}
