package node

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startNode starts a cluster of one node, with the callers of testdata/callers.yaml.
func startNode(t *testing.T) *node {
	t.Helper()
	n := startCluster(t, clusterConfig{}).node("cp1")
	n.run("kubectl apply -f test/node/testdata/callers.yaml")
	n.awaitCalls(rereads, readsOnce)
	return n
}

// discover runs kubeadm's discovery with a new token, as a node does when it joins.
func (n *node) discover(limit time.Duration) (string, error) {
	return n.try(fmt.Sprintf(`join=$(kubeadm token create --print-join-command)
		timeout %.0f ${join/kubeadm join/kubeadm join phase preflight} --ignore-preflight-errors=all --v=1 2>&1`, limit.Seconds()))
}

// restartAPIServer ends every open connection, which would hide a lockout.
func (n *node) restartAPIServer() {
	n.t.Helper()
	n.run("~/ca-rotation/step restart kube-apiserver")
	n.awaitCalls(rereads, readsOnce)
	for _, lease := range []string{"kube-node-lease/cp1", "kube-system/kube-controller-manager", "kube-system/kube-scheduler", "kube-system/credkeeper"} {
		namespace, name, _ := strings.Cut(lease, "/")
		renewed := "kubectl -n " + namespace + " get lease " + name + " -o jsonpath={.spec.renewTime}"
		n.await(fmt.Sprintf(`now=$(%s) && [[ $now != %q ]]`, renewed, n.run(renewed)))
	}
	// This takes the API server's client certificate to the kubelet.
	n.await("kubectl logs deployment/" + rereads)
}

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
	early := n.verdictOf("~/ca-rotation/step check switch")
	assert.Equal(t, "blocked", early.check("settle").Status, early)
	assert.Contains(t, early.check("settle").names(), "default")
	assert.Equal(t, "blocked", early.check("pods").Status, early)
	assert.Equal(t, []string{"default/deployment/" + readsOnce, "kube-system/daemonset/kube-proxy"}, early.check("pods").names())
	assert.Equal(t, "blocked", early.check("cluster-info").Status, early)
	assert.Equal(t, []string{"kube-public/cluster-info"}, early.check("cluster-info").names())
	assert.Equal(t, "ok", early.check("namespaces").Status, early)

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
	_, err = n.try("~/ca-rotation/step trust new")
	require.ErrorContains(t, err, "is from another CA")
	n.paste("Replace pki/ca and the client certificates", "Drop the old CA")
	n.paste("From the drop", "From the client certificates", "From the switch", "From trusting both", "From the takeover")
	n.restartAPIServer()
	n.run(servedBy("old") + " && cmp /etc/kubernetes/pki/ca.crt ~/ca-rotation/old.crt")
	n.must(n.discover(time.Minute))
}
