package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// TestRotationOnABadDay has an operator behind a proxy, who answers the questions by hand. etcd is restored from before
// the rotation, and a control plane joins once the new CA signs.
func TestRotationOnABadDay(t *testing.T) {
	t.Parallel()
	policy := filepath.Join(harness.Root(t), "test", "node", "testdata", "audit-policy.yaml")
	c := startCluster(t, clusterConfig{
		join: []string{"w3"}, kubeadm: fmt.Sprintf(apiServerConfig, policy), kubelet: kubeletConfig,
	})
	lan, cp1, cp2, w3, laptop := c.node("lan"), c.node("cp1"), c.node("cp2"), c.node("w3"), c.node("w9")
	asking := strings.Replace(rotateCA, " --yes", "", 1) + withImage

	c.step("the operator reaches the cluster only through a proxy", func() {
		c.newOperator()
		c.approveKubelets(cp1, w3)
		cp1.run("kubectl apply -f test/node/testdata/callers.yaml")
		w3.awaitCalls(rereads, readsOnce)
		c.node("w8").start()
		c.node("w8").run("cp " + build(c.t, "proxy") + " ~; ~/proxy 192.0.2.8:3128 &> /dev/null < /dev/null &")
		laptop.run(`iptables -A OUTPUT -p tcp --dport 6443 -j REJECT
			kubectl --kubeconfig ~/laptop.conf config set-cluster kubernetes --proxy-url http://192.0.2.8:3128`)
		laptop.await("kubectl --kubeconfig ~/laptop.conf get nodes")
		lan.run("etcdctl --endpoints http://192.0.2.254:2379 snapshot save ~/before.db 2>&1")
	})

	c.step("the operator says yes to the switch, and no to the drop", func() {
		audit := " --audit-log " + cp1.home() + "/var/log/audit/audit.log"
		printed := laptop.startDriver(asking + audit + ` < <(printf 'y\nn\n')`).awaitExit("1")
		assert.Regexp(c.t, `(?s)Switch the API servers\?.*renew +w3 +done.*Drop the old CA\?.*the answer was not yes`, printed)
		laptop.run("kubectl --kubeconfig ~/laptop.conf --certificate-authority ~/rotation/new.crt get nodes")
	})

	c.step("etcd is restored, and forgets the rotation", func() {
		machines := []*node{cp1, w3, c.node("w8"), laptop}
		for _, n := range machines {
			n.stop()
		}
		lan.run("etcdctl snapshot restore ~/before.db --data-dir ~/restored 2>&1")
		lan.stop()
		require.NoError(c.t, os.RemoveAll(lan.home()+"/var/lib/etcd"))
		require.NoError(c.t, os.Rename(lan.home()+"/restored", lan.home()+"/var/lib/etcd"))
		lan.start()
		for _, n := range machines {
			n.start()
		}
		c.node("w8").run("~/proxy 192.0.2.8:3128 &> /dev/null < /dev/null &")
		laptop.run("iptables -A OUTPUT -p tcp --dport 6443 -j REJECT")
		laptop.await(asAdmin + "credkeeper rotate status | grep 'No rotation is under way'")
		assert.Contains(c.t, cp1.run("credkeeper node step resume"), "No step was interrupted")

		printed := laptop.startDriver(asking + " <<< n").awaitExit("1")
		assert.Regexp(c.t, `(?s)trust +cluster +to edit: kube-public/cluster-info.*Drop the old CA\?`, printed)
		assert.NotContains(c.t, printed, "Switch the API servers?")
		// A pod that started just after the restore got only the old CA, so the gate has had it restarted.
		w3.awaitCalls(rereads, readsOnce)
	})

	c.step("a control plane joins, and is brought along", func() {
		cp2.join()
		c.approveKubelets(cp2)
		assert.Regexp(c.t, "trust +cp2 +done", laptop.startDriver(asking+" <<< y").awaitExit("0"))
		c.expectOnlyCA(filepath.Join(laptop.home(), "rotation", "new.crt"), cp1, cp2, w3)
		cp1.await("kubectl -n kube-system wait pods --selector tier=control-plane --for=condition=Ready --timeout=0")
		laptop.run(asAdmin + "kubectl logs deployment/" + rereads)
		w3.awaitCalls(rereads, readsOnce)
	})
}
