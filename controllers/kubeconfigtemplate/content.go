package kubeconfigtemplate

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credkeeper/credkeeper/internal/issued"
)

// recordAnnotation holds a request's record as JSON. Both are in users' clusters, and must never change.
const recordAnnotation = "credkeeper.dev/template-record"

// record says which parts of a request are the controller's, so that it removes no label or key of anyone else's.
type record struct {
	Labels      []string `json:"labels"`
	Annotations []string `json:"annotations"`
	Keys        []string `json:"keys,omitempty"`
	// Fleet describes the selection under which the request's target was found.
	Fleet string `json:"fleet"`
	// Reissue is the template's value of that annotation. Each value is handed on once and is not put back,
	// which would undo the reissue of one request's leaked token.
	Reissue string `json:"reissue,omitempty"`
}

// recordOf returns the zero record for a request whose annotation is missing or damaged.
func recordOf(s *corev1.Secret) (r record) {
	if json.Unmarshal([]byte(s.Annotations[recordAnnotation]), &r) != nil {
		return record{}
	}
	return r
}

// content is the controller's part of a request.
type content struct {
	// owner is the template's UID.
	owner                     types.UID
	fleet, reissue            string
	labels, annotations, data map[string]string
}

// digest lets a cache tell whether a request has some content, without keeping the content.
type digest [sha256.Size]byte

func (c content) digest() digest {
	text := fmt.Appendf(nil, "%q %q %q %q %q %q", c.owner, c.fleet, c.reissue, c.labels, c.annotations, c.data)
	return sha256.Sum256(text)
}

// contentFor returns what the request of a valid template should hold for one target.
// The template's own labels win over the target's.
func (t template) contentFor(p pair, targetLabels map[string]string, fleet, argoName string) content {
	c := t.shared
	c.fleet = fleet
	c.labels = maps.Clone(c.labels)
	for key, value := range targetLabels {
		if _, taken := c.labels[key]; !taken && t.copyLabels.copies(key) {
			c.labels[key] = value
		}
	}
	c.annotations = maps.Clone(c.annotations)
	c.annotations[issued.TargetAnnotation] = p.target.String()
	if t.forArgoCD {
		c.data = maps.Clone(c.data)
		c.data[issued.ArgoCDNameKey] = argoName
	}
	return c
}

// contentIn returns what a request now has in the places that its record names.
func contentIn(s *corev1.Secret) content {
	r := recordOf(s)
	c := content{
		fleet:       r.Fleet,
		reissue:     r.Reissue,
		labels:      pick(s.Labels, r.Labels),
		annotations: pick(s.Annotations, r.Annotations),
		data:        pick(s.Data, r.Keys),
	}
	if owner := metav1.GetControllerOfNoCopy(s); owner != nil {
		c.owner = owner.UID
	}
	return c
}

func pick[V string | []byte](from map[string]V, keys []string) map[string]string {
	picked := map[string]string{}
	for _, key := range keys {
		if value, found := from[key]; found {
			picked[key] = string(value)
		}
	}
	return picked
}

// putInto gives a request this content in place of the former, and leaves the rest of the request as it is.
func (c content) putInto(s *corev1.Secret, templateName string) {
	former, formerLayout := recordOf(s), issued.LayoutOf(s)
	s.Annotations = replace(s.Annotations, former.Annotations, c.annotations)
	if c.reissue != "" && c.reissue != former.Reissue {
		s.Annotations[issued.ReissueAnnotation] = c.reissue
	}
	dropFormerCredential(s, formerLayout)
	s.Labels = replace(s.Labels, former.Labels, c.labels)
	s.Data = replace(s.Data, former.Keys, c.data)

	encoded, _ := json.Marshal(record{ // Strings cannot fail.
		Labels:      slices.Sorted(maps.Keys(c.labels)),
		Annotations: slices.Sorted(maps.Keys(c.annotations)),
		Keys:        slices.Sorted(maps.Keys(c.data)),
		Fleet:       c.fleet,
		Reissue:     c.reissue,
	})
	s.Annotations[recordAnnotation] = string(encoded)

	isFormerOwner := func(owner metav1.OwnerReference) bool { return refersTo(owner, templateName) }
	s.OwnerReferences = append(slices.DeleteFunc(s.OwnerReferences, isFormerOwner), metav1.OwnerReference{
		APIVersion: "v1", Kind: "Secret", Name: templateName, UID: c.owner, Controller: new(true),
	})
}

func replace[V string | []byte](in map[string]V, formerKeys []string, values map[string]string) map[string]V {
	if in == nil {
		in = map[string]V{}
	}
	for _, key := range formerKeys {
		delete(in, key)
	}
	for key, value := range values {
		in[key] = V(value)
	}
	return in
}

// dropFormerCredential removes the credential of a former format or key, which would no longer be renewed.
func dropFormerCredential(s *corev1.Secret, former issued.Layout) {
	current := issued.LayoutOf(s)
	for _, key := range former.Keys() {
		if !slices.Contains(current.Keys(), key) {
			delete(s.Data, key)
		}
	}
	if former.Format == issued.FormatArgoCD && current.Format != issued.FormatArgoCD {
		delete(s.Labels, issued.ArgoCDLabel)
	}
}

func refersTo(owner metav1.OwnerReference, templateName string) bool {
	return owner.APIVersion == "v1" && owner.Kind == "Secret" && owner.Name == templateName
}
