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

// trustsCA is the annotation in which an operator lists, by SHA-256, the CAs in a node's kubeconfigs.
// No API shows those kubeconfigs.
const trustsCA = "credkeeper.dev/trusts-ca"

// checkNodes names each node that joined before the change, and whose annotation does not list the right CAs.
func (i *inspection) checkNodes(ctx context.Context) (items []Item, err error) {
	changed, changeErr := i.newNodesReadySince(ctx)
	list := i.clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List
	_, err = paging.Each(ctx, list, metav1.ListOptions{}, func(node *metav1.PartialObjectMetadata) {
		if !changed.IsZero() && !node.CreationTimestamp.Time.Before(changed) {
			return
		}
		if problem := i.problemWithAnnotation(node.Annotations[trustsCA]); problem != "" {
			fix := fmt.Sprintf(
				"put %s in its kubeconfigs, restart its kubelet, and run: kubectl annotate --overwrite node %s %s=%s",
				i.wantedCAs(), node.Name, trustsCA, strings.Join(fingerprints(i.NewCA), ","))
			items = append(items, Item{Name: node.Name, Problem: problem, Fix: fix, unknown: changeErr != nil})
		}
	})
	return items, err
}

// newNodesReadySince returns since when a node that joins gets the right CAs: the later of the changes to
// kube-system's bundle and to cluster-info. It is zero if either is still wrong, or its time is not known.
func (i *inspection) newNodesReadySince(ctx context.Context) (time.Time, error) {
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
	changed := changeTime(info, clusterinfo.Key)
	if changed.IsZero() || changed.After(system.changed) {
		return changed, nil
	}
	return system.changed, nil
}

// problemWithAnnotation says what is wrong with a value of trustsCA at this step, or returns "".
// It also accepts fingerprints as openssl prints them, and the SHA-256 of the new CA's file.
func (i *inspection) problemWithAnnotation(value string) string {
	listed := strings.Fields(strings.NewReplacer("sha256:", "", ":", "", ",", " ").Replace(strings.ToLower(value)))
	if at := slices.Index(listed, i.NewCA.Digest.String()); at >= 0 {
		listed = slices.Replace(listed, at, at+1, fingerprints(i.NewCA)...)
	}
	isMissing := func(fingerprint string) bool { return !slices.Contains(listed, fingerprint) }
	if slices.ContainsFunc(fingerprints(i.NewCA), isMissing) {
		return "is older than the change, and not annotated as trusting the new CA"
	}
	if i.Before == Finish && slices.ContainsFunc(listed, i.isOld) {
		return "is annotated as still trusting another CA"
	}
	return ""
}
