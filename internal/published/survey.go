package published

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

const (
	// maxListedBytes bounds the memory for listing certificates, since each tenant can supply a megabyte of them.
	maxListedBytes = 1 << 20
	// entryBytes is what a listed certificate costs beside its subject: its expiry, and its share of the output.
	entryBytes = 64
)

// Survey records which bundle each active namespace holds.
type Survey struct {
	// byNamespace has nil for a namespace without the ConfigMap. Namespaces with the same bytes share one variant.
	byNamespace map[string]*variant
	variants    map[bundle.Digest]*variant
	listedBytes int
	// reference is the only variant whose parsed bundle is kept, in referenceBundle.
	reference       *variant
	referenceBundle *bundle.Bundle
}

// variant is one distinct content of ca.crt.
type variant struct {
	digest     bundle.Digest
	namespaces int
	// trustedSet identifies the set of certificates that clients would trust, and trustedCount is its size.
	trustedSet   bundle.Digest
	trustedCount int
	// listed describes as many of those certificates as maxListedBytes allows.
	listed []Certificate
	// flaw says why the content would be refused as a --root-ca-file, and is nil if it would not.
	flaw error
}

// compare puts the more common variant first.
func (v *variant) compare(other *variant) int {
	return cmp.Or(other.namespaces-v.namespaces, bytes.Compare(v.digest[:], other.digest[:]))
}

// Survey reads one namespace, or all of them if namespace is empty.
func (r Reader) Survey(ctx context.Context, namespace string) (*Survey, error) {
	s := newSurvey()
	err := r.Each(ctx, namespace, func(active Namespace, configMap *corev1.ConfigMap) {
		if configMap == nil {
			s.byNamespace[active.Name] = nil
			return
		}
		s.add(active.Name, configMap.Data[bundle.ConfigMapKey])
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func newSurvey() *Survey {
	return &Survey{byNamespace: map[string]*variant{}, variants: map[bundle.Digest]*variant{}}
}

func (s *Survey) add(namespace, content string) {
	digest := bundle.DigestOf(content)
	if s.variants[digest] == nil {
		s.variants[digest] = s.newVariant(digest, content)
	}
	v := s.variants[digest]
	v.namespaces++
	s.byNamespace[namespace] = v
	if s.replacesReference(v) {
		s.reference = v
		s.referenceBundle = bundle.Read(content)
	}
}

func (s *Survey) replacesReference(v *variant) bool {
	system := s.byNamespace[metav1.NamespaceSystem]
	switch {
	case v == s.reference || v.trustedCount == 0:
		return false
	case s.reference == nil || v == system:
		return true
	}
	return s.reference != system && v.compare(s.reference) < 0
}

func (s *Survey) newVariant(digest bundle.Digest, content string) *variant {
	parsed, flaw := bundle.Parse(content)
	if flaw != nil {
		// Clients are less strict: they skip whatever is no certificate.
		parsed = bundle.Read(content)
	}
	v := &variant{digest: digest, flaw: flaw}
	if parsed == nil {
		return v
	}
	v.trustedSet = parsed.SetDigest()
	v.trustedCount = len(parsed.Certificates)
	for _, certificate := range parsed.Certificates {
		if s.listedBytes > maxListedBytes {
			break
		}
		v.listed = append(v.listed, describeCertificate(certificate))
		s.listedBytes += entryBytes + len(certificate.RawSubject)
	}
	return v
}

// Namespaces returns how many active namespaces were read.
func (s *Survey) Namespaces() int { return len(s.byNamespace) }

// Reference returns kube-system's bundle, which changes first in a rollout, or else the most common valid bundle.
// It is nil if no namespace holds a certificate.
func (s *Survey) Reference() *bundle.Bundle { return s.referenceBundle }

// Summary describes one distinct content of ca.crt. It is part of the JSON of `credkeeper status`.
type Summary struct {
	Fingerprint string `json:"fingerprint"`
	Namespaces  int    `json:"namespaces"`
	// Reference marks the bundle that Survey.Reference returns. All of its certificates are listed.
	Reference    bool          `json:"reference"`
	Certificates []Certificate `json:"certificates"`
	// Unlisted counts the certificates that were left out to bound memory.
	Unlisted int    `json:"unlisted,omitempty"`
	Problem  string `json:"problem,omitempty"`
}

// Certificate describes one certificate of a bundle.
type Certificate struct {
	Subject string    `json:"subject"`
	Expires time.Time `json:"expires"`
}

func describeCertificate(certificate *x509.Certificate) Certificate {
	return Certificate{Subject: certificate.Subject.String(), Expires: certificate.NotAfter}
}

// Summaries describes each distinct bundle, the most common first.
func (s *Survey) Summaries() []Summary {
	summaries := []Summary{}
	for _, v := range slices.SortedFunc(maps.Values(s.variants), (*variant).compare) {
		summary := Summary{
			Fingerprint:  v.digest.String(),
			Namespaces:   v.namespaces,
			Reference:    v == s.reference,
			Certificates: []Certificate{},
		}
		if v.flaw != nil {
			summary.Problem = v.flaw.Error()
		}
		if summary.Reference {
			for _, certificate := range s.referenceBundle.Certificates {
				summary.Certificates = append(summary.Certificates, describeCertificate(certificate))
			}
		} else {
			summary.Certificates = append(summary.Certificates, v.listed...)
			summary.Unlisted = v.trustedCount - len(v.listed)
		}
		summaries = append(summaries, summary)
	}
	return summaries
}

// Straggler is a namespace that does not hold the wanted certificates.
type Straggler struct {
	Namespace string `json:"namespace"`
	// Reason is missing, invalid or different.
	Reason string `json:"reason"`
}

// Stragglers are in the order of their names.
type Stragglers []Straggler

// Stragglers returns the namespaces that do not hold exactly the wanted certificates, in whatever order or layout.
func (s *Survey) Stragglers(wanted *bundle.Bundle) Stragglers {
	var wantedSet bundle.Digest
	if wanted != nil {
		wantedSet = wanted.SetDigest()
	}
	stragglers := Stragglers{}
	for _, namespace := range slices.Sorted(maps.Keys(s.byNamespace)) {
		v := s.byNamespace[namespace]
		switch {
		case v == nil:
			stragglers = append(stragglers, Straggler{namespace, "missing"})
		case v.trustedCount == 0:
			stragglers = append(stragglers, Straggler{namespace, "invalid"})
		case v.trustedSet != wantedSet:
			stragglers = append(stragglers, Straggler{namespace, "different"})
		}
	}
	return stragglers
}

// Strings returns "NAMESPACE (REASON)" for each straggler.
func (s Stragglers) Strings() []string {
	names := make([]string, len(s))
	for i, straggler := range s {
		names[i] = fmt.Sprintf("%s (%s)", straggler.Namespace, straggler.Reason)
	}
	return names
}
