package check

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// podScan is what one pass over the pods has found, for the checks pods, settle and static-pods.
type podScan struct {
	stale map[workload][]stalePod
	// pinning has, for each namespace, the nodes whose kubelets may still serve an earlier, immutable ConfigMap.
	pinning map[string]sets.Set[string]
	// followed has the time of the last change to each trust store that a pod reads again and again.
	followed        map[string]time.Time
	addedStaticPods []staticPod
	err             error

	stores map[storeName][]inventory.TrustStore
}

type storeName struct {
	isSecret bool
	cache.ObjectName
}

// stalePod is a pod with a container that may have read the CAs, or a token, before they were right.
type stalePod struct {
	name, node string
	from       []heldCopy
}

// heldCopy is a copy of the CAs, or a token, that a pod reads.
type heldCopy struct {
	// location is empty for the namespace's kube-root-ca.crt, and for the pod's own token.
	location string
	isWrong  bool
	// changed is a time by which the copy had its content, or zero if that is not known.
	changed time.Time
}

// scanPods reads the pods at its first call, and gives every later check the same result.
func (i *inspection) scanPods(ctx context.Context) *podScan {
	if i.pods != nil {
		return i.pods
	}
	scan := &podScan{
		stale:    map[workload][]stalePod{},
		pinning:  map[string]sets.Set[string]{},
		followed: map[string]time.Time{},
		stores:   i.storesForPods(ctx),
	}
	i.pods = scan
	if _, scan.err = i.readNamespaces(ctx); scan.err != nil {
		return scan
	}
	_, _ = i.readNodes(ctx) // A node that could not be read counts as up, and as having no report.
	unfinished := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	_, scan.err = paging.Each(ctx, i.clients.Core.Pods("").List, unfinished, i.scanPod)
	return scan
}

// storesForPods indexes the legacy tokens' CAs and the kubeconfigs that a pod can mount.
func (i *inspection) storesForPods(ctx context.Context) map[storeName][]inventory.TrustStore {
	// The checks legacy-secrets and stored-kubeconfigs report a failure.
	_ = i.inventory.Read(ctx, inventory.Secrets, inventory.ConfigMaps)
	stores := map[storeName][]inventory.TrustStore{}
	for _, store := range i.inventory.TrustStores {
		isLocal := store.Source == inventory.Secrets || store.Source == inventory.ConfigMaps
		// The token in an issued kubeconfig expires, so whoever uses that kubeconfig reads it again.
		if isLocal && !store.Issued && (i.Kind.IsClusterCA() || i.hasRotatingCA(store)) {
			name := storeName{isSecret: store.Source == inventory.Secrets, ObjectName: store.Object}
			stores[name] = append(stores[name], store)
		}
	}
	return stores
}

func (i *inspection) scanPod(pod *corev1.Pod) {
	if i.nodes.excepted.Has(pod.Spec.NodeName) {
		return
	}
	if added, isAdded := addedStaticPod(pod); isAdded {
		i.pods.addedStaticPods = append(i.pods.addedStaticPods, added)
	}
	// A namespace that is not active is terminating, or newer than the list. Its pods need no restart.
	if _, isActive := i.namespaces.byName[pod.Namespace]; !isActive {
		return
	}
	var stale []heldCopy
	for _, read := range readingsOf(pod, reloadsCA) {
		for _, from := range i.copiesIn(pod, read.reference) {
			if !read.repeats && i.isTooEarly(pod, read.at, from) {
				stale = append(stale, from)
			} else if read.repeats && from.location != "" && !from.isWrong {
				i.pods.followed[from.location] = from.changed
			}
		}
	}
	if len(stale) > 0 {
		owner := workloadOf(pod)
		i.pods.stale[owner] = append(i.pods.stale[owner], stalePod{pod.Name, pod.Spec.NodeName, stale})
	}
}

// copiesIn returns the copies of the CAs that a pod gets from one ConfigMap or Secret.
func (i *inspection) copiesIn(pod *corev1.Pod, from reference) (copies []heldCopy) {
	if !from.isSecret && from.name == bundle.ConfigMapName && i.Kind.IsClusterCA() {
		return i.rootCAOf(pod)
	}
	for _, store := range i.pods.stores[storeName{from.isSecret, cache.NewObjectName(pod.Namespace, from.name)}] {
		if len(from.keys) == 0 || slices.Contains(from.keys, store.Key) {
			isWrong := i.problemWithBundle(store.Trusts) != ""
			copies = append(copies, heldCopy{location: store.Location, isWrong: isWrong, changed: store.Changed})
		}
	}
	return copies
}

// rootCAOf returns kube-root-ca.crt as a pod's kubelet serves it, or nothing if that has always been right.
// It notes a kubelet that may serve an earlier ConfigMap.
func (i *inspection) rootCAOf(pod *corev1.Pod) []heldCopy {
	namespace := i.namespaces.byName[pod.Namespace]
	root := heldCopy{isWrong: namespace.problem != "", changed: namespace.changed}
	if root.isWrong || !i.mayHaveBeenImmutable(namespace) {
		if !root.isWrong && i.namespaces.createdAfterChange(namespace) {
			return nil
		}
		return []heldCopy{root}
	}
	var restarted time.Time
	isKnown := false
	if node := i.nodes.byName[pod.Spec.NodeName]; node != nil {
		restarted, isKnown = node.kubeletStartedAfter(namespace.configMapCreated)
	}
	switch {
	case !isKnown:
		if i.pods.pinning[pod.Namespace] == nil {
			i.pods.pinning[pod.Namespace] = sets.New[string]()
		}
		i.pods.pinning[pod.Namespace].Insert(pod.Spec.NodeName)
	// A report has only the kubelet's last start. Before Drop, that is the restart for its new certificate.
	case restarted.After(root.changed) && !root.changed.IsZero() && i.Before != Drop:
		root.changed = restarted
	}
	return []heldCopy{root}
}

// isTooEarly reports whether a container may have read a copy before the right content had reached its pod.
func (i *inspection) isTooEarly(pod *corev1.Pod, read time.Time, from heldCopy) bool {
	// A new pod gets the current content. An older pod's volume may lag, even for a container that restarts.
	delivered := from.changed
	if pod.CreationTimestamp.Time.Before(from.changed) {
		delivered = delivered.Add(i.Settle)
	}
	return from.isWrong || from.changed.IsZero() || read.Before(delivered)
}
