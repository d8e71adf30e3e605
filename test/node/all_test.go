package node

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// The callers of testdata/aggregated.yaml.
const (
	aggregated = "aggregated"
	writer     = "writer"
)

// thiefsCalls has one call for each root credential, with what `steal` has copied. SERVER is a control plane's address.
// Each prints a status, which is 000 for a failed handshake.
var thiefsCalls = map[string]string{
	"a token":                    `--header "Authorization: Bearer $(< token)" https://SERVER:6443/api`,
	"a client certificate":       "--cert apiserver-kubelet-client.crt --key apiserver-kubelet-client.key https://SERVER:6443/api",
	"a front-proxy certificate":  "--cert front-proxy-client.crt --key front-proxy-client.key --header X-Remote-User:thief https://SERVER:6443/api",
	"an etcd client certificate": "--cert apiserver-etcd-client.crt --key apiserver-etcd-client.key https://SERVER:2379/health",
}

// steal gives a machine a token, and a copy of cp1's certificates and keys.
func (n *node) steal() {
	n.t.Helper()
	loot := filepath.Join(n.home(), "loot")
	n.cluster.node("cp1").run("cp -r /etc/kubernetes/pki " + loot + "; kubectl create token default --duration 24h > " + loot + "/token")
}

// statusOf makes one of thiefsCalls.
func (n *node) statusOf(call string, server *node) string {
	n.t.Helper()
	return n.run("cd ~/loot; curl --insecure --silent --output /dev/null --write-out '%{http_code}' " +
		strings.ReplaceAll(thiefsCalls[call], "SERVER", server.address()) + " || :")
}

func (c *cluster) startAggregatedServer(worker *node) {
	c.t.Helper()
	c.must(c.script("image", "localhost/sample-apiserver:1", harness.Program(c.t, "sample-apiserver")))
	c.node("cp1").run("kubectl apply -f test/node/testdata/aggregated.yaml")
	worker.awaitCalls(aggregated, writer)
}

// TestRotateAll replaces all four root credentials of three control planes with a stacked etcd.
func TestRotateAll(t *testing.T) {
	t.Parallel()
	c := startCluster(t, clusterConfig{join: []string{"cp2", "cp3", "w4"}, kubelet: "syncFrequency: 10s", stacked: true})
	cp1, cp2, cp3, w4, laptop := c.node("cp1"), c.node("cp2"), c.node("cp3"), c.node("w4"), c.node("w9")
	controlPlanes := []*node{cp1, cp2, cp3}
	const asking = "credkeeper rotate all" + driverFlags + withImage + " --refill-legacy-tokens"
	const rotateAll = asking + " --yes"
	var running *driver

	c.step("callers run, and a thief's copies work", func() {
		c.newOperator().steal()
		cp1.run("kubectl apply -f test/node/testdata/callers.yaml")
		c.startAggregatedServer(w4)
		w4.awaitCalls(rereads, readsOnce)
		for call := range thiefsCalls {
			assert.Equal(c.t, "200", laptop.statusOf(call, cp2), call)
		}
		cp1.run(`kubectl create secret generic ci --from-file ` + laptop.home() + `/loot/token
			cd /etc/kubernetes/pki/etcd
			kubectl create secret generic prometheus --from-file ca.crt,healthcheck-client.crt,healthcheck-client.key`)
		for _, n := range append(controlPlanes, w4) {
			n.keepLogs()
		}
	})

	c.step("a refusal of the last rotation comes before the first", func() {
		assert.Regexp(c.t, `(?s)etcd CA:.*snapshot.*front-proxy CA:.*key:.*reissue.*cluster CA:`, laptop.run(rotateAll+" --dry-run"))
		cp2.run("mv /etc/kubernetes/pki/ca.key ~")
		_, err := laptop.try(rotateAll)
		require.ErrorContains(c.t, err, "cp2: it has no key in /etc/kubernetes/pki/ca.key")
		cp2.run("mv ~/ca.key /etc/kubernetes/pki")
		laptop.run("test ! -e ~/rotation")
	})

	c.step("etcd's switch waits for a client that has only the old CA", func() {
		first := laptop.startDriver(asking)
		first.awaitLine(" +default/prometheus, ca.crt: lacks the new CA")
		cp1.await("kubectl delete secret prometheus")
		assert.Contains(c.t, first.awaitExit("1"), "Switch etcd?")
		assert.Regexp(c.t, `(?s)Rotation: +etcd-ca.*cp1 +done +done +pending`, cp1.run("credkeeper rotate status"))
	})

	c.step("no member restarts while another is away", func() {
		// cp3's kubelet calls its own API server, which needs its own member.
		cp3.run("mv /etc/kubernetes/manifests/etcd.yaml ~")
		cp1.await("kubectl get node cp3 | grep NotReady")
		member := cp1.run("pgrep -x etcd")
		running = laptop.startDriver(rotateAll)
		running.awaitLine(" +cp3: is down")
		// Now the driver sees nothing wrong, and only cp1 finds the member to be away.
		const cut = " INPUT -s 192.0.2.1 -p tcp --dport 2379 -j REJECT"
		cp3.run("iptables -A" + cut + "; mv ~/etcd.yaml /etc/kubernetes/manifests")
		running.awaitLine("sign +cp1 ")
		cp1.await("grep 'waiting for the other members' /var/log/pods/kube-system_credkeeper-sign*/step/*.log")
		w4.awaitCalls(writer)
		assert.Equal(c.t, member, cp1.run("pgrep -x etcd"))
		cp3.run("iptables -D" + cut)
	})

	c.step("the driver is killed in the third rotation, whose drop waits for a stored token", func() {
		running.awaitLine("Rotating the service-account key")
		running.awaitOutput("the key's step on cp2", regexp.MustCompile(`(?s)Rotating the service-account key.*\nsign +cp2 `).MatchString)
		running.signal("KILL", "137")
		running = laptop.startDriver(rotateAll)
		running.awaitLine(" +default/ci, token: the token of system:serviceaccount:default:default is from the old key")
		cp1.await("kubectl delete secret ci")
		printed := running.awaitExit("0")
		assert.Contains(c.t, printed, "default/legacy: each copy of its old token stops working")
		assert.Contains(c.t, printed, "The etcd CA is already the new one")
		assert.True(c.t, strings.HasSuffix(printed, "The inventory finds nothing of the old keys.\n"))
	})

	c.step("no call has failed on trust or authentication, and no write is lost", func() {
		w4.awaitCalls(rereads, readsOnce, aggregated, writer)
		c.expectNoRefusals(cp1, cp2, cp3, w4)
		acknowledged := strings.Fields(w4.calls("written"))
		stored := strings.Fields(cp1.run("kubectl get configmaps -o jsonpath='{.items[*].metadata.name}'"))
		assert.Subset(c.t, stored, acknowledged)
		c.t.Logf("%d writes were acknowledged, and %d failed.", len(acknowledged), strings.Count(w4.calls(writer), "failed"))
		assert.Equal(c.t, "1", cp1.run("kubectl get deployment "+rereads+" -o jsonpath={.metadata.generation}"))
	})

	c.step("each server refuses each of the thief's copies", func() {
		for _, server := range controlPlanes {
			for call := range thiefsCalls {
				refused := "401"
				if call == "an etcd client certificate" {
					refused = "000"
					server.run("cd /etc/kubernetes/pki/etcd; curl --fail --cacert ca.crt --cert healthcheck-client.crt " +
						"--key healthcheck-client.key https://" + server.address() + ":2379/health")
				}
				assert.Equal(c.t, refused, laptop.statusOf(call, server), "%s at %s", call, server.name)
			}
		}
		c.expectOnlyCA(filepath.Join(laptop.home(), "rotation", "new.crt"), cp1, cp2, cp3, w4)
		c.runOnEach(controlPlanes, `cd /etc/kubernetes/pki
			for key in $(cd `+laptop.home()+`/loot; find -name '*.key'); do if cmp $key `+laptop.home()+`/loot/$key; then exit 1; fi; done`)
		cp1.run(`kubectl -n kube-system get configmap extension-apiserver-authentication \
			-o jsonpath='{.data.requestheader-client-ca-file}' | cmp - /etc/kubernetes/pki/front-proxy-ca.crt`)
	})

	c.step("the same command takes out an old CA that a restore has brought back", func() {
		cp1.run(`both=$(cat /etc/kubernetes/pki/front-proxy-ca.crt ` + laptop.home() + `/loot/front-proxy-ca.crt | jq -Rs)
			kubectl -n kube-system patch configmap extension-apiserver-authentication -p '{"data": {"requestheader-client-ca-file": '"$both}}"`)
		assert.Regexp(c.t, "(?s)as after a restore.*drop +cluster.*finds nothing of the old keys", laptop.startDriver(rotateAll).awaitExit("0"))
	})

	c.step("a renewal and a reboot of each node work", func() {
		c.runOnEach(controlPlanes, "kubeadm certs renew all")
		for _, n := range append(controlPlanes, w4) {
			n.stop()
		}
		for _, n := range append(controlPlanes, w4) {
			n.start()
		}
		w4.awaitCalls(rereads, readsOnce, aggregated, writer)
	})
}

// TestUndoOfTheOtherThree has one control plane. It takes each rotation into its drop and back.
func TestUndoOfTheOtherThree(t *testing.T) {
	t.Parallel()
	c := startCluster(t, clusterConfig{join: []string{"w2"}, kubelet: "syncFrequency: 10s", stacked: true})
	cp1, w2, laptop := c.node("cp1"), c.node("w2"), c.newOperator()
	laptop.steal()
	cp1.run(`kubectl apply -f test/node/testdata/callers.yaml
		helm install credkeeper deploy/chart --namespace credkeeper --create-namespace --wait`)
	c.startAggregatedServer(w2)
	w2.awaitCalls(rereads, readsOnce)
	cp1.keepLogs()
	w2.keepLogs()
	expectAsBefore := func(call string, files ...string) {
		c.t.Helper()
		assert.Equal(c.t, "200", laptop.statusOf(call, cp1), call)
		for _, file := range files {
			cp1.run("cmp /etc/kubernetes/pki/" + file + " " + laptop.home() + "/loot/" + file)
		}
		cp1.run("test ! -e /var/lib/credkeeper")
		w2.awaitCalls(rereads, readsOnce, aggregated, writer)
		c.expectNoRefusals(cp1, w2)
	}

	c.step("the front-proxy CA, with the operator running each step", func() {
		const command = "credkeeper rotate front-proxy-ca" + driverFlags + " --yes --manual"
		forward := laptop.startDriver(command)
		forward.obeyUntil("clean-up")
		forward.signal("TERM", "1")
		assert.Equal(c.t, "401", laptop.statusOf("a front-proxy certificate", cp1))
		assert.NotContains(c.t, forward.output(), " w2", "a worker has no part")
		_, err := laptop.try(command + " --undo")
		require.ErrorContains(c.t, err, "the clean-up has begun")
		rest := laptop.startDriver(command)
		rest.obeyUntil("")
		rest.awaitExit("0")
		_, err = laptop.try("credkeeper rotate all" + driverFlags)
		require.ErrorContains(c.t, err, "has an earlier rotation of the front-proxy CA")

		laptop.run("rm -r ~/loot ~/rotation")
		laptop.steal()
		forward = laptop.startDriver(command)
		forward.obeyUntil("drop")
		forward.signal("TERM", "1")
		cp1.run(regexp.MustCompile("credkeeper node step drop .*").FindString(forward.output()))
		assert.Equal(c.t, "401", laptop.statusOf("a front-proxy certificate", cp1))
		back := laptop.startDriver(command + " --undo")
		back.obeyUntil("")
		assert.Contains(c.t, back.awaitExit("0"), "The old front-proxy CA is back")
		expectAsBefore("a front-proxy certificate", "front-proxy-ca.crt", "front-proxy-ca.key")
	})

	c.step("the etcd CA, which asks first, and leaves a snapshot", func() {
		const command = "credkeeper rotate etcd-ca" + driverFlags
		_, err := laptop.try(command + " <<< n")
		require.ErrorContains(c.t, err, "the API will be away for a moment")
		cp1.run("test ! -e /var/lib/credkeeper-snapshots")
		forward := laptop.startDriver(command + " --yes")
		forward.awaitLine("drop +cp1 +/")
		cp1.await("grep restarting /var/log/pods/kube-system_credkeeper-drop*/step/*.log")
		forward.signal("TERM", "1")
		assert.Contains(c.t, laptop.startDriver(command+" --yes --undo").awaitExit("0"), "/var/lib/credkeeper-snapshots/etcd-")
		expectAsBefore("an etcd client certificate", "etcd/ca.crt", "etcd/ca.key")
		// A restore checks the snapshot's hash.
		cp1.run("etcdctl snapshot restore /var/lib/credkeeper-snapshots/etcd-*.db --data-dir ~/restored 2>&1")
		assert.Equal(c.t, "600\n", cp1.run("stat -c %a /var/lib/credkeeper-snapshots/*"))
	})

	c.step("the service-account key, whose drop waits for a legacy token", func() {
		const command = "credkeeper rotate service-account-key" + driverFlags + " --yes"
		forward := laptop.startDriver(command)
		forward.awaitLine(" +default/legacy: the token of .* is from the old key")
		forward.signal("TERM", "1")
		forward = laptop.startDriver(command + " --refill-legacy-tokens")
		forward.awaitLine("drop +cp1 +/")
		cp1.await("grep restarting /var/log/pods/kube-system_credkeeper-drop*/step/*.log")
		forward.signal("TERM", "1")
		laptop.eventually("the drop", func() error { return harness.Equal(laptop.statusOf("a token", cp1), "401") })
		laptop.startDriver(command + " --refill-legacy-tokens --undo").awaitExit("0")
		expectAsBefore("a token", "sa.pub", "sa.key")
		assert.Equal(c.t, "1", cp1.run("kubectl -n credkeeper get deployment credkeeper -o jsonpath={.metadata.generation}"),
			"the daemon needs no restart")
	})
}
