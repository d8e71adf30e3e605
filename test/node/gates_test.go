package node

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// TestTheGatesNameWhatWouldBreak goes through one rotation of the CA as an operator who forgets all that can be
// forgotten. Before each step, check-rotation must name exactly what would break, and pass once that is mended.
//
// The steps are in the files gates_*_test.go. They keep their state in the cluster, and none in the test.
func TestTheGatesNameWhatWouldBreak(t *testing.T) {
	r := startRotation(t)

	r.step("create the holders of the old CA", r.createHolders)
	r.step("the nodes report", r.nodesReport)
	r.step("the inventory lists the credentials", r.inventoryListsCredentials)

	r.step("publish both CAs while w4 is off", r.publishBoth)
	r.step("the control planes trust both", r.controlPlanesTrustBoth)
	r.step("a node that is down is called down", r.downNodeIsCalledDown)
	r.step("a new node does not pass by its age", r.newNodeDoesNotPassByAge)
	r.step("an immutable ConfigMap is deleted by hand", r.deleteImmutableConfigMap)
	r.step("the switch is blocked", r.switchIsBlocked)
	r.step("an early switch breaks what was named", r.earlySwitchBreaksWhatWasNamed)
	r.step("once mended the switch is safe", r.mendForSwitch)
	r.step("a new-ca with both CAs is refused", r.bothCAsAsNewAreRefused)

	r.step("switch and renew while w4 is off", r.switchAndRenew)
	r.step("the drop is blocked", r.dropIsBlocked)
	r.step("the audit log knows a certificate whose CSR is gone", r.auditLogOutlivesCSR)
	r.step("once mended the drop is safe", r.mendForDrop)

	r.step("drop the old CA", r.dropOldCA)
	r.step("the finish is blocked and then safe", r.mendForFinish)
	r.step("all works and old certificates are refused", r.allWorks)
}

// rotation is the cluster of that test.
type rotation struct {
	*cluster
	// The operator works on cp1.
	cp1, cp2 *node
	// w3 runs the workloads, w4 is off when it matters, and w5 joins in mid-rotation.
	w3, w4, w5 *node
}

// apiServerConfig has the API servers verify the kubelets, and write an audit log. It takes the path of the policy.
const apiServerConfig = `
apiServer:
  extraArgs:
    - {name: kubelet-certificate-authority, value: /etc/kubernetes/pki/ca.crt}
    - {name: shutdown-send-retry-after, value: "true"} # Stop at once, and not only when the watches have ended.
    - {name: audit-policy-file, value: /audit-policy.yaml}
    - {name: audit-log-path, value: /var/log/audit/audit.log}
  extraVolumes:
    - {name: audit-policy, hostPath: %q, mountPath: /audit-policy.yaml, pathType: File, readOnly: true}
    - {name: audit-log, hostPath: /var/log/audit, mountPath: /var/log/audit, pathType: DirectoryOrCreate}`

// kubeletConfig has the kubelets get serving certificates from the cluster, and deliver a ConfigMap within the
// --settle of checkRotation.
const kubeletConfig = `
serverTLSBootstrap: true
syncFrequency: 10s`

func startRotation(t *testing.T) *rotation {
	t.Helper()
	policy := filepath.Join(harness.Root(t), "test", "node", "testdata", "audit-policy.yaml")
	c := startCluster(t, clusterConfig{
		join:    []string{"cp2", "w3", "w4"},
		kubeadm: fmt.Sprintf(apiServerConfig, policy),
		kubelet: kubeletConfig,
	})
	return &rotation{cluster: c, cp1: c.node("cp1"), cp2: c.node("cp2"), w3: c.node("w3"), w4: c.node("w4"), w5: c.node("w5")}
}

func (r *rotation) controlPlanes() []*node { return []*node{r.cp1, r.cp2} }
func (r *rotation) workers() []*node       { return []*node{r.w3, r.w4, r.w5} }
func (r *rotation) allNodes() []*node      { return append(r.controlPlanes(), r.workers()...) }

const (
	// publishReport is what an operator runs on a node after changing it by hand.
	publishReport = "credkeeper node report --publish"
	// auditLogs are the flags for the logs of both API servers.
	auditLogs = " --audit-log ~/../cp1/var/log/audit/audit.log --audit-log ~/../cp2/var/log/audit/audit.log"
)

// checkRotation returns the command that asks about a step. It also checks the operator's own copy of admin.conf.
func checkRotation(step string) string {
	return byHand + "check " + step + " --settle 20s --kubeconfig-file ~/laptop.conf"
}

// ask returns check-rotation's verdict on a step, which further flags may follow.
func (r *rotation) ask(step string) verdict {
	r.t.Helper()
	return r.cp1.verdictOf(checkRotation(step))
}

// awaitSafe waits until a step is safe, with no check waived and no warning.
func (r *rotation) awaitSafe(step string) {
	r.t.Helper()
	last := r.ask(step + " --timeout " + patience.String())
	require.True(r.t, last.Safe, last)
	require.Empty(r.t, last.Warnings)
}

// restartWorkloads follows the advice of the check `pods`, and waits until the pods that it named are gone.
func (r *rotation) restartWorkloads(step string) {
	r.t.Helper()
	r.cp1.run(byHand + "restart_workloads " + step + " --settle 20s")
	r.eventually("the restarts", func() error {
		return harness.Equal(fmt.Sprint(r.ask(step).check("pods").Items), "[]")
	})
}

// restartVirtualIP restarts the static pod that reads admin.conf once.
func (r *rotation) restartVirtualIP() {
	r.t.Helper()
	r.cp1.run(byHand + "restart " + virtualIP + " && " + publishReport)
}
