package rotation_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

// world is a cluster and its driver. The gates' checks always pass in it, so that decide alone keeps it safe.
type world struct {
	*authorities
	t     testing.TB
	fail  func(format string, args ...any)
	nodes []*modelNode
	// published is what a node that joins gets to trust, and namesStandIns is set while kubeadm-config does.
	published     cas
	namesStandIns bool

	record        rotation.Record
	open          string
	withoutAbsent bool
	// checked has the phases whose gates have been passed in the present direction.
	checked []string
}

type modelNode struct {
	rotation.Node
	disk disk
	// reported is the disk as it was at the node's last report.
	reported disk
}

func newWorld(t testing.TB, a *authorities, controlPlanes, workers int) *world {
	w := &world{authorities: a, t: t, fail: t.Fatalf, published: oldCA}
	for range controlPlanes {
		w.add(controlPlaneDisk())
	}
	for range workers {
		w.add(workerDisk())
	}
	return w
}

func (w *world) add(d disk) {
	node := &inventory.Node{Name: fmt.Sprint("node", len(w.nodes)), ControlPlane: d.signer != 0}
	w.nodes = append(w.nodes, &modelNode{Node: rotation.Node{Node: node}, disk: d})
}

// join adds a node by way of the first control plane.
func (w *world) join(asControlPlane bool) {
	first := w.nodes[0].disk
	if !asControlPlane {
		w.add(disk{clientCAs: w.published, serverCAs: w.published, kubelet: first.signer})
		return
	}
	// kubeadm copies ca.crt, and puts only the signer into each kubeconfig.
	w.add(disk{
		clientCAs: first.clientCAs, serverCAs: first.signer, lacksStandIns: w.namesStandIns,
		kubelet: first.signer, serving: first.signer, signer: first.signer,
	})
}

func (w *world) restartDriver() {
	w.open = ""
	for _, node := range w.nodes {
		node.Fresh = false
	}
}

func (w *world) turnRound() {
	if kind.CanUndo(&w.record) {
		w.restartDriver()
		w.record.Undoing, w.record.Passed, w.checked = !w.record.Undoing, "", nil
	}
}

func (w *world) setDown(node *modelNode, down bool) { node.Down, node.Fresh = down, false }

func (w *world) publish(node *modelNode) {
	node.Report, node.reported, node.Fresh = w.reportOf(node.disk), node.disk, true
}

func (w *world) next() (rotation.Phase, rotation.Next) {
	to := targetOf(&w.record)
	seen := rotation.Seen{ClusterUnmet: map[string]string{}, Passed: w.record.Passed, Open: w.open, WithoutAbsent: w.withoutAbsent}
	for _, node := range w.nodes {
		seen.Nodes = append(seen.Nodes, &node.Node)
	}
	plan := w.planOf(w.t, w.record)
	for _, phase := range plan {
		lacksStandIns := !w.namesStandIns && w.record.Passed != string(nodestep.CleanUp)
		if phase.Cluster != nil && map[nodestep.Step]bool{
			nodestep.Trust:   w.published&to == 0 || lacksStandIns,
			nodestep.Drop:    w.published != to,
			nodestep.CleanUp: w.namesStandIns,
		}[phase.Step] {
			seen.ClusterUnmet[phase.Name()] = "to edit"
		}
	}
	next := rotation.Decide(plan, seen)
	return plan[next.Phase], next
}

// move does what the driver decides, as the Runner does. With powerCut, each step ends once it has its journal.
func (w *world) move(powerCut bool) (isOver bool) {
	phase, next := w.next()
	nodes := slices.DeleteFunc(slices.Clone(w.nodes), func(n *modelNode) bool { return !slices.Contains(next.Nodes, &n.Node) })
	switch next.Action {
	case rotation.Finish:
		w.expectFinished()
		return true
	case rotation.Refresh:
		for _, node := range nodes {
			w.publish(node)
		}
	case rotation.CheckGate:
		if slices.ContainsFunc(w.nodes, func(n *modelNode) bool { return !n.Down && !n.Fresh }) {
			w.fail("the gate before %s is checked on an old report", phase.Name())
		}
		if len(nodes) == 0 {
			w.open, w.record.Passed, w.checked = phase.Name(), phase.Name(), append(w.checked, phase.Name())
		}
	case rotation.RunStep, rotation.ChangeCluster:
		w.expectSafe(phase, nodes)
		plan := w.planOf(w.t, w.record)
		if plan.Index(w.open) > next.Phase {
			w.open = ""
		}
		if !w.record.Undoing && plan.Index(w.record.Reached) < next.Phase {
			w.record.Reached = phase.Name()
		}
		w.change(phase.Step, nodes, powerCut)
	}
	return false
}

// change does a step on some nodes, or with none in the cluster's API.
func (w *world) change(step nodestep.Step, nodes []*modelNode, powerCut bool) {
	to := targetOf(&w.record)
	switch {
	case len(nodes) > 0:
	case step == nodestep.Trust:
		w.published, w.namesStandIns = w.published|to, w.record.Passed != string(nodestep.CleanUp)
	case step == nodestep.Drop:
		w.published &= to
	case step == nodestep.CleanUp:
		w.namesStandIns = false
	}
	for _, node := range nodes {
		var err error
		if node.disk, err = node.disk.begun(step, to); err != nil {
			w.fail("%s refuses %s: %v", node.Name, step, err)
		}
		if powerCut {
			w.setDown(node, true)
			continue
		}
		node.disk = node.disk.finished()
		w.publish(node)
	}
}

// expectSafe has the properties that must hold whenever a phase changes some nodes, or with none the cluster.
func (w *world) expectSafe(phase rotation.Phase, changed []*modelNode) {
	to := targetOf(&w.record)
	plan := w.planOf(w.t, w.record)
	isThisOrLater := func(name string) bool { return plan.Index(name) >= plan.Index(phase.Name()) }
	if phase.Gate != nil && !slices.ContainsFunc(w.checked, isThisOrLater) {
		w.fail("%s is begun without its gate", phase.Name())
	}
	for _, node := range changed {
		if node.Down || !node.Fresh || (node.ControlPlane && len(changed) > 1) {
			w.fail("%s does %s while it is down, on an old report, or together with another node", node.Name, phase.Name())
		}
	}
	for _, node := range w.nodes {
		switch {
		case node.Down && node.ControlPlane && !phase.EndsLockout:
			w.fail("%s goes on while the control plane %s is down", phase.Name(), node.Name)
		case node.Down && w.withoutAbsent:
		case node.Report == nil && phase.Gate != nil && !phase.EndsLockout:
			w.fail("%s goes on, and %s has never reported", phase.Name(), node.Name)
		case node.Report == nil:
		case phase.Step == nodestep.Serve && node.reported.trusts()&to == 0:
			w.fail("a server switches to a CA that %s does not trust: %+v", node.Name, node.reported)
		case phase.Step == nodestep.Renew && node.ControlPlane && node.disk.signer != to:
			w.fail("a kubelet is renewed while %s signs with the other CA", node.Name)
		case phase.Step == nodestep.Drop && node.reported.needs() != to:
			w.fail("a CA is dropped that %s needs: %+v", node.Name, node.reported)
		case phase.Step == nodestep.CleanUp && node.reported.clientCAs|node.reported.serverCAs != to:
			w.fail("the way back is removed while %s has the other CA: %+v", node.Name, node.reported)
		}
	}
}

func (w *world) expectFinished() {
	to := targetOf(&w.record)
	for _, node := range w.nodes {
		want := disk{clientCAs: to, serverCAs: to, kubelet: to}
		if node.ControlPlane {
			want.serving, want.signer = to, to
		}
		// A node that is down is known by its report.
		got := map[bool]disk{false: node.disk, true: node.reported}[node.Down]
		if got != want && (!node.Down || !w.withoutAbsent) {
			w.fail("the driver has finished, and %s is %+v", node.Name, got)
		}
	}
	if w.published != to || w.namesStandIns {
		w.fail("the driver has finished, and the cluster's API has not")
	}
}

// moveUntil drives until the driver is about to change something in a phase, or has finished.
func (w *world) moveUntil(step nodestep.Step) {
	for range 200 {
		phase, next := w.next()
		if phase.Step == step && next.Action == rotation.RunStep || w.move(false) {
			return
		}
	}
	phase, next := w.next()
	w.fail("the driver is stuck in %s: %+v", phase.Name(), next)
}

// happen lets one random thing happen.
func (w *world) happen(t *rapid.T) (isOver bool) {
	const mostNodes = 7
	anyNode := func() *modelNode { return w.nodes[rapid.IntRange(0, len(w.nodes)-1).Draw(t, "node")] }
	events := []string{"moves", "moves", "moves", "move", "power cut", "crash", "down", "up", "all up", "join", "turn"}
	switch rapid.SampledFrom(events).Draw(t, "event") {
	case "moves":
		for range rapid.IntRange(2, 8).Draw(t, "count") {
			isOver = isOver || w.move(false)
		}
	case "move":
		return w.move(false)
	case "power cut":
		return w.move(true)
	case "crash":
		w.restartDriver()
	case "down":
		w.setDown(anyNode(), true)
	case "up":
		w.setDown(anyNode(), false)
	case "all up":
		w.bringAllBack()
	case "join":
		if len(w.nodes) < mostNodes {
			w.join(rapid.Bool().Draw(t, "control plane"))
		}
	case "turn":
		w.turnRound()
	}
	return isOver
}

func (w *world) bringAllBack() {
	for _, node := range w.nodes {
		if node.Down {
			w.setDown(node, false)
		}
	}
}

func TestNoOrderOfEventsBreaksAReportedNode(t *testing.T) {
	a := newAuthorities(t)
	// Each phase is a starting point, since random events alone seldom get far.
	for _, start := range nodestep.Steps()[1:] {
		for _, withoutAbsent := range []bool{false, true} {
			t.Run(fmt.Sprintf("from %s, without absent nodes %v", start, withoutAbsent), func(t *testing.T) {
				rapid.Check(t, func(r *rapid.T) {
					w := newWorld(t, a, rapid.IntRange(1, 3).Draw(r, "control planes"), rapid.IntRange(0, 2).Draw(r, "workers"))
					w.fail, w.withoutAbsent = r.Fatalf, withoutAbsent
					w.moveUntil(start)
					for range 60 {
						if w.happen(r) {
							return
						}
					}
					w.bringAllBack()
					w.moveUntil("the end")
				})
			})
		}
	}
}

func TestUndoSwitchesBackWhileWorkersAreLockedOut(t *testing.T) {
	for _, reached := range []nodestep.Step{nodestep.Sign, nodestep.Renew, nodestep.Drop} {
		w := newWorld(t, newAuthorities(t), 2, 1)
		w.moveUntil(reached)
		w.move(false)
		w.join(false)
		w.setDown(w.nodes[2], true)
		w.setDown(w.nodes[3], true)
		w.turnRound()
		w.moveUntil(nodestep.Sign)
		expect.Equal(t, "what is served", w.nodes[0].disk.serving|w.nodes[1].disk.serving, oldCA)
	}
}

func TestUndoWaitsForANodeThatHasDroppedTheOldCA(t *testing.T) {
	w := newWorld(t, newAuthorities(t), 1, 2)
	w.moveUntil(nodestep.CleanUp)
	w.setDown(w.nodes[2], true)
	w.turnRound()
	for range 20 {
		w.move(false)
	}
	phase, next := w.next()
	expect.Equal(t, "the phase", phase.Step, nodestep.Serve)
	expect.Equal(t, "waited for", rotation.Names(next.Nodes), []string{"node2"})
}

func TestGateIsCheckedAgainUnlessItsPhaseHasBegun(t *testing.T) {
	for moves, want := range []int{2, 1} {
		w := newWorld(t, newAuthorities(t), 2, 1)
		w.moveUntil(nodestep.Serve)
		for range moves {
			w.move(false)
		}
		w.restartDriver()
		w.moveUntil(nodestep.Sign)
		expect.Equal(t, "times the gate was passed", len(w.checked), want)
	}
}

func TestOperatorMayWaiveAWorkerThatIsDown(t *testing.T) {
	w := newWorld(t, newAuthorities(t), 1, 2)
	w.setDown(w.nodes[1], true)
	w.withoutAbsent = true
	w.moveUntil("the end")
	expect.Equal(t, "what the other worker trusts", w.nodes[2].disk.trusts(), newCA)
}
