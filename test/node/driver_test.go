package node

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	// rotateCA is how the tests' operator calls the driver, with the kubeconfig that newOperator has left.
	rotateCA    = "credkeeper rotate ca" + driverFlags + " --yes"
	driverFlags = " --kubeconfig ~/laptop.conf --dir ~/rotation --restart-workloads --settle 20s"
	// withImage names the image that startCluster has loaded.
	withImage = " --image credkeeper:dev"
	// asAdmin has the following commands use the kubeconfig that the driver keeps working.
	asAdmin = "export KUBECONFIG=~/rotation/admin.conf; "
	// rotationPatience covers a whole rotation on a busy machine.
	rotationPatience = 25 * time.Minute
)

// newOperator boots a machine that is no node, and gives it a copy of admin.conf as ~/laptop.conf.
func (c *cluster) newOperator() *node {
	c.t.Helper()
	laptop := c.node("w9")
	laptop.start()
	c.node("cp1").run("cp /etc/kubernetes/admin.conf " + laptop.home() + "/laptop.conf")
	return laptop
}

// driver is a run of `credkeeper rotate` in the background. Its machine's end is its end too.
type driver struct {
	*node
	// files is the path of its files, without their extensions .pid, .log and .exit.
	files string
}

func (n *node) startDriver(command string) *driver {
	n.t.Helper()
	d := &driver{node: n, files: filepath.Join(n.home(), fmt.Sprint("driver-", time.Now().UnixNano()))}
	n.run(fmt.Sprintf(`touch %[1]s.log
		(set +e; %[2]s & echo $! > %[1]s.pid; wait $!; echo $? > %[1]s.next; mv %[1]s.next %[1]s.exit) &> %[1]s.log < /dev/null &`,
		d.files, command))
	return d
}

func (d *driver) output() string {
	content, err := os.ReadFile(d.files + ".log")
	require.NoError(d.t, err)
	return string(content)
}

// exitCode is empty while the driver runs.
func (d *driver) exitCode() string {
	content, _ := os.ReadFile(d.files + ".exit")
	return strings.TrimSpace(string(content))
}

// awaitLine waits until the driver has printed a line that matches.
func (d *driver) awaitLine(pattern string) {
	d.t.Helper()
	line := regexp.MustCompile("(?m)^" + pattern)
	d.awaitOutput(pattern, line.MatchString)
}

func (d *driver) awaitOutput(what string, isThere func(output string) bool) {
	d.t.Helper()
	harness.EventuallyWithin(d.t, rotationPatience, "the driver to print "+what, func() error {
		hasEnded := d.exitCode() != ""
		if isThere(d.output()) {
			return nil
		}
		require.False(d.t, hasEnded, "the driver has ended without printing %s:\n%s", what, d.output())
		return fmt.Errorf("so far:\n%s", d.output())
	})
}

// awaitExit waits for the driver to end with a code, and returns all that it printed.
func (d *driver) awaitExit(code string) string {
	d.t.Helper()
	d.awaitOutput("its last line", func(string) bool { return d.exitCode() != "" })
	d.t.Log("\n" + regexp.MustCompile(`--request=\S+`).ReplaceAllString(d.output(), "--request=..."))
	require.Equal(d.t, code, d.exitCode())
	return d.output()
}

// signal ends the driver, with KILL as a crash does, or with TERM as Ctrl-C does.
func (d *driver) signal(name, code string) {
	d.t.Helper()
	d.run("kill -" + name + " $(< " + d.files + ".pid)")
	d.awaitExit(code)
}

// approveKubelets approves the requests that kubelets have made for their first serving certificates.
func (c *cluster) approveKubelets(nodes ...*node) {
	c.t.Helper()
	for _, n := range nodes {
		c.node("cp1").await(fmt.Sprintf(`kubectl get csr --no-headers | awk '/^csr-.*system:node:%s .*Pending/ {print $1}' |
			xargs -r kubectl certificate approve; kubectl get --raw /api/v1/nodes/%[1]s/proxy/healthz`, n.name))
	}
}

// refusal matches a call that has failed on trust or authentication, in the words of Go and of the API server.
var refusal = regexp.MustCompile(`.*(x509:|bad certificate|unknown certificate|Unauthorized|provide credentials).*`)

// expectNoRefusals checks the logs of all callers, kubelets and kube-proxies.
func (c *cluster) expectNoRefusals(nodes ...*node) {
	c.t.Helper()
	calls := 0
	for _, n := range nodes {
		callers, _ := filepath.Glob(filepath.Join(n.home(), "var/log/calls/*"))
		kubeProxies, _ := filepath.Glob(filepath.Join(n.home(), "var/log/kube-proxy/*"))
		assert.NotEmpty(c.t, kubeProxies, "the logs of kube-proxy on %s", n.name)
		for _, path := range append(append(callers, kubeProxies...), filepath.Join(n.home(), "var/log/kubelet-since.log")) {
			content, err := os.ReadFile(path)
			require.NoError(c.t, err)
			assert.Empty(c.t, refusal.FindAllString(string(content), 3), path)
			calls += strings.Count(string(content), "ok\n")
		}
	}
	c.t.Logf("The callers made %d good calls.", calls)
}

// keepLogs collects what expectNoRefusals reads, until the node is stopped: the kubelet's log from now on, and each log
// of kube-proxy, which the kubelet would delete with the pod.
func (n *node) keepLogs() {
	n.t.Helper()
	n.run(`mkdir -p /var/log/kube-proxy
		tail -n 0 -F /var/log/kubelet.log >> /var/log/kubelet-since.log 2> /dev/null < /dev/null &
		while sleep 1; do
			for log in /var/log/pods/kube-system_kube-proxy*/*/*.log; do
				ln -f $log /var/log/kube-proxy/$(stat -c %i $log) || :
			done
		done &> /dev/null < /dev/null &`)
}

// expectOnlyCA checks that nodes have one CA, and nothing left of a rotation.
func (c *cluster) expectOnlyCA(file string, nodes ...*node) {
	c.t.Helper()
	c.runOnEach(nodes, "cmp /etc/kubernetes/pki/ca.crt "+file+`
		test ! -e /var/lib/credkeeper
		test -z "$(grep -rl rotation- /etc/kubernetes; find /etc/kubernetes -name '*rotation*' -o -name '*.credkeeper')"`)
	cp1 := c.node("cp1")
	cp1.run("kubectl get configmap kube-root-ca.crt -o jsonpath='{.data.ca\\.crt}' | cmp - " + file)
	cp1.run("openssl s_client -connect 192.0.2.1:6443 -verify_return_error -CAfile " + file + " < /dev/null 2>&1")
	assert.NotContains(c.t, cp1.run("kubectl -n kube-system get configmap kubeadm-config -o yaml"), "rotation-")
	assert.NotContains(c.t, cp1.run("kubectl -n kube-system get pods,configmaps,leases -o name"), "credkeeper-")
}

var manualCommand = regexp.MustCompile(`(?m)^(\S+) +(\S+) +run as root on the node: (.*)\n`)

// obeyUntil runs each command that a driver with --manual prints, until the driver asks for a step or ends.
func (d *driver) obeyUntil(step string) {
	d.t.Helper()
	commands := func(output string) [][]string { return manualCommand.FindAllStringSubmatch(output, -1) }
	for done := 0; ; done++ {
		d.awaitOutput("a command", func(output string) bool { return len(commands(output)) > done || d.exitCode() != "" })
		printed := commands(d.output())
		if len(printed) == done || printed[done][1] == step {
			return
		}
		d.cluster.node(printed[done][2]).run(printed[done][3])
	}
}
