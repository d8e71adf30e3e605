package node

import "github.com/stretchr/testify/assert"

// This file has the steps from the drop of the old CA to the end.

func (r *rotation) dropOldCA() {
	r.cp1.run(byHand + "publish new")
	r.runOnEach(r.controlPlanes(), byHand+"trust new && "+byHand+"clean_up")
	r.runOnEach([]*node{r.w3, r.w4}, byHand+"trust new")
}

func (r *rotation) mendForFinish() {
	v := r.ask("finish")
	r.t.Log(v)
	assert.Equal(r.t, []string{"w5"}, v.check("nodes").locations())

	// With no report, w5 passes only on the operator's word that new nodes are right.
	r.cp1.run("kubectl annotate node w5 credkeeper.dev/report-")
	assert.Equal(r.t, []string{"w5"}, r.ask("finish").check("nodes").locations())
	assert.Empty(r.t, r.ask("finish --provider-managed-nodes").check("nodes").Items)

	r.w5.run(byHand + "trust new")
	r.cp1.run("kubectl --namespace kube-system delete configmap extension-apiserver-authentication")
	r.copyAdminConf()
	r.storeToolKubeconfig()
	r.setCABundles("~/ca-rotation/new.crt")
	r.restartVirtualIP()
	r.restartWorkloads("finish")
	r.awaitSafe("finish" + auditLogs)
}

func (r *rotation) allWorks() {
	r.w3.awaitCalls(rereads, legacyToken, initCopy, rolled, notRolled)
	r.w4.awaitCalls(onW4)
	r.cp1.awaitCalls(virtualIP)
	assert.False(r.t, r.w3.lockedOut(rereads))
	r.cp1.run(callAsRobot)

	for _, n := range r.allNodes() {
		n.run("kubectl --kubeconfig /etc/kubernetes/kubelet.conf get node " + n.name)
		// For logs and exec, each API server verifies the kubelet's serving certificate.
		for _, server := range r.controlPlanes() {
			r.cp1.await(`pod=$(kubectl -n kube-system get pods -l k8s-app=kube-proxy --field-selector spec.nodeName=` + n.name + ` -o name)
				flags=(--server https://` + server.address() + `:6443 -n kube-system)
				kubectl "${flags[@]}" logs "$pod"
				kubectl "${flags[@]}" exec "$pod" -- ls`)
		}
	}

	// These are the certificates that the gate had named before the drop.
	const call = "curl -fsS --cacert ~/ca-rotation/new.crt https://192.0.2.254:6443/api"
	r.cp1.awaitFailure(call+" --cert ~/old/w4.pem", "401")
	r.cp1.awaitFailure(call+" --cert ~/old/robot.crt --key ~/old/robot.key", "401")
	r.cp1.awaitFailure("kubectl --kubeconfig ~/old/laptop.conf get --raw /api", "You must be logged in")
}
