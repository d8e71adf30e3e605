package rootca

import (
	"context"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/events"
)

// gapFiller is the planner of a publisher without a Source, for one term of leadership. It plans to write only where
// the ConfigMap is missing or holds no certificate. It takes the bundle from kube-system, which follows whoever
// rotates the CA, and falls back to the CA of the publisher's own connection.
type gapFiller struct {
	cluster  *cluster.Cluster
	view     *view
	problems *events.Reporter
	// lastParsed spares parsing the connection's CA for every namespace.
	lastParsed atomic.Pointer[bundle.Bundle]
}

func (g *gapFiller) plan(ctx context.Context) (plan, error) {
	const key = "gaps/unknown"
	b, err := g.systemBundle(ctx)
	if err != nil {
		return plan{}, err
	}
	if b == nil {
		b, err = g.connectionBundle()
		if err != nil {
			g.problems.Report(ctx, key, events.Problem{
				Reason: "RootCAUnknown",
				Message: "There is no root CA to publish, so pass --root-ca-file. " +
					"kube-system has no usable copy, and the CA of the target's kubeconfig cannot be used",
				Cause: err,
			})
			return plan{policy: fillGaps}, nil
		}
	}
	g.problems.Resolve(key)
	return plan{bundle: b, goal: b, policy: fillGaps}, nil
}

// systemBundle returns the bundle in kube-system, or nil if that is out of scope, missing or unusable.
func (g *gapFiller) systemBundle(ctx context.Context) (*bundle.Bundle, error) {
	if !g.cluster.Covers(metav1.NamespaceSystem) {
		return nil, nil
	}
	system, err := g.view.read(ctx, metav1.NamespaceSystem)
	if system == nil {
		return nil, err
	}
	return system.traits().parsed, nil
}

func (g *gapFiller) connectionBundle() (*bundle.Bundle, error) {
	content := g.cluster.CA()
	if last := g.lastParsed.Load(); last != nil && last.PEM == content {
		return last, nil
	}
	if parsed := bundle.Read(content); parsed != nil {
		g.lastParsed.Store(parsed)
		return parsed, nil
	}
	return bundle.Parse(content) // Unlike Read, Parse says what is wrong with the content.
}
