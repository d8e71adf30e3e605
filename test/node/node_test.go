// Package node tests the image, the chart and docs/guides/kubeadm.md on a real kubeadm node.
package node

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// The Deployments of workloads.yaml.
const (
	rereads   = "rereads"
	readsOnce = "reads-once"
)

// patience covers a static pod's restart, or the kubelet's delivery of a volume, on a busy machine.
const patience = 4 * time.Minute

// node is a cluster of one, in namespaces of its own.
type node struct {
	t         *testing.T
	dir, path string
}

// startNode starts a node with credkeeper's image and the workloads.
func startNode(t *testing.T) *node {
	t.Helper()
	n := &node{t: t, dir: filepath.Join(t.TempDir(), "node"), path: filepath.Dir(harness.Binary(t))}
	for _, program := range []string{"etcd", "kube-apiserver", "kubectl", "helm"} {
		n.path += ":" + filepath.Dir(harness.Program(t, program))
	}
	n.path += ":" + os.Getenv("PATH")
	n.must(n.script("check"))
	caller, image := filepath.Join(t.TempDir(), "caller"), harness.Image(t)
	build := exec.CommandContext(t.Context(), "go", "build", "-o", caller, "./caller")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	t.Cleanup(func() {
		if t.Failed() {
			state, _ := n.try("kubectl get pods,events -A --request-timeout=10s | tail -60; tail -20 /var/log/kubelet.log /var/log/containers/credkeeper*")
			t.Log(state)
		}
		n.must(n.script("down"))
	})
	n.must(n.script("up"))
	n.must(n.script("image", "localhost/caller:1", caller))
	n.must(n.script("run", "ctr", "images", "import", image))
	n.run("kubectl apply -f test/node/workloads.yaml")
	n.awaitCalls(rereads, readsOnce)
	return n
}

func (n *node) script(verb string, args ...string) (string, error) {
	// This must also work during the clean-up, when the test's context has ended.
	command := exec.Command(filepath.Join(harness.Root(n.t), "test", "node", "node.sh"), append([]string{verb, n.dir}, args...)...)
	command.Dir, command.Env = harness.Root(n.t), []string{"PATH=" + n.path}
	output, err := command.CombinedOutput()
	return string(output), err
}

func (n *node) must(output string, err error) string {
	n.t.Helper()
	require.NoError(n.t, err, output)
	return output
}

// try runs shell commands on the node, in the checkout.
func (n *node) try(commands string) (string, error) {
	return n.script("run", "bash", "-eo", "pipefail", "-c", commands)
}

func (n *node) run(commands string) string {
	n.t.Helper()
	return n.must(n.try(commands))
}

func (n *node) await(commands string) {
	n.t.Helper()
	harness.EventuallyWithin(n.t, patience, commands, func() error {
		output, err := n.try(commands + " || { sleep 1; false; }")
		if err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
}

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")

// paste runs the blocks under some headings of the runbook, as they stand there.
func (n *node) paste(headings ...string) {
	n.t.Helper()
	page, err := os.ReadFile(filepath.Join(harness.Root(n.t), "docs", "guides", "kubeadm.md"))
	require.NoError(n.t, err)
	for _, heading := range headings {
		_, section, _ := strings.Cut(string(page), "## "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n##")
		blocks := shellBlock.FindAllStringSubmatch(section, -1)
		require.NotEmpty(n.t, blocks, "the runbook has no blocks under %q", heading)
		started := time.Now()
		for _, block := range blocks {
			n.run(block[1])
		}
		n.t.Logf("%s: %v", heading, time.Since(started).Round(time.Second))
	}
}

// log returns a file of the node's /var/log, or "" if there is none yet.
func (n *node) log(name string) string {
	content, err := os.ReadFile(filepath.Join(n.dir, "var", "log", name))
	if !errors.Is(err, os.ErrNotExist) {
		require.NoError(n.t, err)
	}
	return string(content)
}

func (n *node) calls(caller string) string { return n.log(filepath.Join("calls", caller)) }

// awaitCalls waits for several good calls in a row from each caller, from now on.
func (n *node) awaitCalls(callers ...string) {
	n.t.Helper()
	for _, caller := range callers {
		before := len(n.calls(caller))
		harness.EventuallyWithin(n.t, patience, "good calls from "+caller, func() error {
			return harness.Equal(strings.HasSuffix(n.calls(caller)[before:], strings.Repeat("ok\n", 4)), true)
		})
	}
}

// discover runs kubeadm's discovery with a new token, as a node does when it joins.
func (n *node) discover(limit time.Duration) (string, error) {
	return n.try(fmt.Sprintf(`join=$(kubeadm token create --print-join-command)
		timeout %.0f ${join/kubeadm join/kubeadm join phase preflight} --ignore-preflight-errors=all --v=1`, limit.Seconds()))
}

// restartAPIServer ends every open connection, which would hide a lockout.
func (n *node) restartAPIServer() {
	n.t.Helper()
	n.run("~/ca-rotation/step restart kube-apiserver")
	n.awaitCalls(rereads, readsOnce)
	for _, lease := range []string{"kube-node-lease/node", "kube-system/kube-controller-manager", "kube-system/kube-scheduler", "kube-system/credkeeper"} {
		namespace, name, _ := strings.Cut(lease, "/")
		renewed := "kubectl -n " + namespace + " get lease " + name + " -o jsonpath={.spec.renewTime}"
		n.await(fmt.Sprintf(`now=$(%s) && [[ $now != %q ]]`, renewed, n.run(renewed)))
	}
	// This takes the API server's client certificate to the kubelet.
	n.await("kubectl logs deployment/" + rereads)
}
