// Package waitrootca is the subcommand `credkeeper wait-root-ca`.
package waitrootca

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

const long = `Wait until the ConfigMap kube-root-ca.crt of every active namespace holds exactly
the certificates of a file, in any order or layout. At the timeout it names the
namespaces that are behind, and exits with 1. It keeps waiting while the API
server restarts.

It reads the cluster and not the daemon, so it also works where
kube-controller-manager publishes the root CA. It covers the ConfigMaps only:
check-rotation also covers pods, nodes and kubeconfigs.`

const example = `  # Wait for up to 10 minutes until every namespace has the bundle.
  credkeeper wait-root-ca --root-ca-file bundle.pem

  # Look at one target of a fleet, once, without waiting.
  credkeeper wait-root-ca --root-ca-file bundle.pem --fleet-target fleet/edge --timeout 0`

const notCovered = `This covers the ConfigMaps only. It does not cover:
  - running pods that read the CA once, at their start
  - kubelets and other holders of a kubeconfig
  - the ConfigMap kube-public/cluster-info
  - the ca.crt key of legacy service-account token Secrets
Before the next step of a rotation, ask credkeeper check-rotation, which checks those.
`

// NewCommand returns the subcommand.
func NewCommand(version string) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:     "wait-root-ca",
		Short:   "Wait until every active namespace holds exactly a file's certificates",
		Long:    long,
		Example: example,
	}, &waitOptions{})
}

type waitOptions struct {
	clusters        cli.ClusterFlags
	file            string
	timeout         time.Duration
	targetNamespace string

	// wanted is the content of file, which Validate loads.
	wanted *bundle.Bundle
}

func (o *waitOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	flags := sections.FlagSet("wait")
	flags.StringVar(&o.file, "root-ca-file", "", "The PEM bundle to wait for. Required.")
	flags.DurationVar(&o.timeout, "timeout", 10*time.Minute, "How long to wait; 0 looks once.")
	cli.AddTargetNamespaceFlag(flags, &o.targetNamespace)
	o.clusters.AddFlags(sections)
}

func (o *waitOptions) Validate([]string, *pflag.FlagSet) error {
	if err := o.clusters.ValidateOneCluster(); err != nil {
		return err
	}
	if o.file == "" || o.timeout < 0 {
		return errors.New("pass --root-ca-file, and a --timeout of 0 or more")
	}
	wanted, err := bundle.Load(o.file)
	if err != nil {
		return fmt.Errorf("--root-ca-file: %w", err)
	}
	o.wanted = wanted
	return nil
}

func (o *waitOptions) Run(ctx context.Context, env cli.Env) error {
	target, err := o.clusters.Connect(ctx, env.Factory)
	if err != nil {
		return err
	}
	w := waiter{
		reader:    target.Published(),
		namespace: cmp.Or(target.Cluster.Namespace(), o.targetNamespace),
		wanted:    o.wanted,
		progress:  cli.NewProgress(env.Out, "namespaces"),
	}
	if err := w.wait(ctx, o.timeout); err != nil {
		return err
	}
	_, err = fmt.Fprintf(env.Out, "Every active namespace holds the certificates of %s.\n%s", o.file, notCovered)
	return err
}
