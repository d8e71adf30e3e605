package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// trustsCA is the annotation that lists, by SHA-256, the CAs in a node's kubeconfigs. No API shows those.
const trustsCA = "credkeeper.dev/trusts-ca"

func (i *inspection) checkNodes(ctx context.Context) (items []Item, err error) {
	changed, changeErr := i.changeForNewNodes(ctx)
	list := i.clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List
	_, err = paging.Each(ctx, list, metav1.ListOptions{}, func(node *metav1.PartialObjectMetadata) {
		if !changed.IsZero() && !node.CreationTimestamp.Time.Before(changed) {
			return
		}
		if problem := i.problemWithAnnotation(node.Annotations[trustsCA]); problem != "" {
			items = append(items, Item{Name: node.Name, Problem: problem, unknown: changeErr != nil, Fix: fmt.Sprintf(
				"put %s in its kubeconfigs, restart its kubelet, and run: kubectl annotate --overwrite node %s %s=%s",
				i.wanted(), node.Name, trustsCA, strings.Join(fingerprints(i.NewCA), ","))})
		}
	})
	return items, err
}

// changeForNewNodes returns from when a node that joins gets the right CAs, or zero if it still does not.
func (i *inspection) changeForNewNodes(ctx context.Context) (time.Time, error) {
	n, err := i.readNamespaces(ctx)
	system := n.byName[metav1.NamespaceSystem]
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
	changed := changeTime(info, clusterinfo.Key)
	if changed.IsZero() || changed.After(system.changed) {
		return changed, nil
	}
	return system.changed, nil
}

// problemWithAnnotation takes fingerprints as openssl prints them too, and the SHA-256 of the new CA's file.
func (i *inspection) problemWithAnnotation(value string) string {
	listed := strings.Fields(strings.NewReplacer("sha256:", "", ":", "", ",", " ").Replace(strings.ToLower(value)))
	if at := slices.Index(listed, i.NewCA.Digest.String()); at >= 0 {
		listed = slices.Replace(listed, at, at+1, fingerprints(i.NewCA)...)
	}
	if slices.ContainsFunc(fingerprints(i.NewCA), func(wanted string) bool { return !slices.Contains(listed, wanted) }) {
		return "is older than the change, and not annotated as trusting the new CA"
	}
	if i.Before == Finish && slices.ContainsFunc(listed, i.isOld) {
		return "is annotated as still trusting another CA"
	}
	return ""
}
