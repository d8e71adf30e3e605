package membership

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/options"
)

// Flags are the flags and the argument that name a membership.
type Flags struct {
	// Name is the command's argument, which Validate takes.
	Name       string
	namespace  string
	kubeconfig options.Kubeconfig
	dryRun     bool
}

// AddFlags adds the sections "membership" and "kubeconfig".
func (f *Flags) AddFlags(sections *cliflag.NamedFlagSets) {
	flags := sections.FlagSet("membership")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "The namespace at home for the target's Secret. Required.")
	cli.AddDryRunFlag(flags, &f.dryRun)
	f.addKubeconfigFlags(sections.FlagSet("kubeconfig"))
}

func (f *Flags) addKubeconfigFlags(flags *pflag.FlagSet) {
	f.kubeconfig.AddFlags(flags)
	flags.Lookup("kubeconfig").Usage = "The kubeconfig of the home cluster. " +
		"Defaults to $KUBECONFIG, then the pod's credentials, then ~/.kube/config."
	flags.Lookup("target-kubeconfig").Usage = "An administrator's kubeconfig for the target. " +
		"Its credential is not stored. Required."
}

// OneName is the cobra.PositionalArgs of a command that takes the name of a cluster.
func OneName(command *cobra.Command, args []string) error {
	if len(args) == 1 {
		return nil
	}
	return fmt.Errorf("give one name for the cluster, as in: "+
		"credkeeper %s edge --target-kubeconfig admin.conf --namespace fleet", command.Name())
}

// IsNamespaceName reports whether a namespace can have the name.
func IsNamespaceName(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

// Validate takes the cluster's name, and returns all that is wrong with it and with the flags.
func (f *Flags) Validate(name string) error {
	f.Name = name
	var errs []error
	if !IsNamespaceName(name) || !IsNamespaceName(AccountOf(name).Namespace) {
		errs = append(errs,
			fmt.Errorf("%q cannot name a cluster: use up to 52 lower-case letters, digits and '-'", name))
	}
	if !IsNamespaceName(f.namespace) {
		errs = append(errs, errors.New("--namespace: name one of the daemon's --fleet-namespaces"))
	}
	if f.kubeconfig.TargetKubeconfig == "" {
		errs = append(errs, errors.New("--target-kubeconfig: name an administrator's kubeconfig for the target"))
	}
	return errors.Join(errs...)
}

// Connect connects to home and to the target, and prints their addresses.
func (f *Flags) Connect(ctx context.Context, env cli.Env) (*Membership, error) {
	// Home is resolved without the target's flags. Unlike the daemon's home, it never defaults to the target.
	homeOnly := kubeconfig.Choice{Kubeconfig: f.kubeconfig.Kubeconfig, Context: f.kubeconfig.Context}
	homeSource, _, err := homeOnly.Resolve()
	if err != nil {
		return nil, fmt.Errorf("home: %w", err)
	}
	factory := env.Factory
	factory.LogWarnings = true
	home, homeErr := factory.Connect(ctx, homeSource)
	target, targetErr := factory.Connect(ctx, kubeconfig.Source{
		Origin:  "--target-kubeconfig",
		Files:   []string{f.kubeconfig.TargetKubeconfig},
		Context: f.kubeconfig.TargetContext,
	})
	if err := errors.Join(homeErr, targetErr); err != nil {
		return nil, err
	}
	changes := cli.Changes{Out: env.Out, DryRun: f.dryRun}
	m, err := newMembership(ctx, home, target, cache.NewObjectName(f.namespace, f.Name), changes)
	if err != nil {
		return nil, err
	}
	cli.Say(env.Out, "Home is %s, and the target is %s.", home.Cluster.Server(), target.Cluster.Server())
	return m, nil
}
