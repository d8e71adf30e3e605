// Package node tests credkeeper on real kubeadm clusters, which nodes.sh starts.
//
// The harness is cluster_test.go, node_test.go, callers_test.go and driver_test.go. To see what `rotate` and
// check-rotation are put through, begin with rotate_test.go, all_test.go and gates_test.go.
package node

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// clusterConfig is what a test may choose about its cluster.
type clusterConfig struct {
	// join names the nodes that join cp1 at the start, as cpN or wN. With none, cp1 has no taint.
	join []string
	// kubeadm and kubelet are further lines of the ClusterConfiguration and the KubeletConfiguration.
	kubeadm, kubelet string
	// stacked gives each control plane a member of etcd. Otherwise etcd is external.
	stacked bool
}

// cluster is a kubeadm cluster whose nodes run in namespaces of their own.
type cluster struct {
	// t is the test, or the step of it that is running.
	t *testing.T
	// dir holds the state of all nodes.
	dir string
	// env is the environment of nodes.sh.
	env []string
	// lifeline is the pipe to the guard, which takes the cluster down once no process holds it. It is nil if there is no guard.
	lifeline *os.File
}

// startCluster starts a cluster whose nodes have the program credkeeper, its image, and the image of the callers.
func startCluster(t *testing.T, config clusterConfig) *cluster {
	t.Helper()
	c := &cluster{t: t, dir: os.Getenv("E2E_NODES_DIR")}
	c.env = []string{"PATH=" + programPath(t), "CLUSTER_CONFIG=" + config.kubeadm, "KUBELET_CONFIG=" + config.kubelet}
	if config.stacked {
		// The etcd that the other tests use is too old for kubeadm's flags.
		c.env = append(c.env, "STACKED_ETCD="+harness.Program(t, "stacked-etcd"), "LIFETIME=7200")
	}

	// A cluster in E2E_NODES_DIR outlives the test, so that a later run can go on from a step that failed.
	if c.dir == "" {
		c.dir = filepath.Join(t.TempDir(), "nodes")
		c.must(c.script("check"))
		c.guard()
	} else if _, err := os.Stat(c.dir); err == nil {
		return c
	}
	t.Log(c.must(c.script("up", config.join...)))
	c.must(c.script("image", "localhost/caller:1", build(t, "caller")))
	c.must(c.script("load", harness.Image(t)))
	return c
}

// programPath returns a PATH with credkeeper and the programs that nodes.sh needs.
func programPath(t *testing.T) string {
	t.Helper()
	dirs := []string{filepath.Dir(harness.Binary(t))}
	for _, program := range []string{"etcd", "kube-apiserver", "kubectl", "helm"} {
		dirs = append(dirs, filepath.Dir(harness.Program(t, program)))
	}
	return strings.Join(append(dirs, os.Getenv("PATH")), ":")
}

// guard starts the process that takes the cluster down at the end of the test. It is a process of its own, so that it
// also does that when the test is interrupted, times out or is killed.
func (c *cluster) guard() {
	t := c.t
	input, lifeline, err := os.Pipe()
	require.NoError(t, err)
	defer input.Close()
	c.lifeline = lifeline
	// A file, since a pipe would break with the test.
	output, err := os.Create(filepath.Join(t.TempDir(), "guard.log"))
	require.NoError(t, err)
	defer output.Close()

	guard := c.command("guard")
	guard.Stdin = input
	guard.Stdout = output
	guard.Stderr = output
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	require.NoError(t, guard.Start())
	t.Cleanup(func() {
		if t.Failed() {
			c.logState()
		}
		require.NoError(t, lifeline.Close())
		err := guard.Wait()
		printed, _ := os.ReadFile(output.Name())
		require.NoError(t, err, "%s", printed)
	})
}

// logState logs what helps to understand a failure.
func (c *cluster) logState() {
	state, _ := c.node("cp1").try(`set +e
		kubectl get nodes,pods -A -o wide --request-timeout=10s
		kubectl get events -A --sort-by=.lastTimestamp --request-timeout=10s | tail -40
		tail -n 20 ~/../*/var/log/kubelet.log ~/../*/var/log/pods/credkeeper*/*/*.log`)
	c.t.Log(state)
}

// step runs one part of a test as a subtest. Each step builds on the one before, so a failure ends the test.
func (c *cluster) step(name string, run func()) {
	test := c.t
	passed := test.Run(name, func(t *testing.T) {
		c.t = t
		run()
	})
	c.t = test
	if !passed {
		test.FailNow()
	}
}

// runOnEach runs shell commands on several nodes at the same time.
func (c *cluster) runOnEach(nodes []*node, commands string) {
	c.t.Helper()
	errs := make([]error, len(nodes))
	var running sync.WaitGroup
	for i, n := range nodes {
		running.Go(func() { _, errs[i] = n.try(commands) })
	}
	running.Wait()
	for i, n := range nodes {
		require.NoError(c.t, errs[i], "on %s", n.name)
	}
}

// command returns a call of nodes.sh in the checkout. It has no context, since it must also work during the clean-up.
func (c *cluster) command(verb string, args ...string) *exec.Cmd {
	root := harness.Root(c.t)
	command := exec.Command(filepath.Join(root, "test", "node", "nodes.sh"), slices.Concat([]string{verb, c.dir}, args)...)
	command.Dir = root
	command.Env = c.env
	return command
}

// script calls nodes.sh, and returns its standard output. An error holds all that it printed.
func (c *cluster) script(verb string, args ...string) (string, error) {
	command := c.command(verb, args...)
	// The guard waits for a call that may still start a machine. What runs on a machine ends with the machine.
	if verb != "run" {
		command.ExtraFiles = []*os.File{c.lifeline}
	}
	var stdout, stderr bytes.Buffer
	command.Stdout = &stdout
	command.Stderr = &stderr
	if err := command.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s %s: %w\n%s%s", verb, strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func (c *cluster) must(output string, err error) string {
	c.t.Helper()
	require.NoError(c.t, err)
	return output
}
