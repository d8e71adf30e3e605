package rootca

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
)

// configMapSource follows one key of a ConfigMap through the API, with no kubelet in between.
type configMapSource struct {
	bundle.Latest
	name     cache.ObjectName
	key      string
	informer *cluster.Informer[*string]
	failing  prometheus.Gauge
}

// NewConfigMapSource returns a Source that c keeps current for as long as it
// runs. c must have its cache on, and need not be the cluster that is published to.
func NewConfigMapSource(
	c *cluster.Cluster, name types.NamespacedName, key string, metrics prometheus.Registerer,
) (Source, error) {
	if name.Name == bundle.ConfigMapName {
		return nil, errors.New("the publisher writes " + bundle.ConfigMapName + ", so that cannot be its source: " +
			"copy the bundle to a ConfigMap of another name")
	}
	s := &configMapSource{
		name:    cache.NamespacedNameAsObjectName(name),
		key:     key,
		failing: files.NewFailingGauge("root-ca"),
	}
	var err error
	s.informer, err = cluster.Watch(c, cluster.Scope{
		Resource:      corev1.SchemeGroupVersion.WithResource("configmaps"),
		Namespace:     name.Namespace,
		FieldSelector: "metadata.name=" + name.Name,
	}, s.contentOf)
	if err != nil {
		return nil, err
	}
	changed := make(chan struct{}, 1)
	s.informer.OnChange(func(cache.ObjectName) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	c.Go(func(ctx context.Context) {
		// Load the bundle once the cache has synced, and then after each change.
		for next := s.informer.Synced(); ; next = changed {
			select {
			case <-next:
				s.refresh(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
	return s, metrics.Register(s.failing)
}

// contentOf returns the key's value as text, or nil if the key is absent.
func (s *configMapSource) contentOf(configMap *corev1.ConfigMap) *string {
	text, inData := configMap.Data[s.key]
	binary, inBinaryData := configMap.BinaryData[s.key]
	if !inData && !inBinaryData {
		return nil
	}
	return new(cmp.Or(string(files.Text([]byte(text))), string(files.Text(binary))))
}

func (s *configMapSource) refresh(ctx context.Context) {
	loaded, err := s.load(ctx)
	s.failing.Set(oneIf(err != nil))
	if err != nil {
		s.Refuse(fmt.Errorf("key %s of the ConfigMap %s: %w", s.key, s.name, err))
		return
	}
	s.Set(loaded)
}

func (s *configMapSource) load(ctx context.Context) (*bundle.Bundle, error) {
	content, found, err := s.informer.Get(ctx, s.name)
	switch {
	case err != nil:
		return nil, err
	case !found:
		return nil, errors.New("the ConfigMap does not exist: create it")
	case content == nil:
		return nil, errors.New("there is no such key: add it")
	default:
		return bundle.Parse(*content)
	}
}

func (s *configMapSource) Ready() error { return s.informer.Ready() }
