package check

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// checkStaticPods names each static pod that still works with an earlier content of one of its node's files.
func (i *inspection) checkStaticPods(ctx context.Context) (items []Item, err error) {
	nodes, err := i.readNodes(ctx)
	for _, node := range nodes.all {
		if node.evidence != nil {
			items = append(items, i.staleStaticPods(node)...)
		}
	}
	if !slices.ContainsFunc(nodes.all, i.needsReport) {
		return items, err
	}
	pods := i.scanPods(ctx)
	for _, pod := range pods.addedStaticPods {
		if node := nodes.byName[pod.node]; node != nil && i.needsReport(node) {
			items = append(items, node.unreported(pod.node+"/"+pod.name, "what it has read in /etc/kubernetes"))
		}
	}
	return items, errors.Join(err, pods.err)
}

func (i *inspection) staleStaticPods(node *nodeState) (items []Item) {
	for _, pod := range node.evidence.StaticPods {
		var stale []string
		for _, file := range node.evidence.Files {
			if slices.Contains(pod.Stale, file.Path) && (file.Role == nodereport.ClusterCA || i.takesPart(file)) {
				stale = append(stale, file.Path)
			}
		}
		if len(stale) > 0 {
			items = append(items, node.item(
				node.Name+"/"+path.Base(pod.Name),
				"started before the last change to "+strings.Join(slices.Compact(stale), ", "),
				"restart it by moving its manifest away and back"+thenReport))
		}
	}
	return items
}

// staticPod is a static pod, by the name in its manifest.
type staticPod struct{ node, name string }

// addedStaticPod recognizes the mirror of a static pod that is not kubeadm's, and that mounts kubeadm's files.
func addedStaticPod(pod *corev1.Pod) (added staticPod, isAdded bool) {
	_, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	added = staticPod{node: pod.Spec.NodeName, name: strings.TrimSuffix(pod.Name, "-"+pod.Spec.NodeName)}
	mountsFiles := slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.HostPath != nil && strings.HasPrefix(path.Clean(volume.HostPath.Path)+"/", "/etc/kubernetes/")
	})
	// kubeadm's own pods are restarted by whoever changes the node's kubeconfigs, and so trusts-ca covers them.
	return added, isMirror && mountsFiles && !slices.Contains(nodereport.ControlPlanePods, added.name)
}
