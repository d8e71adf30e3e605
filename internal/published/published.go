// Package published reads the root CA that each namespace has, a page at a time.
package published

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/paging"
)

const (
	// publishTime is how long a publisher gets to fill a namespace that was just created.
	publishTime = time.Second
	// maxSecondLooks is more than are created during one list. Beyond it the publisher is behind for certain.
	maxSecondLooks = 200
)

// Reader needs only to list namespaces, and the ConfigMaps of the one name.
type Reader struct {
	ConfigMaps corev1client.ConfigMapsGetter
	Metadata   metadata.Interface
}

// Namespace is an active one. Created is zero if only that one was read.
type Namespace struct {
	Name    string
	Created time.Time
}

// Each visits every active namespace, or only one, with its ConfigMap or nil.
func (r Reader) Each(ctx context.Context, only string, visit func(Namespace, *corev1.ConfigMap)) (err error) {
	// Namespaces come first, so that one which is created in between does not look empty.
	left := map[string]time.Time{only: {}}
	if only == "" {
		if left, err = r.namespaces(ctx, ""); err != nil {
			return err
		}
	}
	found := func(configMap *corev1.ConfigMap) {
		if created, active := left[configMap.Namespace]; active {
			delete(left, configMap.Namespace)
			visit(Namespace{configMap.Namespace, created}, configMap)
		}
	}
	if err := r.configMaps(ctx, only, found); err != nil {
		return err
	}
	if only == "" && len(left) > 0 && len(left) <= maxSecondLooks {
		if err := r.lookAgain(ctx, left, found); err != nil {
			return err
		}
	}
	for name, created := range left {
		visit(Namespace{name, created}, nil)
	}
	return nil
}

// lookAgain drops from left the namespaces that were about to be filled, or to be deleted.
func (r Reader) lookAgain(ctx context.Context, left map[string]time.Time, found func(*corev1.ConfigMap)) error {
	select {
	case <-time.After(publishTime):
	case <-ctx.Done():
		return ctx.Err()
	}
	for name := range left {
		if err := r.configMaps(ctx, name, found); err != nil {
			return err
		}
		if _, missing := left[name]; !missing {
			continue
		}
		active, err := r.namespaces(ctx, "metadata.name="+name)
		if err != nil {
			return err
		}
		if len(active) == 0 {
			delete(left, name)
		}
	}
	return nil
}

func (r Reader) configMaps(ctx context.Context, namespace string, visit func(*corev1.ConfigMap)) error {
	_, err := paging.Each(ctx, r.ConfigMaps.ConfigMaps(namespace).List, metav1.ListOptions{FieldSelector: "metadata.name=" + bundle.ConfigMapName}, visit)
	return err
}

func (r Reader) namespaces(ctx context.Context, fieldSelector string) (created map[string]time.Time, err error) {
	created = map[string]time.Time{}
	list := r.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("namespaces")).List
	_, err = paging.Each(ctx, list, metav1.ListOptions{FieldSelector: fieldSelector}, func(namespace *metav1.PartialObjectMetadata) {
		if namespace.DeletionTimestamp == nil {
			created[namespace.Name] = namespace.CreationTimestamp.Time
		}
	})
	return created, err
}
