// Package targets says which Secrets at home are the targets of a fleet. It parses such a Secret,
// and probes the API server that the Secret names. The daemon and the commands share it.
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
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/paging"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

const (
	// Label marks a Secret as a target, unless Selection.Selector names other labels.
	Label = "credkeeper.dev/fleet-target"
	// clusterAPILabel is on every Secret of a Cluster API cluster, including those that hold its CA keys.
	clusterAPILabel = "cluster.x-k8s.io/cluster-name"
)

// Selection picks the targets among the Secrets at home.
// It goes by their metadata, so the data of other Secrets is never fetched.
type Selection struct {
	// Namespaces hold the Secrets. The single item "*" stands for all namespaces.
	Namespaces []string
	// Selector is a label selector. If it is empty, Label is required, except with ClusterAPI.
	Selector string
	// ClusterAPI takes only the Secret CLUSTER-kubeconfig of each Cluster API cluster.
	ClusterAPI bool
	// KubeconfigKey, when set, is the only key in which to look for the kubeconfig.
	KubeconfigKey string
	// AllowProxyURL lets a Secret's kubeconfig name a proxy.
	AllowProxyURL bool
	// ShardIndex is the shard to select, out of ShardCount.
	ShardIndex, ShardCount int
}

// goesByLabel reports whether Label chooses the targets. A selector of the user's own is taken literally.
func (s Selection) goesByLabel() bool { return !s.ClusterAPI && s.Selector == "" }

// LabelSelector is the selector with which to list or watch the Secrets.
// It matches any value of Label, since a selector cannot ignore letter case.
func (s Selection) LabelSelector() string {
	if s.ClusterAPI {
		return strings.TrimSuffix(clusterAPILabel+","+s.Selector, ",")
	}
	return cmp.Or(s.Selector, Label)
}

// String describes the selection for a message.
// The text must never change, since it is on the Lease, where replicas of two releases compare it.
func (s Selection) String() string {
	namespaces := strings.Join(slices.Sorted(slices.Values(s.Namespaces)), " ")
	selector := s.LabelSelector()
	if s.goesByLabel() {
		selector += "=true"
	}
	return fmt.Sprintf("the Secrets in %s that match %s, shard %d/%d", namespaces, selector, s.ShardIndex, s.ShardCount)
}

// Includes reports whether a Secret that matches LabelSelector is a target of this shard.
func (s Selection) Includes(secret metav1.Object) bool {
	if s.ClusterAPI && secret.GetName() != secret.GetLabels()[clusterAPILabel]+"-kubeconfig" {
		return false
	}
	if s.goesByLabel() && !strings.EqualFold(secret.GetLabels()[Label], "true") {
		return false
	}
	return secret.GetDeletionTimestamp() == nil && s.Owns(cache.MetaObjectToName(secret))
}

// IsMislabelled reports whether a Secret of this shard is left out because its Label is neither true nor false.
func (s Selection) IsMislabelled(secret metav1.Object) bool {
	return s.goesByLabel() && tokenrequest.Asks(secret, Label) &&
		s.Owns(cache.MetaObjectToName(secret)) && !s.Includes(secret)
}

// IsUserKubeconfig reports whether a Secret that Includes has taken is no target after all, but the kubeconfig for
// people that some Cluster API providers add. They name and label it as if for a cluster CLUSTER-user.
// Only its credential plugin tells it from the kubeconfig of a real cluster with such a name.
func (s Selection) IsUserKubeconfig(secret *corev1.Secret) bool {
	return s.mayBeUserKubeconfig(secret.Name) && errors.Is(s.Parse(secret).Refusal, kubeconfig.ErrExec)
}

func (s Selection) mayBeUserKubeconfig(name string) bool {
	return s.ClusterAPI && strings.HasSuffix(name, "-user-kubeconfig")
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
	secrets := home.Resource(corev1.SchemeGroupVersion.WithResource("secrets"))
	matching := metav1.ListOptions{LabelSelector: s.LabelSelector()}
	collect := func(secret *metav1.PartialObjectMetadata) {
		if s.Includes(secret) {
			names = append(names, cache.MetaObjectToName(secret))
		}
	}
	for _, namespace := range namespaces {
		if _, err := paging.Each(ctx, secrets.Namespace(namespace).List, matching, collect); err != nil {
			return nil, err
		}
	}
	names = slices.DeleteFunc(names, func(name cache.ObjectName) bool {
		if !s.mayBeUserKubeconfig(name.Name) {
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
