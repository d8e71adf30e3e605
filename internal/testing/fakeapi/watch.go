package fakeapi

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	if kind, known := kindsByResource()[f.resource]; known && !f.metadataOnly {
		return kind.GroupVersion().WithKind(kind.Kind + "List")
	}
	return metav1.SchemeGroupVersion.WithKind("PartialObjectMetadataList")
}

// kindsByResource is built once, since going through the scheme for each list and bookmark makes tests slow.
// Where two groups have a resource of one name, the core group wins.
var kindsByResource = sync.OnceValue(func() map[string]schema.GroupVersionKind {
	kinds := map[string]schema.GroupVersionKind{}
	for kind := range scheme.Scheme.AllKnownTypes() {
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		if _, taken := kinds[resource.Resource]; kind.Version == "v1" && (!taken || kind.Group == "") {
			kinds[resource.Resource] = kind
		}
	}
	return kinds
})

// endOfWatch is the type of the zero event, which a closed channel yields.
const endOfWatch = ""

type watcher struct {
	filter filter
	events chan metav1.WatchEvent
	// after is the version up to which the client needs no event.
	after         int
	silent, ended atomic.Bool
}

// SilenceWatches leaves every watch open, and sends nothing more on it.
func (s *Server) SilenceWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.store.watchers {
		w.silent.Store(true)
	}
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

func (s *store) watch(ctx context.Context, filter filter, afterVersion string, withList bool) io.ReadCloser {
	w := &watcher{filter: filter, events: make(chan metav1.WatchEvent, 1<<11)}
	w.after, _ = strconv.Atoi(afterVersion)
	switch {
	case withList:
		w.after = s.version()
		for k, object := range s.objects {
			if filter.matches(k.resource, object) {
				w.emit(watch.Added, filter.present(object))
				if s.cutLists {
					w.emit(endOfWatch, nil)
				}
			}
		}
		end := w.bookmark(w.after)
		end.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		w.emit(watch.Bookmark, end)
	case w.after < s.compacted:
		expired := apierrors.NewResourceExpired("too old").Status()
		expired.APIVersion, expired.Kind = "v1", "Status"
		w.emit(watch.Error, &expired)
	default:
		for i := range s.history {
			w.send(s.history, i)
		}
	}
	s.watchers[w] = true
	body, writer := io.Pipe()
	go w.serve(ctx, writer)
	return body
}

// serve sends a bookmark every minute, as the API server does.
func (w *watcher) serve(ctx context.Context, body io.WriteCloser) {
	defer func() { _ = body.Close() }()
	defer w.ended.Store(true)
	encoder, bookmarks, version := json.NewEncoder(body), time.Tick(time.Minute), w.after
	for {
		var event metav1.WatchEvent
		select {
		case <-ctx.Done():
			return
		case <-bookmarks:
			event.Type = string(watch.Bookmark)
			event.Object.Object = w.bookmark(version)
		case event = <-w.events:
			if event.Type == endOfWatch {
				return
			}
			if object, ok := event.Object.Object.(Object); ok {
				version, _ = strconv.Atoi(object.GetResourceVersion())
			}
		}
		if !w.silent.Load() && encoder.Encode(event) != nil {
			return
		}
	}
}

func (w *watcher) bookmark(version int) Object {
	kind := w.filter.listKind()
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	var object Object = &metav1.PartialObjectMetadata{}
	object.GetObjectKind().SetGroupVersionKind(kind)
	object.SetResourceVersion(strconv.Itoa(version))
	return object
}

func (w *watcher) emit(kind watch.EventType, object runtime.Object) {
	w.events <- metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Object: object}}
}

func (w *watcher) send(history []change, index int) {
	if index+2 <= w.after || w.ended.Load() {
		return
	}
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
	w.emit(kind, object)
}

// OpenWatches counts those that no side has ended.
func (s *Server) OpenWatches() (open int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.store.watchers {
		if !w.ended.Load() {
			open++
		}
	}
	return open
}
