package report

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/published"
)

// maxListedBytes bounds the certificates that are kept for listing, of which each tenant can supply a megabyte.
const maxListedBytes = 1 << 20

// survey is which bundle each active namespace holds.
type survey struct {
	// byNamespace has nil for a missing ConfigMap. Namespaces with the same bytes share one variant.
	byNamespace map[string]*variant
	variants    map[bundle.Digest]*variant
	listedBytes int
	// reference is kube-system's variant, which changes first in a rollout, or
	// else the most common valid one. It is the only one that is kept whole.
	reference       *variant
	referenceBundle *bundle.Bundle
}

// variant is one distinct content of ca.crt.
type variant struct {
	digest     bundle.Digest
	namespaces int
	// trusted identifies the set of certificates that clients would trust, and count is its size.
	trusted bundle.Digest
	count   int
	// listed has as many of those as there was room for.
	listed []certificateStatus
	// flaw says why it would be refused as a file, if it would.
	flaw error
}

// compare puts the more common variant first.
func (v *variant) compare(other *variant) int {
	return cmp.Or(other.namespaces-v.namespaces, bytes.Compare(v.digest[:], other.digest[:]))
}

func addScopeFlag(flags *pflag.FlagSet) *string {
	return flags.String("target-namespace", "", "Look at this namespace only, which needs no cluster-wide permission.")
}

// survey looks at all namespaces, or at only one.
func (c clients) survey(ctx context.Context, only string) (*survey, error) {
	s := &survey{byNamespace: map[string]*variant{}, variants: map[bundle.Digest]*variant{}}
	reader := published.Reader{ConfigMaps: c.core, Metadata: c.metadata}
	return s, reader.Each(ctx, only, func(namespace published.Namespace, configMap *corev1.ConfigMap) {
		if s.byNamespace[namespace.Name] = nil; configMap != nil {
			s.add(namespace.Name, configMap.Data[bundle.ConfigMapKey])
		}
	})
}

func (s *survey) add(namespace, content string) {
	digest := bundle.DigestOf(content)
	if s.variants[digest] == nil {
		s.variants[digest] = s.newVariant(digest, content)
	}
	v := s.variants[digest]
	v.namespaces++
	s.byNamespace[namespace] = v

	if v == s.reference || v.count == 0 {
		return
	}
	if system := s.byNamespace[metav1.NamespaceSystem]; s.reference == nil || v == system || (s.reference != system && v.compare(s.reference) < 0) {
		s.reference, s.referenceBundle = v, bundle.Read(content)
	}
}

func (s *survey) newVariant(digest bundle.Digest, content string) *variant {
	// Each entry also has a time, and its share of the output.
	const entryBytes = 64
	parsed, flaw := bundle.Parse(content)
	if flaw != nil {
		parsed = bundle.Read(content)
	}
	v := &variant{digest: digest, flaw: flaw}
	if parsed == nil {
		return v
	}
	v.trusted, v.count = parsed.SetDigest(), len(parsed.Certificates)
	for _, certificate := range parsed.Certificates {
		if s.listedBytes > maxListedBytes {
			break
		}
		v.listed = append(v.listed, describeCertificate(certificate))
		s.listedBytes += entryBytes + len(certificate.RawSubject)
	}
	return v
}

// straggler is a namespace that does not hold the wanted certificates.
type straggler struct {
	Namespace string `json:"namespace"`
	// Reason is missing, invalid or different.
	Reason string `json:"reason"`
}

// stragglers compares sets of certificates, so layout and order do not count.
func (s *survey) stragglers(wanted *bundle.Bundle) []straggler {
	var trusted bundle.Digest
	if wanted != nil {
		trusted = wanted.SetDigest()
	}
	found := []straggler{}
	for _, namespace := range slices.Sorted(maps.Keys(s.byNamespace)) {
		switch v := s.byNamespace[namespace]; {
		case v == nil:
			found = append(found, straggler{namespace, "missing"})
		case v.count == 0:
			found = append(found, straggler{namespace, "invalid"})
		case v.trusted != trusted:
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
