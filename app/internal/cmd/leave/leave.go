// Package leave is the subcommand `credkeeper leave`, which undoes a join.
package leave

import (
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/internal/issued"
)

const long = `Remove a cluster from the fleet. It deletes what join made under NAME, at home and
in the target, and revokes every kubeconfig that this home has issued for the
target. Deleting the Secret at home is not enough for that: the account and its
token would stay valid.

It prints all that it deletes, and touches nothing of another name or another
home. The requests for the target's kubeconfigs are their owners' Secrets, so it
only names them. The daemon deletes those that a template has made. If leave fails
halfway, run it again.`

const example = `  # See what would be deleted.
  credkeeper leave edge --target-kubeconfig edge.conf --namespace fleet --dry-run

  # Remove the cluster that joined as edge.
  credkeeper leave edge --target-kubeconfig edge.conf --namespace fleet`

// NewCommand returns the subcommand.
func NewCommand(version string) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:     "leave NAME",
		Short:   "Revoke all that was issued for a cluster that has joined, and remove what join made",
		Long:    long,
		Example: example,
		Args:    membership.OneName,
	}, &leaveOptions{})
}

type leaveOptions struct{ membership membership.Flags }

func (o *leaveOptions) AddFlags(sections *cliflag.NamedFlagSets) { o.membership.AddFlags(sections) }

func (o *leaveOptions) Validate(args []string, _ *pflag.FlagSet) error {
	return o.membership.Validate(args[0])
}

// Run stops at the first step that fails. The steps are in an order in which it can then be run again.
func (o *leaveOptions) Run(ctx context.Context, env cli.Env) error {
	m, err := o.membership.Connect(ctx, env)
	if err != nil {
		return err
	}
	secret, namespace, err := m.FindSecretAndNamespace(ctx)
	if err != nil {
		return err
	}
	if namespace == nil {
		// Roles or anchors may be left even so, if someone has deleted the namespace and the Secret by hand.
		cli.Say(env.Out, "Neither cluster has a join as %s.", m.Secret)
	}
	if err := m.RemoveRolesExcept(ctx, nil); err != nil {
		return err
	}
	if err := m.RemoveAccount(ctx); err != nil {
		return err
	}
	if secret != nil {
		secrets := m.Home.Core.Secrets(secret.Namespace)
		if err := m.Remove(ctx, secrets.Delete, membership.SecretKind, secret); err != nil {
			return err
		}
	}
	// The anchors go after the roles, since a daemon that still had its permissions would replace them.
	if err := m.RemoveAnchorsOutside(ctx, nil); err != nil {
		return err
	}
	// The namespace goes last, since it shows a later run that this is the cluster that joined.
	if namespace != nil && namespace.DeletionTimestamp == nil {
		if err := m.Remove(ctx, m.Target.Core.Namespaces().Delete, "Namespace", namespace); err != nil {
			return err
		}
	}
	printRequestsLeft(ctx, env.Out, m)
	return nil
}

// printRequestsLeft names the Secrets at home that still ask for a kubeconfig of the target.
// The cluster has left by now, so it is no failure if the user may not list them.
func printRequestsLeft(ctx context.Context, out io.Writer, m *membership.Membership) {
	requests, err := m.Home.ListKubeconfigRequests(ctx, "*")
	if err != nil {
		cli.Say(out, "Requests for %s may be left at home, since they cannot be listed: %v", m.Secret, err)
		return
	}
	left := slices.DeleteFunc(requests[m.Secret.String()], func(request metav1.Object) bool {
		// A request that a template owns goes with its target.
		isOwned := issued.IsFromTemplate(request) && metav1.GetControllerOfNoCopy(request) != nil
		return isOwned || cache.MetaObjectToName(request) == m.Secret
	})
	for _, request := range left {
		m.Changes.Print("left", "request at home", cache.MetaObjectToName(request))
	}
	if len(left) > 0 {
		cli.Say(out, "Delete these requests, or they will ask the next cluster that joins as %s.", m.Secret)
	}
}
