// Package targets says which Secrets at home are the targets of a fleet, and follows their metadata. It parses
// such a Secret, and probes the API server that the Secret names. The daemon and the commands share it.
package targets

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/paging"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// Label marks a Secret as a target, unless Selection.Selector names other labels.
const Label = "credkeeper.dev/fleet-target"

var secretsResource = corev1.SchemeGroupVersion.WithResource("secrets")

// Source says which kinds of Secrets are targets.
type Source int

const (
	// FromSecrets takes every Secret that matches the selector.
	FromSecrets Source = iota
	// FromClusterAPI takes only the Secret CLUSTER-kubeconfig of each Cluster API cluster.
	FromClusterAPI
	// FromBoth takes what either source takes, but none of Cluster API's other Secrets unless it has Label.
	FromBoth
)

// Selection picks the targets among the Secrets at home.
// It goes by their metadata, so the data of other Secrets is never fetched.
type Selection struct {
	// Namespaces hold the Secrets. The single item "*" stands for all namespaces.
	Namespaces []string
	// Selector is a label selector. If it is empty, Label is required of all Secrets but Cluster API's.
	Selector string
	Source   Source
	// KubeconfigKey, when set, is the only key in which to look for the kubeconfig.
	KubeconfigKey string
	// AllowProxyURL lets a Secret's kubeconfig name a proxy.
	AllowProxyURL bool
	// ShardIndex is the shard to select, out of ShardCount.
	ShardIndex, ShardCount int
}

// goesByLabel reports whether Label chooses targets. A selector of the user's own is taken literally.
func (s Selection) goesByLabel() bool { return s.Source != FromClusterAPI && s.Selector == "" }

func (s Selection) takesClusterAPI() bool { return s.Source != FromSecrets }

// labelSelectors are the selectors with which to list or watch the Secrets. A Secret may match several.
// They match any value of Label, since a selector cannot ignore letter case.
func (s Selection) labelSelectors() []string {
	switch {
	case s.Source == FromClusterAPI:
		return []string{strings.TrimSuffix(clusterAPILabel+","+s.Selector, ",")}
	case s.Source == FromBoth && s.Selector == "":
		return []string{clusterAPILabel, Label}
	}
	return []string{cmp.Or(s.Selector, Label)}
}

// criteria describes which labels make a Secret a target.
func (s Selection) criteria() string {
	text := strings.Join(s.labelSelectors(), " or ")
	if s.goesByLabel() {
		text += "=true"
	}
	return text
}

// String describes the selection for a message.
// The text must never change, since it is on the Lease, where replicas of two releases compare it.
func (s Selection) String() string {
	namespaces := strings.Join(slices.Sorted(slices.Values(s.Namespaces)), " ")
	return fmt.Sprintf("the Secrets in %s that match %s, shard %d/%d",
		namespaces, s.criteria(), s.ShardIndex, s.ShardCount)
}

// matches reports whether the server would return a Secret for one of the labelSelectors.
func (s Selection) matches(secret metav1.Object) bool {
	return slices.ContainsFunc(s.labelSelectors(), func(text string) bool {
		selector, err := labels.Parse(text)
		return err == nil && selector.Matches(labels.Set(secret.GetLabels()))
	})
}

// takes reports whether a Secret that matches is a target of some shard.
func (s Selection) takes(secret metav1.Object) bool {
	_, isClusterAPIs := secret.GetLabels()[clusterAPILabel]
	isLabelled := strings.EqualFold(secret.GetLabels()[Label], "true")
	switch {
	case secret.GetDeletionTimestamp() != nil:
		return false
	// A request with a target's labels must not become a target, and so get requests of its own.
	case issued.IsTemplate(secret) || issued.IsFromTemplate(secret):
		return false
	case s.clusterOf(secret) != "":
		return true
	case s.Source == FromClusterAPI:
		return false
	case s.goesByLabel() || (s.Source == FromBoth && isClusterAPIs):
		return isLabelled
	}
	return true
}

// clusterOf returns the name of the Cluster whose kubeconfig a Secret holds, or "" if it is not from that source.
func (s Selection) clusterOf(secret metav1.Object) string {
	name := secret.GetLabels()[clusterAPILabel]
	if !s.takesClusterAPI() || secret.GetName() != name+clusterAPISuffix {
		return ""
	}
	return name
}

// isMislabelled reports whether a Secret is left out because its Label is neither true nor false.
func (s Selection) isMislabelled(secret metav1.Object) bool {
	isTrue := strings.EqualFold(secret.GetLabels()[Label], "true")
	return s.goesByLabel() && tokenrequest.Asks(secret, Label) && !isTrue && !s.takes(secret)
}

// IsUserKubeconfig reports whether a Secret that was taken is no target after all, but the kubeconfig for
// people that some Cluster API providers add. They name and label it as if for a cluster CLUSTER-user.
// Only its credential plugin tells it from the kubeconfig of a real cluster with such a name.
func (s Selection) IsUserKubeconfig(secret *corev1.Secret) bool {
	return s.MayBeUserKubeconfig(secret.Name) && errors.Is(s.Parse(secret).Refusal, kubeconfig.ErrExec)
}

// MayBeUserKubeconfig is IsUserKubeconfig as far as the name tells.
func (s Selection) MayBeUserKubeconfig(name string) bool {
	return s.takesClusterAPI() && strings.HasSuffix(name, "-user"+clusterAPISuffix)
}

// Owns reports whether a target of that name would belong to this shard.
func (s Selection) Owns(name cache.ObjectName) bool {
	return shardOf(name, s.ShardCount) == s.ShardIndex
}

// List returns the names of the targets, sorted.
func (s Selection) List(ctx context.Context, home metadata.Interface, core corev1client.SecretsGetter) (
	names []cache.ObjectName, err error,
) {
	namespaces := sets.List(sets.New(s.Namespaces...))
	if slices.Contains(namespaces, "*") {
		namespaces = []string{metav1.NamespaceAll}
	}
	secrets := home.Resource(secretsResource)
	found := sets.New[cache.ObjectName]()
	collect := func(secret *metav1.PartialObjectMetadata) {
		if name := cache.MetaObjectToName(secret); s.takes(secret) && s.Owns(name) {
			found.Insert(name)
		}
	}
	for _, namespace := range namespaces {
		for _, selector := range s.labelSelectors() {
			matching := metav1.ListOptions{LabelSelector: selector}
			if _, err := paging.Each(ctx, secrets.Namespace(namespace).List, matching, collect); err != nil {
				return nil, err
			}
		}
	}
	names = slices.DeleteFunc(found.UnsortedList(), func(name cache.ObjectName) bool {
		if !s.MayBeUserKubeconfig(name.Name) {
			return false
		}
		// A Secret that cannot be read stays in the list, so that the caller's own read reports the failure.
		secret, err := core.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		return err == nil && s.IsUserKubeconfig(secret)
	})
	slices.SortFunc(names, func(a, b cache.ObjectName) int { return cmp.Compare(a.String(), b.String()) })
	return names, nil
}

// shardOf is rendezvous hashing: a target goes to the shard that gives it the highest score.
// The scores must never change, or shards of two releases would leave targets unserved.
func shardOf(name cache.ObjectName, shards int) (owner int) {
	var highest uint64
	for shard := range shards {
		digest := sha256.Sum256(fmt.Appendf(nil, "%d %s", shard, name))
		if score := binary.BigEndian.Uint64(digest[:]); score > highest {
			owner, highest = shard, score
		}
	}
	return owner
}
