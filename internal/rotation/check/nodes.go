package check

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// thenReport ends each fix that is done on a node, since the checks see only the node's last report.
const thenReport = ", and then " + inventory.HowToReport

// checkNodes names each node that is not known to trust the right CAs.
func (i *inspection) checkNodes(ctx context.Context) (items []Item, err error) {
	nodes, err := i.readNodes(ctx)
	for _, node := range nodes.all {
		item := i.checkUnreportedNode(node)
		if node.evidence != nil {
			item = i.checkReportedNode(node)
		}
		if item.Problem != "" {
			items = append(items, item)
		}
	}
	return items, err
}

// checkReportedNode judges a node by its report. The item has no Problem if nothing is wrong.
func (i *inspection) checkReportedNode(node *nodeState) Item {
	report := node.evidence
	asOf := " (reported " + i.ago(report.Published) + ")"
	pathsByProblem := map[string][]string{}
	hasKubeconfig := false
	for _, file := range report.Files {
		if !i.trustsCluster(file) {
			continue
		}
		hasKubeconfig = hasKubeconfig || file.Role == nodereport.Kubeconfig
		if problem := i.problemWithCAs(file.CAs); problem != "" {
			pathsByProblem[problem] = append(pathsByProblem[problem], file.Path)
		}
	}
	var problems []string
	for _, problem := range slices.Sorted(maps.Keys(pathsByProblem)) {
		problems = append(problems, problem+" in "+strings.Join(pathsByProblem[problem], ", "))
	}
	if len(problems) > 0 {
		fix := "put " + i.wantedCAs() + " in those files, restart its kubelet" + thenReport
		return node.item(node.Name, strings.Join(problems, "; ")+asOf, fix)
	}
	if stale := report.Kubelet.Stale; len(stale) > 0 {
		problem := "its kubelet started before the last change to " + strings.Join(stale, ", ") + asOf
		return node.item(node.Name, problem, "restart its kubelet"+thenReport)
	}

	var item Item
	if len(report.Unreadable) > 0 {
		failure := report.Unreadable[0]
		problem := "could not report on " + failure.Path + ": " + failure.Reason
		item = node.item(node.Name, problem, "mend that file"+thenReport)
	} else if !hasKubeconfig {
		item = node.item(node.Name, "reports no kubeconfig for this cluster", "start its kubelet"+thenReport)
	}
	item.unknown = true
	return item
}

// kubeadmKubeconfigs are the files that kubeadm writes for the node's own cluster.
var kubeadmKubeconfigs = []string{
	"admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf", "kubelet.conf",
}

// trustsCluster reports whether a node's file holds CAs by which to verify this cluster's servers or clients.
func (i *inspection) trustsCluster(file nodereport.File) bool {
	switch {
	case len(file.CAs) == 0:
		return false
	case file.Role == nodereport.ClusterCA:
		return i.holdsRotatingCA(file) || !i.cas.hasSeparateClientCA
	case file.Role == nodereport.Kubeconfig:
		return i.takesPart(file) || slices.Contains(kubeadmKubeconfigs, path.Base(file.Path))
	}
	return false
}

func (i *inspection) holdsRotatingCA(file nodereport.File) bool {
	return slices.ContainsFunc(file.CAs, func(ca certfacts.Certificate) bool { return i.cas.includes(ca.Key) })
}

// takesPart reports whether a file holds the new or an outgoing CA, or a certificate from one of them.
func (i *inspection) takesPart(file nodereport.File) bool {
	return i.holdsRotatingCA(file) ||
		(file.Certificate != nil && slices.ContainsFunc(file.Certificate.SignedBy, i.cas.includes))
}

// checkUnreportedNode judges a node by the operator's word. The item has no Problem if nothing is wrong.
func (i *inspection) checkUnreportedNode(node *nodeState) Item {
	problem := i.problemWithAnnotation(node.TrustsCA)
	isAnnotated := strings.TrimSpace(node.TrustsCA) != ""
	if problem == "" || (node.vouched && !isAnnotated) {
		return Item{}
	}
	fix := fmt.Sprintf("put %s in its kubeconfigs, restart its kubelet%s. "+
		"Where that cannot be run, vouch for it: kubectl annotate --overwrite node %s %s=%s",
		i.wantedCAs(), thenReport, node.Name, inventory.TrustsCAAnnotation, strings.Join(fingerprints(i.NewCA), ","))
	if !node.predatesChange && !isAnnotated {
		fix += ", or pass --provider-managed-nodes"
	}
	item := node.item(node.Name, node.noEvidence+", and "+problem, fix)
	item.unknown = !isAnnotated && !node.predatesChange
	return item
}

// problemWithAnnotation says what is wrong with the annotation trusts-ca at this step, or returns "".
// It also accepts fingerprints as openssl prints them, and the SHA-256 of the new CA's file.
func (i *inspection) problemWithAnnotation(value string) string {
	listed := strings.Fields(strings.NewReplacer("sha256:", "", ":", "", ",", " ").Replace(strings.ToLower(value)))
	if at := slices.Index(listed, i.NewCA.Digest.String()); at >= 0 {
		listed = slices.Replace(listed, at, at+1, fingerprints(i.NewCA)...)
	}
	isMissing := func(fingerprint string) bool { return !slices.Contains(listed, fingerprint) }
	if slices.ContainsFunc(fingerprints(i.NewCA), isMissing) {
		return "is not annotated as trusting the new CA"
	}
	if i.Before == Finish && slices.ContainsFunc(listed, i.isOld) {
		return "is annotated as still trusting another CA"
	}
	return ""
}
