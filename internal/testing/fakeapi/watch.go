package fakeapi

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

// filter is which objects a request asks for, and in which form.
type filter struct {
	resource, namespace string
	fields              fields.Selector
	labels              labels.Selector
	metadataOnly        bool
}

func filterOf(request Request, r *http.Request) filter {
	byLabel, _ := labels.Parse(r.URL.Query().Get("labelSelector"))
	return filter{
		resource:     request.Resource,
		namespace:    request.Namespace,
		fields:       fields.ParseSelectorOrDie(r.URL.Query().Get("fieldSelector")),
		labels:       byLabel,
		metadataOnly: strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata"),
	}
}

func (f filter) matches(resource string, object Object) bool {
	if object == nil || resource != f.resource || (f.namespace != "" && f.namespace != object.GetNamespace()) {
		return false
	}
	set := fields.Set{"metadata.name": object.GetName()}
	if secret, ok := object.(*corev1.Secret); ok {
		set["type"] = string(secret.Type)
	}
	return f.fields.Matches(set) && f.labels.Matches(labels.Set(object.GetLabels()))
}

func (f filter) present(object Object) Object {
	if !f.metadataOnly {
		return object.DeepCopyObject().(Object)
	}
	partial := meta.AsPartialObjectMetadata(object).DeepCopy()
	partial.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"))
	return partial
}

func (f filter) listKind() schema.GroupVersionKind {
	if !f.metadataOnly {
		for kind := range scheme.Scheme.AllKnownTypes() {
			resource, _ := meta.UnsafeGuessKindToResource(kind)
			if resource.Resource == f.resource && kind.Version == "v1" {
				return kind.GroupVersion().WithKind(kind.Kind + "List")
			}
		}
	}
	return metav1.SchemeGroupVersion.WithKind("PartialObjectMetadataList")
}

type watcher struct {
	filter filter
	events chan metav1.WatchEvent
}

// BreakWatches ends every watch, as a restart of the server would.
func (s *Server) BreakWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.store.watchers {
		close(w.events)
	}
	clear(s.store.watchers)
}

func (s *store) watch(ctx context.Context, filter filter, afterVersion string) io.ReadCloser {
	w := &watcher{filter: filter, events: make(chan metav1.WatchEvent, 1<<13)}
	s.watchers[w] = true
	version, _ := strconv.Atoi(afterVersion)
	for i := max(version-1, 0); i < len(s.history); i++ {
		w.send(s.history, i)
	}
	body, writer := io.Pipe()
	go func() {
		defer func() { _ = writer.Close() }()
		for encoder := json.NewEncoder(writer); ; {
			select {
			case <-ctx.Done():
				return
			case event, open := <-w.events:
				if !open || encoder.Encode(event) != nil {
					return
				}
			}
		}
	}()
	return body
}

func (w *watcher) send(history []change, index int) {
	c := history[index]
	kind, object := watch.Modified, c.after
	switch was, is := w.filter.matches(c.resource, c.before), w.filter.matches(c.resource, c.after); {
	case !was && !is:
		return
	case !was:
		kind = watch.Added
	case !is:
		kind, object = watch.Deleted, c.before
	}
	object = w.filter.present(object)
	object.SetResourceVersion(strconv.Itoa(index + 2))
	w.events <- metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Object: object}}
}
