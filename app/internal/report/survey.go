package report

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/app/internal/published"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

// survey is which bundle each active namespace holds, or nil for none.
// Namespaces with the same bytes share one variant.
type survey map[string]*variant

// variant is one distinct content of ca.crt.
type variant struct {
	digest bundle.Digest
	// bundle is what clients would trust, or nil for nothing.
	bundle *bundle.Bundle
	// flaw says why it would be refused as a file, if it would.
	flaw error
}

func addScopeFlag(flags *pflag.FlagSet) *string {
	return flags.String("target-namespace", "", "Look at this namespace only, which needs no cluster-wide permission.")
}

// survey looks at all namespaces, or at only one.
func (c clients) survey(ctx context.Context, only string) (survey, error) {
	variants, active := map[bundle.Digest]*variant{}, survey{}
	reader := published.Reader{ConfigMaps: c.core, Metadata: c.metadata}
	err := reader.Each(ctx, only, func(namespace published.Namespace, configMap *corev1.ConfigMap) {
		if active[namespace.Name] = nil; configMap == nil {
			return
		}
		content := configMap.Data[bundle.ConfigMapKey]
		digest := bundle.DigestOf(content)
		if variants[digest] == nil {
			v := &variant{digest: digest}
			if v.bundle, v.flaw = bundle.Parse(content); v.flaw != nil {
				v.bundle = bundle.Read(content)
			}
			variants[digest] = v
		}
		active[namespace.Name] = variants[digest]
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
