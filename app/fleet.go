package app

import (
	"context"
	"slices"

	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/fleet"
	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/options"
)

func (p *process) buildFleet(ctx context.Context, settings cluster.Options, choices []choice) error {
	_, err := p.load(choices, false)
	if err != nil {
		return err
	}
	selection := fleet.SelectionOf(p.options.Fleet)
	klog.FromContext(ctx).Info("Fleet", "targets", selection.String())
	// Two fleets that share a Lease by mistake differ in this, and a standby then warns.
	p.controllers = append(p.controllers, "on "+selection.String())
	p.led, err = fleet.New(fleet.Config{
		Selection: selection, Home: p.home.Cluster(), Cluster: settings, ResyncPeriod: p.options.Target.ResyncPeriod,
		Controllers: func(settings fleet.Settings) (specs []target.Spec) {
			o := forTarget(p.options, settings)
			for _, c := range choices {
				if c.off == "" && !c.atHome && c.precondition(o) == nil {
					specs = append(specs, c.spec(o))
				}
			}
			return specs
		},
	})
	return err
}

// forTarget leaves out of the options what cannot apply to one target of a fleet.
func forTarget(o options.Options, s fleet.Settings) *options.Options {
	inScope := func(namespaces []string) []string {
		return slices.DeleteFunc(slices.Clone(namespaces), func(namespace string) bool { return s.Namespace != "" && namespace != s.Namespace && namespace != "*" })
	}
	o.Target.Namespace, o.RootCA.Source, o.KubeconfigIssuer.Target = s.Namespace, s.RootCA, s.Name
	o.RootCA.ClusterInfo = o.RootCA.ClusterInfo && s.RootCA != nil && s.Namespace == ""
	if s.Namespace != "" {
		o.RootCA.ClusterTrustBundle = ""
	}
	if s.AccountNamespaces != nil {
		o.KubeconfigIssuer.AccountNamespaces = s.AccountNamespaces
	}
	o.TokenRequestor.Namespaces, o.KubeconfigIssuer.AccountNamespaces = inScope(o.TokenRequestor.Namespaces), inScope(o.KubeconfigIssuer.AccountNamespaces)
	return &o
}
