package report

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// survey is which bundle each active namespace holds, or nil for none.
// Namespaces with the same bytes share one variant.
type survey map[string]*variant

// variant is one distinct content of ca.crt.
type variant struct {
	digest bundle.Digest
	// Either bundle is set, or flaw says why it does not pass the checks of a file.
	bundle *bundle.Bundle
	flaw   error
}

func addScopeFlag(flags *pflag.FlagSet) *string {
	return flags.String("target-namespace", "", "Look at this namespace only, which needs no cluster-wide permission.")
}

// survey looks at all namespaces, or at only one.
func (c clients) survey(ctx context.Context, only string) (survey, error) {
	variants, held := map[bundle.Digest]*variant{}, survey{}
	byName := metav1.ListOptions{FieldSelector: "metadata.name=" + bundle.ConfigMapName}
	_, err := paging.Each(ctx, c.core.ConfigMaps(only).List, byName, func(configMap *corev1.ConfigMap) {
		content := configMap.Data[bundle.ConfigMapKey]
		digest := bundle.DigestOf(content)
		if variants[digest] == nil {
			parsed, flaw := bundle.Parse(content)
			variants[digest] = &variant{digest: digest, bundle: parsed, flaw: flaw}
		}
		held[configMap.Namespace] = variants[digest]
	})
	if err != nil {
		return nil, err
	}
	if only != "" {
		return survey{only: held[only]}, nil
	}

	// Namespaces come second, so that one made in between shows as lacking its copy.
	active := survey{}
	namespaces := c.metadata.Resource(corev1.SchemeGroupVersion.WithResource("namespaces"))
	_, err = paging.Each(ctx, namespaces.List, metav1.ListOptions{}, func(namespace *metav1.PartialObjectMetadata) {
		if namespace.DeletionTimestamp == nil {
			active[namespace.Name] = held[namespace.Name]
		}
	})
	return active, err
}

// straggler is a namespace that does not hold the wanted certificates.
type straggler struct {
	Namespace string `json:"namespace"`
	// Reason is missing, invalid or different.
	Reason string `json:"reason"`
}

// stragglers compares sets of certificates, so layout and order do not count.
func (s survey) stragglers(wanted *bundle.Bundle) []straggler {
	matches := map[*variant]bool{}
	found := []straggler{}
	for _, namespace := range slices.Sorted(maps.Keys(s)) {
		switch v := s[namespace]; {
		case v == nil:
			found = append(found, straggler{namespace, "missing"})
		case v.bundle == nil:
			found = append(found, straggler{namespace, "invalid"})
		case matches[v] || (wanted != nil && v.bundle.SameCertificates(wanted)):
			matches[v] = true
		default:
			found = append(found, straggler{namespace, "different"})
		}
	}
	return found
}

func nameStragglers(all []straggler) string {
	names := make([]string, len(all))
	for i, s := range all {
		names[i] = fmt.Sprintf("%s (%s)", s.Namespace, s.Reason)
	}
	return abridge(names, 50)
}
