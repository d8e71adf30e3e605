package node

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startPublishedByCredkeeper starts cp1 and w2, with credkeeper as the only publisher of the root CA.
func startPublishedByCredkeeper(t *testing.T) *cluster {
	t.Helper()
	c := startCluster(t, clusterConfig{join: []string{"w2"}, kubelet: "syncFrequency: 10s"})
	c.node("cp1").run(`kubectl create namespace credkeeper
		kubectl -n credkeeper create configmap cluster-ca --from-file=/etc/kubernetes/pki/ca.crt
		helm install credkeeper deploy/chart --namespace credkeeper --wait \
			--set rootCA.configMap=cluster-ca,rootCA.onlyPublisher=true,rootCA.clusterInfo=true
		sed -i 's/--controllers=\*/&,-root-ca-cert-publisher/' /etc/kubernetes/manifests/kube-controller-manager.yaml`)
	c.node("cp1").await(`kubectl -n kube-system get pod kube-controller-manager-cp1 -o json |
		jq -e '(.spec.containers[0].command | tostring | contains("-root-ca-cert")) and .status.containerStatuses[0].ready'`)
	return c
}

// TestUndoGoesBackFromEachPhase interrupts the rotation ever later, and at last lets it finish.
// No --image is given, so the nodes run the installed daemon's.
func TestUndoGoesBackFromEachPhase(t *testing.T) {
	t.Parallel()
	c := startPublishedByCredkeeper(t)
	cp1, w2, laptop := c.node("cp1"), c.node("w2"), c.newOperator()
	oldCA := filepath.Join(laptop.home(), "rotation", "old.crt")
	cp1.run("kubectl apply -f test/node/testdata/callers.yaml")
	w2.awaitCalls(rereads, readsOnce)
	cp1.keepLogs()
	w2.keepLogs()

	for _, last := range []string{"trust +cp1", "serve +cp1", "sign +cp1", "renew +w2", "drop +w2"} {
		c.step("from "+strings.Fields(last)[0], func() {
			forward := laptop.startDriver(rotateCA)
			forward.awaitLine(last + " +done")
			forward.signal("TERM", "1")
			assert.Contains(c.t, laptop.startDriver(rotateCA+" --undo").awaitExit("0"), "The old cluster CA is back")
			c.expectOnlyCA(oldCA, cp1, w2)
			laptop.run(asAdmin + "kubectl logs deployment/" + rereads + " && kubectl --kubeconfig ~/laptop.conf get nodes")
			w2.awaitCalls(rereads, readsOnce)
			c.expectNoRefusals(cp1, w2)
		})
	}

	c.step("while the worker and the publisher on it are locked out", func() {
		w2.stop()
		cp1.await("kubectl get node w2 | grep NotReady")
		// Eviction would take five minutes.
		cp1.run("kubectl -n credkeeper delete pods --all --force && kubectl -n credkeeper rollout status deployment/credkeeper")
		forward := laptop.startDriver(rotateCA + " --ignore=nodes")
		forward.awaitLine("drop +cluster")
		forward.signal("TERM", "1")
		w2.start()
		w2.await("grep 'x509:' /var/log/kubelet.log")
		laptop.startDriver(rotateCA + " --undo").awaitExit("0")
		c.expectOnlyCA(oldCA, cp1, w2)
		cp1.await("kubectl wait node/w2 --for=condition=Ready --timeout=0")
		w2.awaitCalls(rereads, readsOnce)
	})

	c.step("and then all the way forward", func() {
		assert.Contains(c.t, laptop.startDriver(rotateCA).awaitExit("0"), "published by credkeeper")
		c.expectOnlyCA(filepath.Join(laptop.home(), "rotation", "new.crt"), cp1, w2)
		w2.awaitCalls(rereads, readsOnce)
		_, err := laptop.try(rotateCA + " --undo")
		require.ErrorContains(c.t, err, "the rotation is over")
	})
}

// TestManualRotationAndReadmit rotates to a CA of the operator's own without pods, and without a worker that is off.
func TestManualRotationAndReadmit(t *testing.T) {
	t.Parallel()
	c := startCluster(t, clusterConfig{join: []string{"w2", "w3"}, kubelet: kubeletConfig})
	cp1, w2, w3, laptop := c.node("cp1"), c.node("w2"), c.node("w3"), c.newOperator()
	c.approveKubelets(cp1, w2, w3)
	w3.stop()
	cp1.await("kubectl get node w3 | grep NotReady")
	newCA := filepath.Join(laptop.home(), "own.crt")

	c.step("the operator runs what the driver prints", func() {
		laptop.run(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=kubernetes \
			-keyout ~/own.key -out ~/own.crt 2>&1`)
		d := laptop.startDriver(rotateCA + " --manual --ignore=nodes --new-ca ~/own.crt --new-ca-key ~/own.key")
		d.awaitLine("report +cp1 +run as root")
		_, err := w2.try("credkeeper node step " + regexp.MustCompile(`cp1 +run .* step (.*)`).FindStringSubmatch(d.output())[1])
		require.ErrorContains(c.t, err, "the request is for the node cp1")
		d.obeyUntil("")
		assert.Contains(c.t, d.awaitExit("0"), "w3        was left out")
		assert.NotContains(c.t, cp1.run("kubectl -n kube-system get events"), "credkeeper-")
		c.expectOnlyCA(newCA, cp1, w2)
	})

	c.step("the worker that was off is readmitted", func() {
		w3.start()
		w3.await("grep 'x509:' /var/log/kubelet.log")
		_, flags, _ := strings.Cut(cp1.run("kubeadm token create --print-join-command"), ":6443")
		_, err := w3.try("credkeeper node readmit" + regexp.MustCompile("sha256:.*").ReplaceAllString(flags, strings.Repeat("0", 64)))
		require.ErrorContains(c.t, err, "publishes no CA with that hash")
		assert.Contains(c.t, w3.run("credkeeper node readmit"+flags), "asks for a serving certificate")
		c.approveKubelets(w3)
		cp1.await("kubectl wait node/w3 --for=condition=Ready --timeout=0")
		c.expectOnlyCA(newCA, w3)
	})
}
