// Package published reads the root CA that each namespace holds, a page at a time. Reader.Each visits the
// ConfigMaps, and Reader.Survey sums them up. The commands and the checks of a rotation share it.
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
	// maxSecondLooks is the most namespaces without a ConfigMap that are read a second time.
	// So many are not created during one list, so beyond it the publisher is behind for certain.
	maxSecondLooks = 200
)

// Reader reads the ConfigMaps kube-root-ca.crt. It needs permission only to list those, and to list namespaces.
type Reader struct {
	ConfigMaps corev1client.ConfigMapsGetter
	Metadata   metadata.Interface
}

// Namespace is a namespace that is not being deleted. Created is zero if Each was asked for that namespace alone.
type Namespace struct {
	Name    string
	Created time.Time
}

// Each visits every active namespace with its ConfigMap, or with nil if it has none.
// If only is set, it visits just that namespace.
func (r Reader) Each(ctx context.Context, only string, visit func(Namespace, *corev1.ConfigMap)) (err error) {
	// Namespaces are listed before ConfigMaps, so that a namespace which is created in between does not look empty.
	unvisited := map[string]time.Time{only: {}}
	if only == "" {
		unvisited, err = r.namespaces(ctx, "")
		if err != nil {
			return err
		}
	}
	found := func(configMap *corev1.ConfigMap) {
		if created, active := unvisited[configMap.Namespace]; active {
			delete(unvisited, configMap.Namespace)
			visit(Namespace{configMap.Namespace, created}, configMap)
		}
	}
	if err := r.configMaps(ctx, only, found); err != nil {
		return err
	}
	if only == "" && len(unvisited) > 0 && len(unvisited) <= maxSecondLooks {
		if err := r.lookAgain(ctx, unvisited, found); err != nil {
			return err
		}
	}
	for name, created := range unvisited {
		visit(Namespace{name, created}, nil)
	}
	return nil
}

// lookAgain gives the publisher a moment, and then reads the unvisited namespaces again.
// It calls found for those that have been filled, and drops those that are being deleted.
func (r Reader) lookAgain(ctx context.Context, unvisited map[string]time.Time, found func(*corev1.ConfigMap)) error {
	select {
	case <-time.After(publishTime):
	case <-ctx.Done():
		return ctx.Err()
	}
	for name := range unvisited {
		if err := r.configMaps(ctx, name, found); err != nil {
			return err
		}
		if _, missing := unvisited[name]; !missing {
			continue
		}
		active, err := r.namespaces(ctx, "metadata.name="+name)
		if err != nil {
			return err
		}
		if len(active) == 0 {
			delete(unvisited, name)
		}
	}
	return nil
}

func (r Reader) configMaps(ctx context.Context, namespace string, visit func(*corev1.ConfigMap)) error {
	byName := metav1.ListOptions{FieldSelector: "metadata.name=" + bundle.ConfigMapName}
	_, err := paging.Each(ctx, r.ConfigMaps.ConfigMaps(namespace).List, byName, visit)
	return err
}

// namespaces returns the creation time of each active namespace that matches.
func (r Reader) namespaces(ctx context.Context, fieldSelector string) (created map[string]time.Time, err error) {
	created = map[string]time.Time{}
	list := r.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("namespaces")).List
	matching := metav1.ListOptions{FieldSelector: fieldSelector}
	_, err = paging.Each(ctx, list, matching, func(namespace *metav1.PartialObjectMetadata) {
		if namespace.DeletionTimestamp == nil {
			created[namespace.Name] = namespace.CreationTimestamp.Time
		}
	})
	return created, err
}
