// Package rootca publishes the cluster's root CA, as the ConfigMap
// kube-root-ca.crt, in every active namespace.
package rootca

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

// Name is the controller's full name.
const Name = "root-ca-certificate-publisher-controller"

// Config configures the publisher.
type Config struct {
	// File holds the bundle. With it the publisher owns the ConfigMaps. Without
	// it the publisher only fills gaps, and never overwrites a certificate.
	File string
	// Workers is how many namespaces are handled at once.
	Workers int
}

type publisher struct {
	*view
	cluster *cluster.Cluster
	client  corev1client.ConfigMapsGetter
	file    *bundle.Bundle
	metrics *metrics
}

// New returns the publisher. It fails if config.File is unfit to publish.
func New(env controllers.Env, config Config) (controllers.Controller, error) {
	if err := env.Validate(); err != nil {
		return nil, err
	}
	p := &publisher{cluster: env.Cluster}
	var err error
	if config.File != "" {
		if p.file, err = bundle.Load(config.File); err != nil {
			return nil, fmt.Errorf("root CA file: %w", err)
		}
	}
	if p.client, err = corev1client.NewForConfig(env.Cluster.Config(Name)); err != nil {
		return nil, err
	}
	if p.view, err = newView(env.Cluster); err != nil {
		return nil, err
	}
	workers, err := loop.New(env, loop.Config[string]{
		Name: Name, Workers: config.Workers, Informers: p.informers(), Keys: p.namespaceNames, Sync: p.measuredSync,
		Reset: func() { p.metrics.reset() },
	})
	if err != nil {
		return nil, err
	}
	p.onChange(workers.Add)
	p.metrics, err = newMetrics(env.Metrics)
	return workers, err
}

func (p *publisher) measuredSync(ctx context.Context, namespace string) (time.Duration, error) {
	started := time.Now()
	err := p.sync(ctx, namespace)
	p.metrics.observeSync(time.Since(started), err)
	return 0, err
}

func (p *publisher) sync(ctx context.Context, namespace string) error {
	active, current, err := p.look(ctx, namespace)
	if err != nil {
		return err
	}
	if !active {
		p.metrics.namespaces.Set(namespace, "")
		return nil
	}
	todo := plan{bundle: p.file, authority: own}
	if p.file == nil {
		todo.authority = fillGaps
	}
	action := todo.decide(current)
	if todo.bundle == nil {
		if todo.bundle, err = p.gapFiller(ctx); err != nil {
			return err
		}
	}
	p.metrics.showBundle(todo.bundle)
	if action == leave {
		p.metrics.namespaces.Set(namespace, upToDate)
		return nil
	}
	p.metrics.namespaces.Set(namespace, behind)
	configMaps := p.client.ConfigMaps(namespace)
	var written *corev1.ConfigMap
	if action == create {
		written, err = configMaps.Create(ctx, fill(&corev1.ConfigMap{}, todo.bundle), metav1.CreateOptions{FieldManager: cluster.FieldManager})
	} else {
		configMap := current.rebuild()
		if configMap == nil {
			if configMap, err = configMaps.Get(ctx, bundle.ConfigMapName, metav1.GetOptions{}); err != nil {
				return err
			}
			configMap.ResourceVersion = current.version
		}
		written, err = configMaps.Update(ctx, fill(configMap, todo.bundle), metav1.UpdateOptions{FieldManager: cluster.FieldManager})
	}
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	if err != nil {
		return err
	}
	p.configMaps.Wrote(written)
	p.metrics.namespaces.Set(namespace, upToDate)
	klog.FromContext(ctx).Info("Published the root CA", "configMap", cache.NewObjectName(namespace, bundle.ConfigMapName), "created", action == create)
	return nil
}

// gapFiller returns kube-system's bundle, which follows whoever rotates the CA,
// or else the connection's own.
func (p *publisher) gapFiller(ctx context.Context) (*bundle.Bundle, error) {
	if p.cluster.Covers(metav1.NamespaceSystem) {
		system, err := p.published(ctx, metav1.NamespaceSystem)
		if err != nil {
			return nil, err
		}
		if system != nil && system.source != nil {
			return system.source, nil
		}
	}
	own, err := bundle.Parse(p.cluster.CA())
	if err != nil {
		return nil, fmt.Errorf("there is no bundle to publish, so pass --root-ca-file; the CA of the target's kubeconfig will not do: %w", err)
	}
	return own, nil
}
