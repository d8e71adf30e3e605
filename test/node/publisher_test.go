package node

import (
	"fmt"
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

func TestThePublisherOnANodeWhereStepsAreSkipped(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.prepareByHand()
	n.takeOver(n)

	t.Log("A hold survives the replacement of both pods, whose own CA is the held bundle.")
	n.run(`kubectl -n credkeeper create configmap cluster-ca --from-file=ca.crt=$HOME/ca-rotation/new.crt --dry-run=client -o yaml | kubectl apply -f -`)
	n.await("kubectl -n kube-system get events --field-selector reason=RootCAHeld -o name | grep -q .")
	n.run("kubectl -n credkeeper delete pods --all")
	n.await("kubectl -n credkeeper logs --tail=-1 --selector app.kubernetes.io/name=credkeeper | grep RootCAHeld")
	n.run("kubectl create namespace during-the-hold")
	n.await("kubectl -n during-the-hold get configmap kube-root-ca.crt -o jsonpath='{.data.ca\\.crt}' | cmp - ~/ca-rotation/old.crt")
	n.run(byHand + "publish old")

	t.Log("The operator forgets cluster-info, restarts no pod, and does not wait.")
	n.run("helm upgrade credkeeper deploy/chart --namespace credkeeper --reuse-values --wait --set rootCA.clusterInfo=false")
	n.run(byHand + "trust old new")
	// An annotation makes the kubelet sync the pod now, so that its next sync is a minute away.
	n.run("kubectl annotate pods --selector app=" + rereads + " synced=now")
	n.run(byHand + "publish old new")
	early := n.verdictOf(byHand + "check switch")
	assert.Equal(t, "blocked", early.check("settle").Status, early)
	assert.Contains(t, early.check("settle").names(), "default")
	assert.Equal(t, "blocked", early.check("pods").Status, early)
	assert.Equal(t, []string{"default/deployment/" + readsOnce, "kube-system/daemonset/kube-proxy"}, early.check("pods").names())
	assert.Equal(t, "blocked", early.check("cluster-info").Status, early)
	assert.Equal(t, []string{"kube-public/cluster-info"}, early.check("cluster-info").names())
	assert.Equal(t, "ok", early.check("namespaces").Status, early)

	n.run(byHand + "serve_from new")
	n.awaitLockout(rereads) // That is settle: it rereads a file that has not changed yet.
	n.awaitCalls(rereads)
	n.awaitLockout(readsOnce)
	assert.False(t, strings.HasSuffix(n.calls(readsOnce), "ok\n"), "waiting does not help a pod that reads its CA once")
	output, err := n.discover(15 * time.Second)
	require.Error(t, err)
	assert.Regexp(t, "unknown authority|none of the public keys", output)
	n.run(byHand + "serve_from old")
	n.awaitCalls(readsOnce)

	t.Log("With KCM's signer off, a new token can join only through ours.")
	n.run(byHand + "kcm_flags 'controllers=*,-root-ca-cert-publisher'")
	output, err = n.discover(15 * time.Second)
	require.Error(t, err)
	assert.Contains(t, output, "could not find a JWS signature")
	assert.Regexp(t, `no signature: +1\n`, n.run("credkeeper status"))
	n.run("helm upgrade credkeeper deploy/chart --namespace credkeeper --reuse-values --wait --set 'controllers={*,bootstrapsigner}'")
	n.must(n.discover(2 * time.Minute))
}
