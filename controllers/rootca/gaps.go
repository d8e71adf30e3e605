package rootca

import (
	"context"
	"fmt"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

// gapFiller plans for a publisher without a file. It takes kube-system's bundle,
// which follows whoever rotates the CA, or else the connection's own.
type gapFiller struct {
	cluster *cluster.Cluster
	view    *view
	// own is the last parse of the connection's CA.
	own    atomic.Pointer[bundle.Bundle]
	warned atomic.Bool
}

func newGapFiller(p *publisher) *gapFiller {
	p.configMaps.OnChange(func(name cache.ObjectName) {
		if name.Namespace == metav1.NamespaceSystem {
			p.planChanged()
		}
	})
	return &gapFiller{cluster: p.cluster, view: p.view}
}

func (g *gapFiller) plan(ctx context.Context) (plan, error) {
	source, err := g.systemBundle(ctx)
	if err != nil {
		return plan{}, err
	}
	if source == nil {
		source = g.ownBundle(ctx)
	}
	return plan{bundle: source, goal: source, authority: fillGaps}, nil
}

func (g *gapFiller) systemBundle(ctx context.Context) (*bundle.Bundle, error) {
	if !g.cluster.Covers(metav1.NamespaceSystem) {
		return nil, nil
	}
	system, err := g.view.published(ctx, metav1.NamespaceSystem)
	if system == nil {
		return nil, err
	}
	return system.source, nil
}

func (g *gapFiller) ownBundle(ctx context.Context) *bundle.Bundle {
	content := g.cluster.CA()
	if last := g.own.Load(); last != nil && last.PEM == content {
		return last
	}
	parsed, err := bundle.Parse(content)
	if warned := g.warned.Swap(err != nil); err != nil && !warned {
		g.cluster.WarnOfProcess(ctx, "RootCAUnknown", fmt.Sprintf(
			"There is no root CA to publish, so pass --root-ca-file. kube-system has no usable copy, and the CA of the target's kubeconfig will not do: %v", err))
	}
	g.own.Store(parsed)
	return parsed
}
