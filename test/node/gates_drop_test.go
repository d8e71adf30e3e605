package node

import (
	"strings"

	"github.com/stretchr/testify/assert"
)

// This file has the steps from the switch up to the drop of the old CA. Until then, all must get certificates from the new CA.

func (r *rotation) switchAndRenew() {
	r.runOnEach(r.controlPlanes(), byHand+"serve_from new")

	// All that the gate had named now works with the new CA.
	r.w3.awaitCalls(rereads, legacyToken, initCopy, rolled, notRolled)
	r.w4.awaitCalls(onW4)
	r.cp1.awaitCalls(virtualIP)
	for _, call := range r.callsToCP2() {
		r.cp1.run(call)
	}
	r.cp1.awaitFailure(callWebhook, "forbidden")

	// The operator passes over w4, which is off, and w5, which joined before the signer changed.
	r.w4.stop()
	r.runOnEach(r.controlPlanes(), byHand+"sign_with new old")
	r.runOnEach([]*node{r.cp1, r.cp2, r.w3}, byHand+"renew_kubelet new")
	r.w4.start()
	r.w4.await(publishReport)
	r.cp1.run(callAsRobot)
}

func (r *rotation) dropIsBlocked() {
	// Someone applies the manifests from before the rotation.
	r.setCABundles("~/ca-rotation/old.crt")

	v := r.ask("drop")
	r.t.Log(v)
	assert.False(r.t, v.Safe)
	assert.Equal(r.t, "ok", v.check("api-servers").Status)
	assert.Equal(r.t, []string{r.cp1.home() + "/laptop.conf", "csr/robot", "default/deployer", "w4", "w5"},
		v.check("client-certificates").locations())
	assert.Equal(r.t, []string{"cp1", "cp2", "w3", "w4", "w5"}, v.check("serving-certificates").locations())
	assert.Equal(r.t, []string{"cp1/" + virtualIP}, v.check("static-pods").locations())
	r.assertCABundlesAreNamed(v)

	// An API server with only the new CA would accept none of these.
	const verify = "openssl verify -CAfile ~/ca-rotation/new.crt /var/lib/kubelet/pki/kubelet-client-current.pem"
	r.w3.run(verify)
	r.w4.awaitFailure(verify, "unable to get local issuer")
	r.w5.awaitFailure(verify, "unable to get local issuer")
	for _, n := range r.allNodes() {
		r.cp1.awaitFailure("curl -sS --cacert ~/ca-rotation/new.crt https://"+n.address()+":10250", "unable to get local issuer")
	}
}

func (r *rotation) auditLogOutlivesCSR() {
	// Kubernetes deletes an issued CSR after an hour.
	r.cp1.run("kubectl delete csr robot")
	r.cp1.run(callAsRobot)

	named := func(flags string) string {
		return strings.Join(r.ask("drop"+flags).check("client-certificates").names(), "\n")
	}
	assert.NotContains(r.t, named(""), "robot")
	assert.Contains(r.t, named(auditLogs), "robot")
}

func (r *rotation) mendForDrop() {
	// These are for showing later that the drop would have locked their holders out.
	r.cp1.run("mkdir -p ~/old && cp ~/laptop.conf ~/robot.{crt,key} ~/old")
	r.w4.run("cp /var/lib/kubelet/pki/kubelet-client-current.pem ~/../cp1/old/w4.pem")

	r.copyAdminConf()
	r.issueRobotCertificate()
	r.setCABundles("~/ca-rotation/bundle.pem")
	r.restartVirtualIP()
	r.runOnEach([]*node{r.w4, r.w5}, byHand+"renew_kubelet new")
	r.runOnEach(r.allNodes(), "rm /var/lib/kubelet/pki/kubelet-server-current.pem && systemctl restart kubelet")
	r.approveServingCertificates(r.allNodes()...)
	r.runOnEach(r.allNodes(), publishReport)
	r.awaitSafe("drop" + auditLogs)
}
