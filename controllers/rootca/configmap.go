package rootca

import (
	"cmp"
	"slices"
	"sync/atomic"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

const (
	descriptionKey = "kubernetes.io/description"
	description    = "The certificate authorities that pods in this namespace can trust when they connect to the Kubernetes API server from inside the cluster."
	// maxKeptDescription bounds what a tenant can make the cache hold.
	maxKeptDescription = 1024
)

// configMapSummary is all that the cache keeps of one namespace's ConfigMap.
type configMapSummary struct {
	uid     types.UID
	version string
	digest  unique.Handle[bundle.Digest]
	// description is the annotation's text, if that is all the metadata that an
	// update would have to keep. Otherwise the update begins with a read.
	description unique.Handle[string]
	// parsed is what clients would trust. It is kept only for the protected namespaces.
	parsed *bundle.Bundle
	// writer is the field manager that last set the bundle, and writtenAt when, in Unix seconds.
	writer    unique.Handle[string]
	writtenAt int64

	hasCertificate bool
	immutable      bool
	// tidy is set when ca.crt is the only key and there is a description.
	tidy bool
}

// summarizer spares parsing the same bundle once for every namespace.
type summarizer struct {
	protected []string
	lastValid atomic.Pointer[bundle.Digest]
}

func (s *summarizer) hasCertificate(content string, digest bundle.Digest) bool {
	if last := s.lastValid.Load(); last != nil && *last == digest {
		return true
	}
	valid := bundle.HoldsCertificate(content)
	if valid {
		s.lastValid.Store(new(digest))
	}
	return valid
}

func (s *summarizer) summarize(configMap *corev1.ConfigMap) *configMapSummary {
	content, text := configMap.Data[bundle.ConfigMapKey], configMap.Annotations[descriptionKey]
	digest := bundle.DigestOf(content)
	c := &configMapSummary{
		uid:       configMap.UID,
		version:   configMap.ResourceVersion,
		digest:    unique.Make(digest),
		immutable: ptr.Deref(configMap.Immutable, false),
		tidy:      len(configMap.Data) == 1 && len(configMap.BinaryData) == 0 && text != "",
	}
	c.hasCertificate = s.hasCertificate(content, digest)
	writer := bundle.LastWrite(configMap, bundle.ConfigMapKey)
	c.writer = unique.Make(cmp.Or(writer.Manager, "unknown"))
	if writer.Time != nil {
		c.writtenAt = writer.Time.Unix()
	}
	foreign := len(configMap.Labels) + len(configMap.Annotations) - 1 + len(configMap.Finalizers) + len(configMap.OwnerReferences)
	if text != "" && len(text) <= maxKeptDescription && foreign == 0 && configMap.Immutable == nil {
		c.description = unique.Make(text)
	}
	if slices.Contains(s.protected, configMap.Namespace) {
		c.parsed = bundle.Read(content)
	}
	return c
}

// hasBundle reports whether the ConfigMap exists, with exactly b's bytes.
func (c *configMapSummary) hasBundle(b *bundle.Bundle) bool {
	return c != nil && b != nil && c.digest.Value() == b.Digest
}

// rebuild returns the ConfigMap without its data, or nil if the summary does not tell enough.
func (c *configMapSummary) rebuild() *corev1.ConfigMap {
	if c.description == (unique.Handle[string]{}) {
		return nil
	}
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name:            bundle.ConfigMapName,
		ResourceVersion: c.version,
		Annotations:     map[string]string{descriptionKey: c.description.Value()},
	}}
}

// fill makes configMap hold exactly b, and keeps its metadata.
func fill(configMap *corev1.ConfigMap, b *bundle.Bundle) *corev1.ConfigMap {
	configMap.Name = bundle.ConfigMapName
	configMap.Data, configMap.BinaryData = map[string]string{bundle.ConfigMapKey: b.PEM}, nil
	if configMap.Annotations[descriptionKey] == "" {
		metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, descriptionKey, description)
	}
	return configMap
}
