package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// This file checks the tokens that pods have: in their volumes, and in the memory of their containers.

const (
	// clientGoReread is how often client-go reads a token's file.
	clientGoReread = time.Minute
	// kubeletRenewal is the longest that a kubelet keeps a token. It renews a shorter token at 80% of its lifetime.
	kubeletRenewal = 24 * time.Hour
	// kubeletSync is ample for a kubelet to reach each of its pods.
	kubeletSync = 5 * time.Minute
)

// tokenReaders is what one pass over the pods has found, for the checks pod-tokens, settle and pods.
type tokenReaders struct {
	switched time.Time
	stale    map[workload][]stalePod
	// renewedBy has the nodes with a pod from before the switch that reads its own token again,
	// and the time by which the kubelet must have renewed all such tokens.
	renewedBy map[string]time.Time
	// followed has the time of the last change to each stored token that a pod reads again.
	followed map[string]time.Time
	err      error

	stored map[storeName][]*inventory.Credential
}

// scanTokenReaders reads the pods at its first call, and gives every later check the same result.
func (i *inspection) scanTokenReaders(ctx context.Context) *tokenReaders {
	if i.readers != nil {
		return i.readers
	}
	scan := &tokenReaders{
		stale:     map[workload][]stalePod{},
		renewedBy: map[string]time.Time{},
		followed:  map[string]time.Time{},
		stored:    map[storeName][]*inventory.Credential{},
	}
	i.readers = scan
	_, nodesErr := i.readNodes(ctx)
	if scan.switched, scan.err = i.switchTime(ctx); scan.err != nil {
		return scan
	}
	// The checks legacy-secrets and stored-tokens report a failure, and name each token that is still old.
	credentials, _ := i.readTokens(ctx)
	for _, credential := range credentials {
		if credential.Stored != nil && credential.Source != inventory.Home && credential.Signer == i.NewKey {
			name := storeName{isSecret: credential.Source == inventory.Secrets, ObjectName: credential.Stored.Object}
			scan.stored[name] = append(scan.stored[name], credential)
		}
	}
	unfinished := metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	_, podsErr := paging.Each(ctx, i.clients.Core.Pods("").List, unfinished, i.scanTokenReader)
	scan.err = errors.Join(nodesErr, podsErr)
	return scan
}

func (i *inspection) scanTokenReader(pod *corev1.Pod) {
	if i.nodes.excepted.Has(pod.Spec.NodeName) {
		return
	}
	var stale []heldCopy
	for _, read := range readingsOf(pod, reloadsToken) {
		if read.tokenLifetime > 0 {
			stale = append(stale, i.ownTokenOf(pod, read)...)
		} else {
			stale = append(stale, i.storedTokensOf(pod, read)...)
		}
	}
	if len(stale) > 0 {
		owner := workloadOf(pod)
		i.readers.stale[owner] = append(i.readers.stale[owner], stalePod{pod.Name, pod.Spec.NodeName, stale})
	}
}

// ownTokenOf returns the token that the kubelet has requested for a pod, if a container may hold it from the old key.
// A container's start says nothing here, since the pod's volume keeps the old token until the kubelet renews that.
func (i *inspection) ownTokenOf(pod *corev1.Pod, read reading) []heldCopy {
	scan := i.readers
	switch {
	case !pod.CreationTimestamp.Time.Before(scan.switched):
		return nil
	case !read.repeats:
		return []heldCopy{{changed: scan.switched}}
	}
	renewed := scan.switched.Add(min(read.tokenLifetime/5*4, kubeletRenewal) + kubeletSync)
	if renewed.After(scan.renewedBy[pod.Spec.NodeName]) {
		scan.renewedBy[pod.Spec.NodeName] = renewed
	}
	return nil
}

// storedTokensOf returns the tokens in a Secret or a ConfigMap that a container has read before they were new.
func (i *inspection) storedTokensOf(pod *corev1.Pod, read reading) (stale []heldCopy) {
	for _, token := range i.readers.stored[storeName{read.isSecret, cache.NewObjectName(pod.Namespace, read.name)}] {
		held := heldCopy{location: token.Location, changed: token.Stored.Changed}
		switch {
		case len(read.keys) > 0 && !slices.Contains(read.keys, token.Stored.Key):
		// Such tokens may change every few minutes, and only their first change has brought the new key.
		case token.Stored.Renewed && held.changed.After(i.readers.switched.Add(time.Hour)):
		// A token that credkeeper renews also expires, so whoever uses that token reads it again.
		case read.repeats || token.Stored.Renewed:
			i.readers.followed[held.location] = held.changed
		case i.isTooEarly(pod, read.at, held):
			stale = append(stale, held)
		}
	}
	return stale
}

// checkTokenReaders names each workload with a container that may have read an old token, and may never read again.
func (i *inspection) checkTokenReaders(ctx context.Context) (items []Item, err error) {
	scan := i.scanTokenReaders(ctx)
	for owner, pods := range scan.stale {
		items = append(items, i.staleWorkload(owner, pods))
	}
	return items, scan.err
}

// checkPodTokens names each node on which a pod's volume has an old token, or may have.
func (i *inspection) checkPodTokens(ctx context.Context) (items []Item, err error) {
	scan := i.scanTokenReaders(ctx)
	for _, node := range i.nodes.all {
		// A report without any token may be from an earlier release, or may have missed the kubelet's directory.
		report := node.evidence
		if report != nil && report.Published.After(scan.switched) && len(report.PodTokens) > 0 {
			items = append(items, i.oldTokensOn(ctx, node)...)
			continue
		}
		renewedBy, hasReaders := scan.renewedBy[node.Name]
		if remaining := renewedBy.Sub(i.now); hasReaders && (remaining > 0 || node.Down) {
			fix := "restart its kubelet" + thenReport
			if !node.Down {
				fix += fmt.Sprintf(". Or wait %v, by when the kubelet has renewed them", remaining.Round(time.Second))
			}
			item := node.item(node.Name, "has not reported its pods' tokens since the switch, so they may be old", fix)
			item.unknown = true
			items = append(items, item)
		}
	}
	return items, errors.Join(scan.err, i.outgoingKeysErr(ctx))
}

func (i *inspection) oldTokensOn(ctx context.Context, node *nodeState) (items []Item) {
	for _, tokens := range node.evidence.PodTokens {
		if i.readKeys(ctx).outgoing.Has(tokens.KeyID) {
			problem := fmt.Sprintf("%d of its pods have a token from the old key, such as %s (reported %s)",
				tokens.Pods, tokens.Example, i.ago(node.evidence.Published))
			items = append(items, node.item(node.Name, problem, "restart its kubelet"+thenReport))
		}
	}
	return items
}

// checkTokenSettle names each node and each stored token whose readers may not have read the new token yet.
func (i *inspection) checkTokenSettle(ctx context.Context) (items []Item, err error) {
	scan := i.scanTokenReaders(ctx)
	if i.Settle == 0 {
		return nil, scan.err
	}
	const problem = "has so new a token that its pods may not have read it yet"
	for _, node := range i.nodes.all {
		if _, hasReaders := scan.renewedBy[node.Name]; hasReaders && node.evidence != nil {
			items = append(items, i.waitUntil(reissuedOn(node).Add(clientGoReread), node.Name, problem)...)
		}
	}
	for location, changed := range scan.followed {
		items = append(items, i.waitUntil(changed.Add(i.Settle+clientGoReread), location, problem)...)
	}
	return items, scan.err
}

// reissuedOn returns a time by which a node's pods had the tokens in its report. The kubelet renews all tokens at its
// start. Later writes are mostly for new pods, and counting those would keep a busy node from ever settling.
func reissuedOn(node *nodeState) (last time.Time) {
	report := node.evidence
	for _, tokens := range report.PodTokens {
		if tokens.Changed.After(last) {
			last = tokens.Changed
		}
	}
	if limit := report.Kubelet.Started.Add(kubeletSync); last.After(limit) {
		last = limit
	}
	return report.ServerTime(last)
}
