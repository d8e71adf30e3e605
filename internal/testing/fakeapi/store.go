package fakeapi

import (
	"errors"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"
)

// Object is a pointer to a built-in API type, or the PartialObjectMetadata of a custom resource, with its kind.
type Object interface {
	metav1.Object
	runtime.Object
}

type key struct{ resource, namespace, name string }

// change is one entry of the store's history. Its place there is its resourceVersion.
type change struct {
	resource      string
	before, after Object
}

type store struct {
	objects  map[key]Object
	history  []change
	watchers map[*watcher]bool
	// compacted is the oldest version from which a watch can begin.
	compacted int
	cutLists  bool
}

func kindOf(object Object) schema.GroupVersionKind {
	if custom, isCustom := object.(*metav1.PartialObjectMetadata); isCustom {
		return custom.GroupVersionKind()
	}
	kinds, _, _ := scheme.Scheme.ObjectKinds(object)
	return kinds[0]
}

func keyOf(object Object) key {
	resource, _ := meta.UnsafeGuessKindToResource(kindOf(object))
	return key{resource.Resource, object.GetNamespace(), object.GetName()}
}

// Put creates or overwrites objects, as another client would.
func (s *Server) Put(objects ...Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, object := range objects {
		s.store.put(object.DeepCopyObject().(Object))
	}
}

// Remove deletes the object with the given one's type and name.
func (s *Server) Remove(object Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store.record(keyOf(object), nil)
}

// Get returns the stored object with the given one's type and name, or nil.
func Get[O Object](s *Server, like O) (stored O) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if object, found := s.store.objects[keyOf(like)]; found {
		return object.DeepCopyObject().(O)
	}
	return stored
}

// Events returns those sent so far, with every retry and renewal.
func (s *Server) Events() (events []*corev1.Event) {
	for _, request := range s.Requests("events", "create") {
		events = append(events, request.Object.(*corev1.Event))
	}
	return events
}

// Warnings returns the reason of each problem that has been reported, without its retries and renewals.
func (s *Server) Warnings() (reasons []string) {
	type problem struct {
		about   corev1.ObjectReference
		message string
	}
	seen := map[problem]bool{}
	for _, event := range s.Events() {
		if p := (problem{event.InvolvedObject, event.Message}); !seen[p] {
			seen[p] = true
			reasons = append(reasons, event.Reason)
		}
	}
	return reasons
}

// Backup returns a function that takes the objects and the revision back to what they are now.
func (s *Server) Backup() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	objects, history := maps.Clone(s.store.objects), slices.Clone(s.store.history)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.store.objects, s.store.history = objects, history
	}
}

// Compact answers 410 to any later watch from an older version than the present one.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store.compacted = s.store.version()
}

func (s *store) version() int { return len(s.history) + 1 }

func (s *store) put(object Object) Object {
	object.GetObjectKind().SetGroupVersionKind(kindOf(object))
	object.SetResourceVersion(strconv.Itoa(s.version() + 1))
	if old, found := s.objects[keyOf(object)]; found {
		object.SetUID(old.GetUID())
		object.SetCreationTimestamp(old.GetCreationTimestamp())
	} else {
		object.SetUID(uuid.NewUUID())
		object.SetCreationTimestamp(metav1.Now())
	}
	s.record(keyOf(object), object)
	return object
}

func (s *store) record(k key, after Object) {
	s.history = append(s.history, change{resource: k.resource, before: s.objects[k], after: after})
	delete(s.objects, k)
	if after != nil {
		s.objects[k] = after
	}
	for w := range s.watchers {
		w.send(s.history, len(s.history)-1)
	}
}

func (s *store) serve(request Request, filter filter) (runtime.Object, error) {
	k := key{request.Resource, request.Namespace, request.Name}
	var version string
	switch body := request.Object.(type) {
	case Object:
		body.SetNamespace(request.Namespace)
		k.name, version = body.GetName(), body.GetResourceVersion()
	case *metav1.DeleteOptions:
		if body.Preconditions != nil && body.Preconditions.ResourceVersion != nil {
			version = *body.Preconditions.ResourceVersion
		}
	}
	resource := schema.GroupResource{Resource: k.resource}
	stored, found := s.objects[k]
	switch {
	case request.Verb == "list":
		return s.list(filter), nil
	case found && (request.Verb == "create" || request.Verb == "dry-run"):
		return nil, apierrors.NewAlreadyExists(resource, k.name)
	case !found && request.Verb != "create":
		return nil, apierrors.NewNotFound(resource, k.name)
	case found && version != "" && version != stored.GetResourceVersion():
		return nil, apierrors.NewConflict(resource, k.name, errors.New("the object has changed"))
	case request.Verb == "get":
		return filter.present(stored), nil
	case request.Verb == "delete":
		s.record(k, nil)
		return stored, nil
	}
	return s.put(request.Object.DeepCopyObject().(Object)), nil
}

func (s *store) list(filter filter) runtime.Object {
	list := &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version())}}
	list.SetGroupVersionKind(filter.listKind())
	for k, object := range s.objects {
		if filter.matches(k.resource, object) {
			list.Items = append(list.Items, runtime.RawExtension{Object: filter.present(object)})
		}
	}
	return list
}

// group serves an API group in the version of the last object that was stored in it.
func (s *store) group(name string) (runtime.Object, error) {
	for _, change := range slices.Backward(s.history) {
		if change.after != nil && kindOf(change.after).Group == name {
			version := metav1.GroupVersionForDiscovery{Version: kindOf(change.after).Version}
			return &metav1.APIGroup{Name: name, PreferredVersion: version}, nil
		}
	}
	return nil, apierrors.NewNotFound(schema.GroupResource{Group: name}, "")
}
