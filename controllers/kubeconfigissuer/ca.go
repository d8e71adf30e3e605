package kubeconfigissuer

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/loop"
)

const (
	// recheckCA is for a new serving certificate, of which nothing tells.
	recheckCA = time.Minute
	// Each sample may meet another server behind a load balancer. More are needed to
	// adopt a bundle than to keep it, or one that verifies only some would come and go.
	samplesToAdopt, samplesToKeep = 16, 3
)

// chosenCA is what to write.
type chosenCA struct {
	pem string
	// unchecked marks the connection's CA, while the published one cannot be read or tried.
	unchecked bool
}

func (i *issuer) addCAChecks() (err error) {
	var informers []loop.Informer
	if i.cluster.Covers(metav1.NamespaceSystem) {
		scope := cluster.Scope{Resource: resource("configmaps"), Namespace: metav1.NamespaceSystem, FieldSelector: "metadata.name=" + bundle.ConfigMapName}
		if i.published, err = cluster.Watch(i.cluster, scope, func(c *corev1.ConfigMap) *bundle.Bundle { return bundle.Read(c.Data[bundle.ConfigMapKey]) }); err != nil {
			return err
		}
		i.published.OnChange(func(cache.ObjectName) { i.caChecks.AddAll() })
		informers = append(informers, loop.Optional(i.published))
	}
	i.caChecks, err = loop.New(i.controller, loop.Config[renewal.Term, string]{
		Name: Name + "/ca", Workers: 1, Informers: informers, Sync: i.checkCA,
		Keys: func() []string { return []string{cmp.Or(i.config.Target, "the target")} },
	})
	i.cluster.OnCAChange(func() { i.caChecks.AddAll() })
	return err
}

func (i *issuer) checkCA(ctx context.Context, _ *renewal.Term, _ string) (loop.Result, error) {
	if len(i.ownRequests()) == 0 {
		i.ca.Store(nil)
		return loop.Result{}, nil
	}
	pem, err := i.chooseCA(ctx)
	chosen, previous := chosenCA{pem: pem, unchecked: err != nil}, i.ca.Load()
	// A failure does not replace the result of a check.
	if previous == nil || (chosen != *previous && (err == nil || previous.unchecked)) {
		i.ca.Store(&chosen)
		i.renewals.AddAll()
	}
	return loop.Result{RequeueAfter: recheckCA}, i.inTarget(ctx, "checking the root CA against the server", err)
}

// chooseCA prefers the published bundle, which has the next CA before the server uses it. With an error it returns the connection's.
func (i *issuer) chooseCA(ctx context.Context) (own string, err error) {
	// Reading it leaves out anything else in the kubeconfig's CA, such as a key.
	if trusted := bundle.Read(i.cluster.CA()); trusted != nil {
		own = trusted.PEM
	}
	if i.published == nil {
		return own, nil
	}
	select {
	case <-i.published.Synced():
	case <-ctx.Done():
		return own, errors.Join(ctx.Err(), i.published.Ready())
	}
	published, _, err := i.published.Get(ctx, cache.NewObjectName(metav1.NamespaceSystem, bundle.ConfigMapName))
	if err != nil || published == nil || published.PEM == own {
		return own, err
	}
	now, err := i.cluster.Now(ctx)
	if err != nil {
		return own, err
	}
	samples := samplesToAdopt
	if current := i.ca.Load(); current != nil && current.pem == published.PEM {
		samples = samplesToKeep
	}
	for range samples {
		chain, err := i.cluster.ServingCertificates(ctx, "")
		if err != nil || len(chain) == 0 || published.Trust(chain, now) == bundle.Untrusted {
			return own, err
		}
	}
	return published.PEM, nil
}
