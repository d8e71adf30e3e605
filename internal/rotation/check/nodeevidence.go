package check

import (
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// This file decides what counts as evidence about a node. No API shows a node's files, and a node's age says nothing
// about them, so the evidence is a recent report or the operator's word.

type nodeStates struct {
	all    []*nodeState
	byName map[string]*nodeState
	// excepted are the nodes that Question.ExceptDownNodes leaves out.
	excepted sets.Set[string]
	err      error
}

type nodeState struct {
	*inventory.Node
	// Either evidence is the node's recent report, or noEvidence completes a sentence about why there is none.
	evidence   *nodereport.Report
	noEvidence string
	// predatesChange is set if the node is known to have joined when the cluster did not offer the right CAs.
	predatesChange bool
	// vouched is set if --provider-managed-nodes covers the node.
	vouched bool
}

// readNodes reads the nodes at its first call, and gives every later check the same result.
func (i *inspection) readNodes(ctx context.Context) (*nodeStates, error) {
	if i.nodes != nil {
		return i.nodes, i.nodes.err
	}
	err := i.inventory.Read(ctx, inventory.Nodes)
	i.nodes = &nodeStates{
		byName:   map[string]*nodeState{},
		excepted: sets.New[string](),
		err:      errors.Join(err, i.clockErr),
	}
	changed, changeErr := i.newNodesReadySince(ctx)
	for _, node := range i.inventory.Nodes {
		if node.Down && i.ExceptDownNodes {
			i.nodes.excepted.Insert(node.Name)
			continue
		}
		state := &nodeState{Node: node}
		switch {
		case node.Report == nil:
			state.noEvidence = node.NoReport.Error()
		case i.now.Sub(node.Report.Published) > i.MaxReportAge:
			state.noEvidence = "last reported " + i.ago(node.Report.Published) + ", beyond --max-report-age"
		default:
			state.evidence = node.Report
		}
		isNewer := !changed.IsZero() && !node.Created.Before(changed)
		state.predatesChange = !isNewer && changeErr == nil
		// Later steps change the bundle again, so by then only the new CA tells when the rotation began.
		// Any node from between that time and the change had to be replaced before the switch.
		isOfRotation := isNewer || (i.Before != Switch && node.Created.After(i.cas.newSince))
		state.vouched = i.ProviderManagedNodes && isOfRotation && state.evidence == nil
		i.nodes.all = append(i.nodes.all, state)
		i.nodes.byName[node.Name] = state
	}
	return i.nodes, i.nodes.err
}

// needsReport reports whether a node leaves a check without an answer. Whoever waives the nodes needs no reports.
func (i *inspection) needsReport(node *nodeState) bool {
	return node.evidence == nil && !node.vouched && !slices.Contains(i.Ignore, "nodes")
}

// item returns an item about a node, or about something on it. If the node is down, the item says so first.
func (n *nodeState) item(name, problem, fix string) Item {
	if n.Down {
		problem += ", and " + n.Name + " is down"
		fix = "bring the node back or delete it. Once it is back, " + fix
	}
	return Item{Name: name, Problem: problem, Fix: fix}
}

// unreported returns the item for something that only the node's missing report could show.
func (n *nodeState) unreported(name, what string) Item {
	item := n.item(name, what+" is not known, since the node "+n.noEvidence, inventory.HowToReport)
	item.unknown = true
	return item
}

// kubeletStartedAfter reports whether the node's kubelet is known to have started after a time.
// started is when, or zero if the node itself is younger than that time.
func (n *nodeState) kubeletStartedAfter(at time.Time) (started time.Time, isKnown bool) {
	if n.Created.After(at) {
		return time.Time{}, true
	}
	// Even an old report proves that.
	if n.Report == nil {
		return time.Time{}, false
	}
	started = n.Report.ServerTime(n.Report.Kubelet.Started)
	return started, started.After(at)
}

// newNodesReadySince returns since when a node that joins gets the right CAs: the later of the changes to
// kube-system's bundle and to cluster-info. It is zero if either is still wrong, or its time is not known.
func (i *inspection) newNodesReadySince(ctx context.Context) (time.Time, error) {
	if !i.Kind.IsClusterCA() {
		return time.Time{}, nil
	}
	namespaces, err := i.readNamespaces(ctx)
	system := namespaces.byName[metav1.NamespaceSystem]
	if err != nil || system.problem != "" || system.changed.IsZero() {
		return time.Time{}, err
	}
	info, problem, err := i.readClusterInfo(ctx)
	switch {
	case err != nil || problem != "":
		return time.Time{}, err
	case info == nil:
		return system.changed, nil
	}
	changed := bundle.ChangeTime(info, clusterinfo.Key)
	if changed.IsZero() || changed.After(system.changed) {
		return changed, nil
	}
	return system.changed, nil
}
