package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// checkPods names each workload with a running container that may have read the CAs before the change.
func (i *inspection) checkPods(ctx context.Context) (items []Item, err error) {
	scan := i.scanPods(ctx)
	for owner, pods := range scan.stale {
		items = append(items, i.staleWorkload(owner, pods))
	}
	return items, scan.err
}

func (i *inspection) staleWorkload(owner workload, pods []stalePod) Item {
	var reachable []string
	downNodes := sets.New[string]()
	for _, pod := range pods {
		if node := i.nodes.byName[pod.node]; node != nil && node.Down {
			downNodes.Insert(pod.node)
		} else {
			reachable = append(reachable, pod.name)
		}
	}
	change := "both CAs"
	if i.Kind == nodestep.AccountKey {
		change = "a token from the new key"
	} else if i.Before == Finish {
		change = "the old CA's removal"
	}
	item := Item{
		Name:    owner.namespace + "/" + owner.kind + "/" + owner.name,
		Problem: fmt.Sprintf("%d of its pods started before %s could reach them", len(pods), change),
		Fix:     owner.restartCommand(reachable),
	}
	from := pods[0].from[0]
	source := "its namespace's ConfigMap"
	if from.location != "" {
		source = from.location
		item.Problem += " through " + source
	}
	if !from.isWrong && from.changed.IsZero() {
		item.Problem = source + " has no managedFields to tell when it changed"
		item.unknown = true
	}
	if owner.rollsOut && len(reachable) > 0 {
		item.Restart, item.NextPod = restartOf(owner, pods), slices.Min(reachable)
	}
	if downNodes.Len() > 0 {
		names := strings.Join(sets.List(downNodes), ", ")
		item.Problem += fmt.Sprintf(", %d of them on a node that is down (%s)", len(pods)-len(reachable), names)
		if len(reachable) == 0 {
			item.Fix = "bring back or delete " + names
		}
	}
	return item
}

// restartOf returns nil while a new pod would read the wrong CAs too.
func restartOf(owner workload, pods []stalePod) *Restart {
	restart := &Restart{Namespace: owner.namespace, Kind: owner.kind, Name: owner.name}
	for _, pod := range pods {
		for _, from := range pod.from {
			if from.isWrong || from.changed.IsZero() {
				return nil
			}
			if from.changed.After(restart.After) {
				restart.After = from.changed
			}
		}
	}
	return restart
}
