package node

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This file has the steps up to the switch of the API servers' certificates. Until then, all must come to trust both CAs.

func (r *rotation) publishBoth() {
	r.cp1.prepareByHand()
	r.copyScriptTo(r.cp2, r.w3, r.w4)
	r.w4.stop()
	r.cp1.run("kubectl cordon w4")

	r.takeOver(r.controlPlanes()...)
	r.cp1.run(byHand + "publish old new")

	// A namespace that is newer than the change gets the old CA all the same, as from a backup, and for good.
	r.cp1.run("kubectl create namespace frozen")
	r.cp1.await(`kubectl -n frozen patch configmap kube-root-ca.crt \
		-p "$(jq -n --rawfile ca ~/ca-rotation/old.crt '{immutable: true, data: {"ca.crt": $ca}}')"`)
	r.cp1.run("kubectl -n frozen apply -f test/node/testdata/immutable.yaml")
}

// copyScriptTo copies byHand's directory from cp1. Workers get no key.
func (r *rotation) copyScriptTo(nodes ...*node) {
	r.t.Helper()
	for _, n := range nodes {
		n.run("cp -r ~/../cp1/ca-rotation ~")
		if strings.HasPrefix(n.name, "w") {
			n.run("rm ~/ca-rotation/*.key")
		}
	}
}

func (r *rotation) controlPlanesTrustBoth() {
	assert.Equal(r.t, []string{"cp1", "cp2", "w3", "w4"}, r.ask("switch").check("nodes").locations())
	r.runOnEach(r.controlPlanes(), byHand+"trust old new")
	assert.Equal(r.t, []string{"w3", "w4"}, r.ask("switch").check("nodes").locations())
}

func (r *rotation) downNodeIsCalledDown() {
	r.cp1.await("kubectl wait node/w4 --for=condition=Ready=Unknown --timeout=0")
	v := r.ask("switch")
	assert.Contains(r.t, v.check("nodes").at("w4").Problem, "down", v)
	pod := v.check("pods").at("default/daemonset/" + onW4)
	assert.Contains(r.t, pod.Problem, "down", v)
	assert.NotContains(r.t, pod.Fix, "rollout restart", v)
	r.w4.start()
}

func (r *rotation) newNodeDoesNotPassByAge() {
	// A node that joins by a file from before the change trusts only the old CA.
	token := strings.TrimSpace(r.cp1.run("kubeadm token create"))
	r.w5.start()
	r.w5.run("kubeadm join --ignore-preflight-errors=all --discovery-file ~/../cp1/discovery.conf --tls-bootstrap-token " + token)
	r.copyScriptTo(r.w5)
	r.approveServingCertificates(r.w5)
	r.cp1.await("kubectl wait node/w4 node/w5 --for=condition=Ready --timeout=0")

	named := func(flags string) []string { return r.ask("switch" + flags).check("nodes").locations() }
	annotate := func(ca string) {
		r.cp1.run(`kubectl annotate --overwrite node w5 \
			credkeeper.dev/trusts-ca=$(openssl x509 -in ~/ca-rotation/` + ca + `.crt -outform der | openssl sha256 -r | cut -c-64)`)
	}
	assert.Contains(r.t, named(""), "w5", "with no evidence")
	assert.Equal(r.t, []string{"w3", "w4"}, named(" --provider-managed-nodes"), "on the operator's word for new nodes")
	annotate("new")
	assert.NotContains(r.t, named(""), "w5", "on the operator's word for this node")
	annotate("old")
	assert.Contains(r.t, named(""), "w5", "annotated with the old CA")

	r.cp1.run("kubectl annotate node w5 credkeeper.dev/trusts-ca-")
	r.w5.run(publishReport)
	assert.Contains(r.t, named(" --provider-managed-nodes"), "w5", "a report counts for more than the operator's word")
}

func (r *rotation) deleteImmutableConfigMap() {
	r.w3.awaitCalls(rolled, notRolled)
	r.cp1.await("kubectl -n frozen get events | grep 'immutable: delete it'")
	r.cp1.run("kubectl -n frozen delete configmap kube-root-ca.crt")
	r.cp1.run("credkeeper wait-root-ca --root-ca-file ~/ca-rotation/bundle.pem")
	r.cp1.run("kubectl -n frozen rollout restart deployment/" + rolled)
	r.cp1.await("kubectl -n frozen rollout status deployment/" + rolled + " --timeout=1s")

	// The new pod has got the deleted ConfigMap from its kubelet.
	r.cp1.await("kubectl -n frozen exec deployment/" + rolled + " -- cat /var/run/secrets/kubernetes.io/serviceaccount/ca.crt |" +
		"cmp - ~/ca-rotation/old.crt")
}

func (r *rotation) switchIsBlocked() {
	v := r.ask("switch")
	r.t.Log(v)
	assert.False(r.t, v.Safe)
	assert.Equal(r.t, []string{"w3", "w4", "w5"}, v.check("nodes").locations())
	assert.Equal(r.t, "unknown", v.check("settle").Status)
	assert.Equal(r.t, []string{"frozen"}, v.check("settle").locations())
	assert.Subset(r.t, v.check("pods").locations(), []string{
		"default/deployment/" + legacyToken, "default/deployment/" + initCopy, "frozen/deployment/" + notRolled,
	})
	assert.NotContains(r.t, v.check("pods").locations(), "default/deployment/"+rereads)
	assert.Equal(r.t, []string{"cp1/" + virtualIP}, v.check("static-pods").locations())
	assert.Equal(r.t, []string{r.cp1.home() + "/laptop.conf"}, v.check("kubeconfig-files").locations())
	assert.Equal(r.t, []string{"default/deployer", "default/tool"}, v.check("stored-kubeconfigs").locations(),
		"neither another cluster's kubeconfig nor kube-proxy's is an offender")
	r.assertCABundlesAreNamed(v)
}

func (r *rotation) assertCABundlesAreNamed(v verdict) {
	r.t.Helper()
	names := v.check("ca-bundles").names()
	assert.Len(r.t, names, 3)
	for _, name := range []string{"validator", "widgets.example.com", "v1.metrics.example.com"} {
		assert.Contains(r.t, strings.Join(names, "\n"), name)
	}
}

// callWebhook has an API server call the webhook, which is cp2's API server.
const callWebhook = `kubectl create --dry-run=server -f - <<< '{apiVersion: v1, kind: ConfigMap, metadata: {name: probe, labels: {validate: "true"}}}'`

// callsToCP2 returns commands that call cp2 with the two stored kubeconfigs. Any caller may ask for the version.
func (r *rotation) callsToCP2() []string {
	call := fmt.Sprintf(" > ~/stored.conf && kubectl --kubeconfig ~/stored.conf --server https://%s:6443 get --raw /version", r.cp2.address())
	return []string{
		"kubectl get secret deployer -o jsonpath={.data.config} | base64 -d" + call,
		"kubectl get configmap tool -o jsonpath={.data.config}" + call + " --token $(kubectl create token default)",
	}
}

// earlySwitchBreaksWhatWasNamed shows that the gate is right, by switching cp2 for a moment against its advice.
func (r *rotation) earlySwitchBreaksWhatWasNamed() {
	r.cp2.run(byHand + "serve_from new")

	r.w3.awaitLockout(legacyToken, initCopy, rolled, notRolled)
	r.cp1.awaitLockout(virtualIP)
	r.w5.awaitFailure("kubectl --kubeconfig /etc/kubernetes/kubelet.conf --server https://"+r.cp2.address()+":6443 get --raw /version", unknownAuthority)
	r.cp1.awaitFailure(callWebhook, unknownAuthority)
	for _, call := range r.callsToCP2() {
		r.cp1.awaitFailure(call, unknownAuthority)
	}
	assert.False(r.t, r.w3.lockedOut(rereads))

	r.cp2.run(byHand + "serve_from old")
	r.w3.awaitCalls(legacyToken, initCopy, rolled, notRolled)
}

func (r *rotation) mendForSwitch() {
	// This restarts w3's kubelet, which forgets the immutable ConfigMap. The pod that was rolled too early remains.
	r.runOnEach(r.workers(), byHand+"trust old new")
	v := r.ask("switch")
	assert.Equal(r.t, "ok", v.check("nodes").Status, v)
	assert.NotEqual(r.t, "unknown", v.check("settle").Status, v)
	require.Contains(r.t, v.check("pods").locations(), "frozen/deployment/"+rolled, v)

	r.copyAdminConf()
	r.storeToolKubeconfig()
	r.setCABundles("~/ca-rotation/bundle.pem")
	r.restartVirtualIP()
	r.restartWorkloads("switch")
	r.awaitSafe("switch")
}

// bothCAsAsNewAreRefused passes a saved kube-root-ca.crt as the new CA, while the API servers are still on the old CA.
func (r *rotation) bothCAsAsNewAreRefused() {
	for _, step := range []string{"switch", "drop", "finish"} {
		v := r.cp1.verdictOf("credkeeper check-rotation --new-ca ~/ca-rotation/bundle.pem --settle 20s --before " + step)
		assert.False(r.t, v.Safe, step)
		assert.NotEmpty(r.t, v.check("new-ca").Items, step)
	}
}
