package kubeconfigissuer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
)

const (
	// recheckCA is how often the CA is checked with no change, since no watch tells of a new serving certificate.
	recheckCA = time.Minute
	// Each sample is a new connection, which may meet another server behind a load balancer. Adopting a
	// bundle takes more samples than keeping it, or a bundle that verifies only some servers would come and go.
	samplesToAdopt, samplesToKeep = 16, 3
)

var errBundleTooLarge = fmt.Errorf(
	"the published root CA is larger than the %d KiB that fit in a kubeconfig, "+
		"so issued kubeconfigs do not follow it: publish fewer certificates", issued.MaxCA>>10)

// chosenCA is the CA that issued credentials should trust.
type chosenCA struct {
	pem string
	// unchecked is set while the published bundle cannot be read or tried. pem is then the connection's CA.
	unchecked bool
}

func (i *issuer) addCAChecks() (err error) {
	var informers []loop.Informer
	if i.cluster.Covers(i.config.CANamespace) {
		i.published, err = cluster.Watch(i.cluster, cluster.Scope{
			Resource:      resource("configmaps"),
			Namespace:     i.config.CANamespace,
			FieldSelector: "metadata.name=" + bundle.ConfigMapName,
		}, summarizeBundle)
		if err != nil {
			return err
		}
		informers = append(informers, loop.Optional(i.published))
	}
	i.caChecks, err = loop.New(i.controller, loop.Config[issuerState, string]{
		Name:      Name + "/ca",
		Workers:   1,
		Informers: informers,
		Keys:      func() []string { return []string{cmp.Or(i.config.Target, "the target")} },
		Sync:      i.syncCA,
	})
	if err != nil {
		return err
	}
	if i.published != nil {
		i.published.OnChange(func(cache.ObjectName) { i.caChecks.AddAll() })
	}
	i.cluster.OnCAChange(i.caChecks.AddAll)
	return nil
}

func summarizeBundle(configMap *corev1.ConfigMap) *bundle.Bundle {
	return bundle.Read(configMap.Data[bundle.ConfigMapKey])
}

// syncCA chooses the CA, and queues every request if the choice has changed. A target with no requests costs nothing.
func (i *issuer) syncCA(ctx context.Context, state *issuerState, _ string) (loop.Result, error) {
	if len(i.ownRequests()) == 0 {
		state.ca.Store(nil)
		return loop.Result{}, nil
	}
	previous := state.ca.Load()
	pem, err := i.chooseCA(ctx, previous)
	chosen := chosenCA{pem: pem, unchecked: err != nil}
	// A check that failed does not replace the result of a check that succeeded.
	if previous == nil || (chosen != *previous && (err == nil || previous.unchecked)) {
		state.ca.Store(&chosen)
		i.renewals.AddAll()
	}
	// The loop reports an error that lasts, and this one does not quote the target.
	if errors.Is(err, errBundleTooLarge) {
		return loop.Result{}, err
	}
	return loop.Result{RequeueAfter: recheckCA}, i.targetFailure(ctx, "checking the root CA against the server", err)
}

// chooseCA returns the published bundle if that verifies the server, since it has the next CA before the
// server uses it. Otherwise, and with any error, it returns the CA by which the connection trusts the server.
func (i *issuer) chooseCA(ctx context.Context, previous *chosenCA) (string, error) {
	var own string
	// Only certificates are passed on, in case the kubeconfig's CA holds a key too.
	if trusted := bundle.Read(i.cluster.CA()); trusted != nil {
		own = trusted.PEM
	}
	published, err := i.publishedBundle(ctx)
	if err != nil || published == nil || published.PEM == own {
		return own, err
	}
	if len(published.PEM) > issued.MaxCA {
		return own, errBundleTooLarge
	}
	samples := samplesToAdopt
	if previous != nil && previous.pem == published.PEM {
		samples = samplesToKeep
	}
	if verified, err := i.verifiesServer(ctx, published, samples); !verified {
		return own, err
	}
	return published.PEM, nil
}

// publishedBundle returns the root CA of Config.CANamespace.
// It returns nil if there is none, or if the target is confined to another namespace.
func (i *issuer) publishedBundle(ctx context.Context) (*bundle.Bundle, error) {
	if i.published == nil {
		return nil, nil
	}
	select {
	case <-i.published.Synced():
	case <-ctx.Done():
		return nil, errors.Join(ctx.Err(), i.published.Ready())
	}
	published, _, err := i.published.Get(ctx, cache.NewObjectName(i.config.CANamespace, bundle.ConfigMapName))
	return published, err
}

// verifiesServer reports whether a bundle verifies the server on each of several new connections.
func (i *issuer) verifiesServer(ctx context.Context, b *bundle.Bundle, samples int) (bool, error) {
	now, err := i.cluster.Now(ctx)
	if err != nil {
		return false, err
	}
	for range samples {
		chain, err := i.cluster.ServingCertificates(ctx, "")
		if err != nil || len(chain) == 0 || b.Trust(chain, now) == bundle.Untrusted {
			return false, err
		}
	}
	return true, nil
}
