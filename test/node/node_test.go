package node

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// patience covers a static pod's restart, or the kubelet's delivery of a volume, on a busy machine.
const patience = 4 * time.Minute

// node is one machine of a cluster. It has its own /etc, /var/lib, /var/log and home, and shares the other files.
type node struct {
	*cluster
	name string
}

// node returns the machine with a name such as cp2 or w3, which need not have been started.
func (c *cluster) node(name string) *node { return &node{cluster: c, name: name} }

// address returns the node's IP address.
func (n *node) address() string { return "192.0.2." + n.name[len(n.name)-1:] }

// home returns the path of the node's ~, which is valid on every node and for the test.
func (n *node) home() string { return filepath.Join(n.dir, n.name) }

// stop cuts the node's power.
func (n *node) stop() {
	n.t.Helper()
	n.must(n.script("stop", n.name))
}

// start boots a stopped node, or a new machine that has not joined.
func (n *node) start() {
	n.t.Helper()
	n.must(n.script("start", n.name))
}

// join boots a new machine, joins it with a new token, and waits until it is Ready.
func (n *node) join() {
	n.t.Helper()
	n.must(n.script("join", n.name))
}

// try runs shell commands on the node, in the checkout, and returns their standard output.
// An error holds all that they printed.
func (n *node) try(commands string) (string, error) {
	return n.script("run", n.name, "bash", "-eo", "pipefail", "-c", commands)
}

// run is try for commands that must succeed.
func (n *node) run(commands string) string {
	n.t.Helper()
	return n.must(n.try(commands))
}

// await repeats shell commands until they succeed.
func (n *node) await(commands string) {
	n.t.Helper()
	n.eventually(commands, func() error {
		_, err := n.try(commands)
		return err
	})
}

// awaitFailure repeats shell commands until they fail with a message.
func (n *node) awaitFailure(commands, message string) {
	n.t.Helper()
	n.eventually(commands+" to fail with: "+message, func() error {
		_, err := n.try(commands)
		switch {
		case err == nil:
			return errors.New("it succeeds")
		case strings.Contains(err.Error(), message):
			return nil
		}
		return err
	})
}

// eventually waits until check returns nil. It tries only once a second, since a check here starts programs.
func (c *cluster) eventually(what string, check func() error) {
	c.t.Helper()
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	harness.EventuallyWithin(c.t, patience, what, func() error {
		err := check()
		if err != nil {
			<-tick.C
		}
		return err
	})
}

// log returns a file of the node's /var/log, or "" if there is none yet.
func (n *node) log(name string) string {
	content, err := os.ReadFile(filepath.Join(n.home(), "var", "log", name))
	if !errors.Is(err, os.ErrNotExist) {
		require.NoError(n.t, err)
	}
	return string(content)
}
