package inventory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// TrustsCAAnnotation is where an operator lists, by SHA-256, the CAs that a node without a report trusts.
const TrustsCAAnnotation = "credkeeper.dev/trusts-ca"

// HowToReport says how a node gets a report.
const HowToReport = "run as root on the node: credkeeper node report --publish"

// Node is a node, and what it says about itself.
type Node struct {
	Name         string
	Created      time.Time
	ControlPlane bool
	// Addresses are those from which the node's own calls may come.
	Addresses []string
	// Down is set if the kubelet has stopped reporting to the API server.
	Down bool
	// TrustsCA is the value of TrustsCAAnnotation.
	TrustsCA string
	// Either Report is set, or NoReport completes a sentence about the node that says why not.
	Report   *nodereport.Report
	NoReport error
}

func (inv *Inventory) readNodes(ctx context.Context) error {
	_, err := paging.Each(ctx, inv.clients.Core.Nodes().List, metav1.ListOptions{}, func(object *corev1.Node) {
		node := NodeOf(object)
		inv.Nodes = append(inv.Nodes, node)
		if node.Report != nil {
			inv.addReport(node)
		}
	})
	inv.noteMissingReports()
	return err
}

// NodeOf reads what a Node says about itself.
func NodeOf(object *corev1.Node) *Node {
	node := &Node{
		Name:     object.Name,
		Created:  object.CreationTimestamp.Time,
		TrustsCA: object.Annotations[TrustsCAAnnotation],
		Down: slices.ContainsFunc(object.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionUnknown
		}),
	}
	_, node.ControlPlane = object.Labels["node-role.kubernetes.io/control-plane"]
	for _, address := range object.Status.Addresses {
		node.Addresses = append(node.Addresses, address.Address)
	}
	if node.ControlPlane {
		node.Addresses = append(node.Addresses, "127.0.0.1", "::1")
	}
	node.Report, node.NoReport = nodereport.Of(object)
	return node
}

func (inv *Inventory) addReport(node *Node) {
	// The kubelet's kubeconfig refers to a file that is in the report too, and that is the one to name.
	files := slices.Clone(node.Report.Files)
	slices.SortStableFunc(files, func(a, b nodereport.File) int {
		last := map[nodereport.Role]int{nodereport.Kubeconfig: 1}
		return cmp.Compare(last[a.Role], last[b.Role])
	})
	kubelets := sets.New[string]()
	for _, file := range files {
		location := node.Name + ":" + file.Path
		inv.addCAs(Nodes, location, file.CAs)
		if file.Certificate == nil || kubelets.Has(file.Certificate.SHA256) {
			continue
		}
		stored := node.Report.ServerTime(file.Changed)
		certificate := Certificate{Certificate: *file.Certificate, Stored: stored, Node: node}
		switch file.Role {
		case nodereport.KubeletClient:
			kubelets.Insert(certificate.SHA256)
		case nodereport.KubeletServing:
			certificate.Usage = certfacts.Serving
		}
		inv.add(Nodes, location, certificateCredential(certificate))
	}
	for _, failure := range node.Report.Unreadable {
		inv.note(node.Name+":"+failure.Path, failure.Reason)
	}
}

// noteMissingReports adds one gap for each reason why nodes have no report, and one for reports that are old.
func (inv *Inventory) noteMissingReports() {
	const old = 7 * 24 * time.Hour
	byReason := map[string][]string{}
	for _, node := range inv.Nodes {
		reason := "has a report that is over a week old"
		if node.Report == nil {
			reason = node.NoReport.Error()
		} else if time.Since(node.Report.Published) < old {
			continue
		}
		byReason[reason] = append(byReason[reason], node.Name)
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		inv.note(string(Nodes), fmt.Sprintf("%s %s: %s", eachOf(byReason[reason]), reason, HowToReport))
	}
}

// eachOf names a few things as the subject of a verb in the singular.
func eachOf(names []string) string {
	const most = 20
	switch {
	case len(names) == 1:
		return names[0]
	case len(names) > most:
		return fmt.Sprintf("each of %s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return "each of " + strings.Join(names, ", ")
}
