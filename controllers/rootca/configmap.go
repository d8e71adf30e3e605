package rootca

import (
	"cmp"
	"slices"
	"sync/atomic"
	"unique"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

const (
	descriptionKey = "kubernetes.io/description"
	description    = "The certificate authorities that pods in this namespace can trust " +
		"when they connect to the Kubernetes API server from inside the cluster."
	// maxKeptDescription bounds what a tenant can make the cache hold.
	maxKeptDescription = 1024
	// bulkyFrom is how many bytes beside the bundle make a ConfigMap bulky.
	bulkyFrom = 64 << 10
)

// configMapSummary is all that the cache keeps of one namespace's ConfigMap. It is small, because a cluster may have
// very many namespaces.
type configMapSummary struct {
	uid     uuid.UUID
	version string
	// writtenAt is when the bundle was last set, in Unix seconds.
	writtenAt int64
	shared    unique.Handle[traits]
}

// traits are the properties that most namespaces' ConfigMaps have in common. Equal traits are stored only once.
type traits struct {
	digest bundle.Digest
	// description is the text of the description annotation, if the ConfigMap has no other metadata that an update
	// must keep. Otherwise it is empty, and an update must read the ConfigMap first.
	description string
	// writer is the field manager that last set the bundle.
	writer string
	// parsed holds the certificates that clients would trust. It is kept only for the protected namespaces.
	parsed *bundle.Bundle

	hasCertificate bool
	immutable      bool
	// tidy is set when ca.crt is the only key and there is a description.
	tidy bool
	// bulky is set if a tenant has added so much that reading the ConfigMap takes megabytes.
	bulky bool
}

func (c *configMapSummary) traits() traits { return c.shared.Value() }

func (c *configMapSummary) objectUID() types.UID { return types.UID(c.uid.String()) }

// summarizer turns ConfigMaps into summaries. It remembers the last bundle, to avoid parsing it for every namespace.
type summarizer struct {
	protected []string
	lastValid atomic.Pointer[bundle.Digest]
	lastRead  atomic.Pointer[bundle.Bundle]
}

func (s *summarizer) read(content string, digest bundle.Digest) *bundle.Bundle {
	if last := s.lastRead.Load(); last != nil && last.Digest == digest {
		return last
	}
	parsed := bundle.Read(content)
	s.lastRead.Store(parsed)
	return parsed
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
	content := configMap.Data[bundle.ConfigMapKey]
	text := configMap.Annotations[descriptionKey]
	writer := bundle.LastWrite(configMap, bundle.ConfigMapKey)
	t := traits{
		digest:    bundle.DigestOf(content),
		writer:    cmp.Or(writer.Manager, "unknown"),
		immutable: ptr.Deref(configMap.Immutable, false),
		tidy:      len(configMap.Data) == 1 && len(configMap.BinaryData) == 0 && text != "",
		bulky:     configMap.Size()-len(content) >= bulkyFrom,
	}
	t.hasCertificate = s.hasCertificate(content, t.digest)
	if len(text) <= maxKeptDescription && !hasOtherMetadata(configMap) {
		t.description = text
	}
	if slices.Contains(s.protected, configMap.Namespace) {
		t.parsed = s.read(content, t.digest)
	}
	c := &configMapSummary{version: configMap.ResourceVersion, shared: unique.Make(t)}
	c.uid, _ = uuid.Parse(string(configMap.UID)) // The API server assigns only UUIDs.
	if writer.Time != nil {
		c.writtenAt = writer.Time.Unix()
	}
	return c
}

// hasOtherMetadata reports whether a ConfigMap with a description has further metadata that an update must keep.
func hasOtherMetadata(configMap *corev1.ConfigMap) bool {
	return len(configMap.Annotations) > 1 || len(configMap.Labels) > 0 || len(configMap.Finalizers) > 0 ||
		len(configMap.OwnerReferences) > 0 || configMap.Immutable != nil
}

// hasBundle reports whether the ConfigMap exists, with exactly b's bytes.
func (c *configMapSummary) hasBundle(b *bundle.Bundle) bool {
	return c != nil && b != nil && c.traits().digest == b.Digest
}

// isOrReplacedImmutable reports whether the ConfigMap exists, and is immutable or has just replaced one that was.
func (c *configMapSummary) isOrReplacedImmutable() bool {
	return c != nil && (c.traits().immutable || c.traits().writer == bundle.ReplacerFieldManager)
}

// rebuild returns the ConfigMap without its data, so that an update needs no read. It returns nil if the ConfigMap has
// metadata that the summary does not keep.
func (c *configMapSummary) rebuild() *corev1.ConfigMap {
	if c.traits().description == "" {
		return nil
	}
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name:            bundle.ConfigMapName,
		ResourceVersion: c.version,
		Annotations:     map[string]string{descriptionKey: c.traits().description},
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
