package node

// byHand is testdata/by-hand.sh on a node. Its directory holds old.crt and new.crt.
const byHand = "~/ca-rotation/step "

// prepareByHand gives a control plane that script, and makes the new CA.
func (n *node) prepareByHand() {
	n.t.Helper()
	n.run("mkdir -p ~/ca-rotation && cp test/node/testdata/by-hand.sh " + byHand + "&& " + byHand + "prepare")
}

// takeOver makes credkeeper the only publisher of the root CA. The control planes must have byHand.
func (c *cluster) takeOver(controlPlanes ...*node) {
	c.t.Helper()
	controlPlanes[0].run(byHand + `publish old
		helm upgrade --install credkeeper deploy/chart --namespace credkeeper --wait \
			--set rootCA.configMap=cluster-ca,rootCA.onlyPublisher=true,rootCA.clusterInfo=true`)
	c.runOnEach(controlPlanes, byHand+"take_over")
}
