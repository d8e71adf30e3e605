package node

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestOneCommandRotatesTheCA has a worker off for a while, another join, and the driver killed, with callers running
// throughout. kube-controller-manager publishes the root CA.
func TestOneCommandRotatesTheCA(t *testing.T) {
	t.Parallel()
	c := startCluster(t, clusterConfig{
		join:    []string{"cp2", "w3", "w4"},
		kubeadm: "apiServer: {extraArgs: [{name: kubelet-certificate-authority, value: /etc/kubernetes/pki/ca.crt}]}",
		kubelet: kubeletConfig,
	})
	cp1, cp2, w3, w4, w5, w6 := c.node("cp1"), c.node("cp2"), c.node("w3"), c.node("w4"), c.node("w5"), c.node("w6")
	laptop := c.node("w9")
	newCA := filepath.Join(laptop.home(), "rotation", "new.crt")

	c.step("callers run", func() {
		c.newOperator()
		c.approveKubelets(cp1, cp2, w3, w4)
		cp1.run(`kubectl taint node w4 spare=:NoSchedule
			kubectl apply -f test/node/testdata/callers.yaml
			cp test/node/testdata/virtual-ip.yaml /etc/kubernetes/manifests`)
		w3.awaitCalls(rereads, readsOnce)
		cp1.awaitCalls(virtualIP)
		for _, n := range []*node{cp1, cp2, w3, w4} {
			n.keepLogs()
		}
	})

	c.step("a dry run and a refusal change nothing", func() {
		assert.Regexp(c.t, `serve +switch +cp1, cp2 `, laptop.run(rotateCA+withImage+" --dry-run"))
		cp2.run("mv /etc/kubernetes/pki/ca.key ~")
		_, err := laptop.try(rotateCA + withImage)
		require.ErrorContains(c.t, err, "cp2: it has no key in /etc/kubernetes/pki/ca.key")
		cp2.run("mv ~/ca.key /etc/kubernetes/pki")
		laptop.run("test ! -e ~/rotation")
		c.runOnEach([]*node{cp1, cp2, w3}, "test ! -e /var/lib/credkeeper")
	})

	c.step("the driver is killed in mid-step, and a worker joins", func() {
		first := laptop.startDriver(rotateCA + withImage)
		first.awaitLine("trust +cp1 ")
		laptop.awaitFailure(rotateCA+withImage, "another driver")
		first.awaitLine("trust +cp2 ")
		cp1.await("kubectl -n kube-system get pods -o wide | grep 'credkeeper-trust.*cp2'")
		first.signal("KILL", "137")
		// The step outlives its driver, and restarts an API server under this command.
		cp1.await("credkeeper rotate status > ~/status")
		assert.Regexp(c.t, `(?s)cp1 +done +pending.*w3 +pending`, cp1.run("cat ~/status"))
		cp1.await("kubectl -n kube-system get pods | grep 'credkeeper-trust.*Completed'")
		// cluster-info has only the old CA so far, and so will this node.
		w5.join()
		cp1.run("kubectl taint node w5 spare=:NoSchedule")
		w5.keepLogs()
		c.approveKubelets(w5)
	})

	c.step("the same command goes on, and waits for a worker that is off", func() {
		second := laptop.startDriver(rotateCA + withImage)
		second.awaitLine("serve +cp1 ")
		w4.stop()
		second.awaitLine("sign +cp1 ")
		cp2.await("kubectl -n kube-system get pods,configmaps,nodes -o yaml > ~/api.yaml && grep credkeeper-sign ~/api.yaml")
		expectNoKeyIn(c, laptop, cp2.run("cat ~/api.yaml"))
		second.awaitLine("drop +waiting +for nodes that are down")
		assert.Regexp(c.t, `(?s)Waiting for: +nodes that are down.*w4 +done .*it is down`, laptop.run(asAdmin+"credkeeper rotate status"))
		c.runOnEach([]*node{w3, w5}, `test -z "$(grep -rlF "$(sed -n 2p `+laptop.home()+`/rotation/new.key)" /etc/kubernetes /var/lib/credkeeper /var/log)"`)
		w4.start()
		w4.keepLogs()
		printed := second.awaitExit("0")
		assert.NotRegexp(c.t, "trust +cp1", printed, "what was done is not done again")
		assert.Regexp(c.t, "(?s)trust +w5 +done.*switch +gate +safe.*renew +w4 +done.*drop +gate +safe", printed)
	})

	c.step("no call has failed on trust or authentication", func() {
		w3.awaitCalls(rereads, readsOnce)
		cp1.awaitCalls(virtualIP)
		c.expectNoRefusals(cp1, cp2, w3, w4, w5)
		assert.Equal(c.t, "1", cp1.run("kubectl get deployment "+rereads+" -o jsonpath={.metadata.generation}"),
			"an annotated pod needs no restart")
	})

	c.step("only the new CA is left", func() {
		c.expectOnlyCA(newCA, cp1, cp2, w3, w4, w5)
		for _, server := range []*node{cp1, cp2} {
			at := " --server https://" + server.address() + ":6443"
			laptop.run(asAdmin + "kubectl get nodes" + at)
			_, err := laptop.try("kubectl --kubeconfig ~/laptop.conf get --raw /api --certificate-authority " + newCA + at)
			require.ErrorContains(c.t, err, "Unauthorized")
		}
		assert.Contains(c.t, laptop.run(rotateCA+withImage), "is already the new one")
	})

	c.step("a renewal, a reboot of each node, a join, logs and exec work", func() {
		c.runOnEach([]*node{cp1, cp2}, "kubeadm certs renew all")
		nodes := []*node{cp1, cp2, w3, w4, w5}
		for _, n := range nodes {
			n.stop()
		}
		for _, n := range nodes {
			n.start()
		}
		for _, n := range nodes {
			cp1.await("kubectl get --raw /api/v1/nodes/" + n.name + "/proxy/healthz")
			n.await("credkeeper node report --publish")
		}
		w3.awaitCalls(rereads, readsOnce)
		cp1.awaitCalls(virtualIP)
		w6.join()
		c.approveKubelets(w6)
		laptop.await(asAdmin + "kubectl logs deployment/" + rereads + " && kubectl exec deployment/" + rereads + " -- ls /")
	})
}

// expectNoKeyIn fails if a text has the new CA's key, plainly or in a step's request.
func expectNoKeyIn(c *cluster, laptop *node, text string) {
	c.t.Helper()
	key, err := os.ReadFile(filepath.Join(laptop.home(), "rotation", "new.key"))
	require.NoError(c.t, err)
	secrets := []string{strings.Split(string(key), "\n")[2], base64.StdEncoding.EncodeToString(key)[60:120]}
	for _, word := range strings.Fields(text) {
		if encoded, isRequest := strings.CutPrefix(word, "--request="); isRequest {
			request, err := base64.RawURLEncoding.DecodeString(encoded)
			require.NoError(c.t, err)
			text += string(request)
		}
	}
	require.Contains(c.t, text, `"sealedKey"`)
	for _, secret := range secrets {
		assert.False(c.t, strings.Contains(text, secret), "the key is in the API")
	}
}
