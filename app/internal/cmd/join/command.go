// Package join is the subcommand `credkeeper join`, which adds a cluster to a fleet.
package join

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/membership"
	"github.com/credkeeper/credkeeper/app/internal/rbac"
	"github.com/credkeeper/credkeeper/controllers/tokenrequestor"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/options"
)

const long = `Add a cluster to the fleet under NAME. In the target it makes the namespace
credkeeper-NAME, with a ServiceAccount that has only the permissions that the
daemon's controllers need. At home it makes the Secret NAME, with a kubeconfig for
that account, which the daemon then renews. The administrator's kubeconfig is used
once, and its credential is not stored.

Run it again to change a flag, or to revive a target whose token has run out.
Flags that you leave out stay as they were. It removes roles that are no longer
needed, and revokes the kubeconfigs of namespaces that --issue-from no longer
names. A new token is tried before it is stored. If it does not work, the Secret
stays as it was, and join exits with 1. To undo a join, use leave.

With --allow-inventory the account may also read what inventory and check-rotation
read, which includes every Secret of the target. That usually amounts to an
administrator's access, for anyone who can read the Secret at home.

With --adopt it takes over a cluster that another home has joined under NAME, and
then revokes all that the former home has issued. Stop that home's daemon first.
--adopt also joins a rebuilt cluster under the name of the cluster that it replaces.`

const example = `  # See what would be made, and then join the cluster as edge.
  credkeeper join edge --target-kubeconfig edge.conf --namespace fleet --dry-run
  credkeeper join edge --target-kubeconfig edge.conf --namespace fleet

  # Also let the daemon issue kubeconfigs for the accounts in the namespace ci.
  credkeeper join edge --target-kubeconfig edge.conf --namespace fleet --issue-from ci

  # Label the cluster for templates, and take another label away.
  credkeeper join edge --target-kubeconfig edge.conf --namespace fleet --label stage=prod --label canary-

  # Also let inventory read the target with this credential, and take that away again.
  credkeeper join edge --target-kubeconfig edge.conf --namespace fleet --allow-inventory
  credkeeper join edge --target-kubeconfig edge.conf --namespace fleet --allow-inventory=false

  # Grant only what a daemon with --controllers=tokencleaner,kubeconfig-issuer needs.
  credkeeper join edge --target-kubeconfig edge.conf --namespace fleet \
    --controllers tokencleaner,kubeconfig-issuer

  # Take the cluster over, after home has been restored into a new cluster.
  credkeeper join edge --target-kubeconfig edge.conf --namespace fleet --adopt`

// daemonFlags are those flags of the daemon that decide which permissions it needs in a target.
var daemonFlags = []string{
	"controllers", "token-secret-namespace", "token-requestor-namespaces",
	"root-ca-cluster-info", "root-ca-cluster-trust-bundle", "root-ca-replace-immutable",
}

// GrantsFunc returns the permissions that a daemon with the given options needs in a target, if it issues
// kubeconfigs for the accounts in accountNamespaces. It fails if the options' --controllers is not valid.
type GrantsFunc func(daemon options.Options, accountNamespaces []string) ([]rbac.Grant, error)

// NewCommand returns the subcommand.
func NewCommand(version string, grantsFor GrantsFunc) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:     "join NAME",
		Short:   "Add a cluster to the fleet, with a narrow credential that renews itself",
		Long:    long,
		Example: example,
		Args:    membership.OneName,
	}, &joinOptions{grantsFor: grantsFor})
}

type joinOptions struct {
	grantsFor GrantsFunc

	membership     membership.Flags
	adopt          bool
	labels         []string
	issueFrom      []string
	allowInventory bool
	tokenTTL       time.Duration
	server         string
	// daemon has the daemon's defaults, and the values of daemonFlags.
	daemon *options.Options

	// Validate sets the rest.
	flags      *pflag.FlagSet
	labelEdits []labelEdit
	// accountNamespaces are issueFrom and the namespace of the daemon's own account, or the one item "*".
	accountNamespaces []string
	grants            []rbac.Grant
	// caNamespace is where the issuer may read the root CA, or empty for kube-system.
	caNamespace string
}

func (o *joinOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	o.membership.AddFlags(sections)
	sections.FlagSet("membership").BoolVar(&o.adopt, "adopt", false,
		"Take the cluster over from the home that joined it, or join a rebuilt cluster under its old name.")
	sections.FlagSet("membership").StringSliceVar(&o.labels, "label", nil,
		"A label for the Secret at home, by which templates select the cluster: key=value, or key- to remove it. "+
			"May be repeated.")

	credential := sections.FlagSet("credential")
	credential.DurationVar(&o.tokenTTL, "token-ttl", 30*24*time.Hour,
		"The lifetime of the credential. The daemon's --kubeconfig-issuer-max-ttl must allow it.")
	credential.StringVar(&o.server, "server", "",
		"The address by which home reaches the target, if that is not the one in --target-kubeconfig.")

	permissions := sections.FlagSet("permission")
	permissions.StringSliceVar(&o.issueFrom, "issue-from", nil,
		"The target's namespaces whose accounts may be issued as kubeconfigs, or '*' for all.")
	permissions.BoolVar(&o.allowInventory, allowInventoryFlag, false,
		"Let the account read every Secret of the target, and all else that inventory and check-rotation read.")
	daemon, daemonSections := options.New()
	for _, section := range daemonSections.FlagSets {
		section.VisitAll(func(flag *pflag.Flag) {
			if slices.Contains(daemonFlags, flag.Name) {
				flag.Usage = "The value that the daemon has for this flag. It decides the account's permissions."
				permissions.AddFlag(flag)
			}
		})
	}
	// The daemon that will serve the target has a fleet and an issuer, whichever their namespaces are.
	daemon.Fleet.Namespaces = []string{"*"}
	daemon.KubeconfigIssuer.Namespaces = []string{"*"}
	o.daemon = daemon
}

func (o *joinOptions) Validate(args []string, flags *pflag.FlagSet) error {
	o.flags = flags
	var labelsErr error
	o.labelEdits, labelsErr = parseLabelEdits(o.labels)
	return errors.Join(o.membership.Validate(args[0]), labelsErr, o.complete())
}

// complete checks the flags that a join remembers, and works out the account's permissions from them.
func (o *joinOptions) complete() error {
	var errs []error
	isInvalid := func(namespace string) bool { return namespace != "*" && !membership.IsNamespaceName(namespace) }
	if slices.ContainsFunc(o.issueFrom, isInvalid) || len(o.issueFrom) >= targets.MaxAccountNamespaces {
		errs = append(errs,
			fmt.Errorf("--issue-from: name fewer than %d namespaces, or '*'", targets.MaxAccountNamespaces))
	}
	if o.tokenTTL < tokenrequestor.MinTTL {
		errs = append(errs, fmt.Errorf("--token-ttl: use %v or more", tokenrequestor.MinTTL))
	}
	if _, err := kubeconfig.ParseServer(o.server); err != nil && o.server != "" {
		errs = append(errs, fmt.Errorf("--server: it %w", err))
	}

	ownNamespace := membership.AccountOf(o.membership.Name).Namespace
	o.accountNamespaces = sets.List(sets.New(o.issueFrom...).Insert(ownNamespace))
	if slices.Contains(o.issueFrom, "*") {
		o.accountNamespaces = []string{"*"}
	}
	return errors.Join(append(errs, o.daemon.Validate(), o.chooseGrants(ownNamespace))...)
}

// chooseGrants sets grants and caNamespace. Some providers refuse Roles in kube-system, so the issuer follows
// the root CA of the account's own namespace, unless a controller needs a Role in kube-system anyway.
func (o *joinOptions) chooseGrants(ownNamespace string) (err error) {
	daemon := *o.daemon
	daemon.KubeconfigIssuer.CANamespace = ownNamespace
	o.grants, err = o.grantsFor(daemon, o.accountNamespaces)
	if slices.ContainsFunc(o.grants, func(grant rbac.Grant) bool { return grant.Namespace == metav1.NamespaceSystem }) {
		daemon.KubeconfigIssuer.CANamespace = ""
		o.grants, err = o.grantsFor(daemon, o.accountNamespaces)
	}
	o.caNamespace = daemon.KubeconfigIssuer.CANamespace
	if o.allowInventory {
		o.grants = append(o.grants, inventoryGrant())
	}
	return err
}

func (o *joinOptions) Run(ctx context.Context, env cli.Env) error {
	m, err := o.membership.Connect(ctx, env)
	if err != nil {
		return err
	}
	m.Adopt = o.adopt
	// All checks come before any write, so that a typo leaves nothing half made.
	before, err := findEarlierJoin(ctx, m)
	if err != nil {
		return err
	}
	if o.adopt {
		if err := checkReplacesNoWorkingCluster(ctx, env.Factory, m, before.secret); err != nil {
			return err
		}
	}
	if err := recallFlags(before, o.flags, env.Out); err != nil {
		return err
	}
	// The recalled flags have not been checked yet, and may change the grants.
	if err := o.complete(); err != nil {
		return err
	}
	// The warning comes first, since a join that fails halfway may already have made the role.
	if o.allowInventory {
		printInventoryWarning(env.Out, m)
	}
	granted, err := o.join(ctx, m, before)
	if err != nil {
		return err
	}
	o.printNotes(env.Out, m, granted)
	return nil
}
