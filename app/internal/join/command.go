package join

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/credkeeper/credkeeper/controllers/tokenrequestor"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/quietlog"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/options"
)

// daemonFlags are those of the daemon that decide its permissions in a target.
var daemonFlags = []string{
	"controllers", "token-secret-namespace", "token-requestor-namespaces", "root-ca-cluster-info", "root-ca-cluster-trust-bundle", "root-ca-replace-immutable",
}

type flags struct {
	version, namespace string
	where              options.Kubeconfig
	dryRun             bool

	// The rest is for join alone.
	daemon    *options.Options
	issueFrom []string
	ttl       time.Duration
	server    string
	// controllers are the full names of those that daemon chooses. remembered is for flagsAnnotation.
	controllers []string
	remembered  string
}

// Commands returns join and leave. choose returns the full names of the controllers that a daemon would run.
func Commands(version string, choose func(options.Options) ([]string, error)) []*cobra.Command {
	return []*cobra.Command{joinCommand(version, choose), leaveCommand(version)}
}

func newCommand(version, use, short string) (*cobra.Command, *flags) {
	command, f := &cobra.Command{Use: use + " NAME", Short: short, Args: oneName}, &flags{version: version}
	fs := command.Flags()
	f.where.AddFlags(fs)
	fs.Lookup("kubeconfig").Usage = "The kubeconfig of the home cluster. Defaults to $KUBECONFIG, then the pod's credentials, then ~/.kube/config."
	fs.Lookup("target-kubeconfig").Usage = "An administrator's kubeconfig for the target. Its credential is not stored. Required."
	fs.StringVarP(&f.namespace, "namespace", "n", "", "The namespace at home for the target's Secret. Required.")
	fs.BoolVar(&f.dryRun, "dry-run", false, "Print what would change, and change nothing.")
	return command, f
}

func oneName(command *cobra.Command, args []string) error {
	return unless(len(args) == 1, "give one name for the cluster, as in: credkeeper %s edge --target-kubeconfig admin.conf --namespace fleet", command.Name())
}

func joinCommand(version string, choose func(options.Options) ([]string, error)) *cobra.Command {
	command, f := newCommand(version, "join", "Add a cluster to the fleet, with a narrow credential that renews itself")
	fs := command.Flags()
	fs.StringSliceVar(&f.issueFrom, "issue-from", nil, "The target's namespaces whose accounts may be issued as kubeconfigs, or '*' for all.")
	fs.DurationVar(&f.ttl, "token-ttl", 30*24*time.Hour, "The lifetime of the credential. The daemon's --kubeconfig-issuer-max-ttl must allow it.")
	fs.StringVar(&f.server, "server", "", "The address by which home reaches the target, if that is not the one in --target-kubeconfig.")
	daemon, sections := options.New()
	for _, section := range sections.FlagSets {
		for _, name := range daemonFlags {
			if flag := section.Lookup(name); flag != nil {
				flag.Usage = "As the daemon has it, so that the account gets the permissions for that."
				fs.AddFlag(flag)
			}
		}
	}
	f.daemon = daemon
	command.RunE = func(command *cobra.Command, args []string) error {
		daemon.Fleet.Namespaces, daemon.KubeconfigIssuer.Namespaces = []string{"*"}, []string{"*"}
		parse := func() (err error) {
			f.controllers, err = choose(*daemon)
			return errors.Join(f.validate(args[0]), f.validateJoin(), daemon.Validate(), err)
		}
		if err := parse(); err != nil {
			return err
		}
		ctx := quietlog.Context(command.Context())
		m, err := connect(ctx, f, args[0], command.OutOrStdout())
		if err != nil {
			return err
		}
		account, _, err := find(ctx, m.editor, m.core.ServiceAccounts(m.account.Namespace), "ServiceAccount", &corev1.ServiceAccount{ObjectMeta: objectMeta(m.account)})
		if err != nil {
			return err
		}
		if f.remembered, err = recallFlags(fs, account.Annotations[flagsAnnotation], m.out); err != nil {
			return err
		}
		if err := parse(); err != nil {
			return err
		}
		return m.join(ctx, f)
	}
	return command
}

func leaveCommand(version string) *cobra.Command {
	command, f := newCommand(version, "leave", "Revoke all that was issued for a cluster that has joined, and remove what join made")
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := f.validate(args[0]); err != nil {
			return err
		}
		ctx := quietlog.Context(command.Context())
		m, err := connect(ctx, f, args[0], command.OutOrStdout())
		if err != nil {
			return err
		}
		return m.leave(ctx)
	}
	return command
}

func isNamespace(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (f *flags) validate(name string) error {
	return errors.Join(
		unless(isNamespace(name) && isNamespace("credkeeper-"+name), "%q cannot name a cluster: use up to 52 lower-case letters, digits and '-'", name),
		unless(isNamespace(f.namespace), "--namespace: name one of the daemon's --fleet-namespaces"),
		unless(f.where.TargetKubeconfig != "", "--target-kubeconfig: name an administrator's kubeconfig for the target"))
}

func (f *flags) validateJoin() error {
	_, serverErr := kubeconfig.ParseServer(f.server)
	valid := !slices.ContainsFunc(f.issueFrom, func(namespace string) bool { return namespace != "*" && !isNamespace(namespace) })
	return errors.Join(
		unless(valid && len(f.issueFrom) < targets.MaxAccountNamespaces, "--issue-from: name fewer than %d namespaces, or '*'", targets.MaxAccountNamespaces),
		unless(f.ttl >= tokenrequestor.MinTTL, "--token-ttl: use %v or more", tokenrequestor.MinTTL),
		unless(f.server == "" || serverErr == nil, "--server: it %w", serverErr))
}
