package rotate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/rotation/clusterca"
)

const caLong = `Replace the CA of a kubeadm cluster, and every certificate on its nodes that the CA
has signed. The phases are: trust both CAs, serve from the new CA, sign with it,
renew the kubelets, drop the old CA, and clean up.

The checks of check-rotation stand before the switch, the drop and the clean-up.
The command waits there until they pass, and shows why they do not.

Each node does its part in a short-lived privileged pod. After any interruption,
the same command goes on from what the nodes and the cluster show. Your kubeconfig
stops working at the switch: from then on use the admin.conf in --dir.`

const caExample = `  # See what would be done.
  credkeeper rotate ca --dir ~/rotation --dry-run

  # Rotate, and restart the workloads that read the CA only at their start.
  credkeeper rotate ca --dir ~/rotation --image registry.example.com/credkeeper:v1 --restart-workloads

  # Go back to the old CA.
  credkeeper rotate ca --dir ~/rotation --image registry.example.com/credkeeper:v1 --undo`

func newCACommand(version string) *cobra.Command {
	command := &cobra.Command{
		Use:     "ca",
		Short:   "Replace the cluster's CA, and every certificate on the nodes that it has signed",
		Long:    caLong,
		Example: caExample,
	}
	return cli.NewCommand(version, command, &caOptions{command: command})
}

type caOptions struct {
	driverFlags
	command *cobra.Command

	// Validate reads these two into newCA.
	newCAFile, newCAKeyFile string
	newCA                   *clusterca.NewCA
}

func (o *caOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	o.addFlags(sections)
	flags := sections.FlagSet("rotation")
	flags.StringVar(&o.newCAFile, "new-ca", "",
		"The PEM file of the new CA. By default a CA is made, with a key of the old CA's type.")
	flags.StringVar(&o.newCAKeyFile, "new-ca-key", "", "The PEM file of that CA's private key.")
}

func (o *caOptions) Validate([]string, *pflag.FlagSet) error {
	var caErr error
	if (o.newCAFile == "") != (o.newCAKeyFile == "") {
		caErr = errors.New("--new-ca and --new-ca-key: give both, or neither to have a CA made")
	} else if o.newCAFile != "" {
		if o.newCA, caErr = clusterca.LoadNewCA(o.newCAFile, o.newCAKeyFile); caErr != nil {
			caErr = fmt.Errorf("--new-ca: %w", caErr)
		}
	}
	return errors.Join(o.validate(), caErr)
}

// caRun is one run of the command.
type caRun struct {
	*caOptions
	env      cli.Env
	operator *rest.Config
	kubeadm  *rotation.Kubeadm
	clusterca.Rotation
}

func (o *caOptions) Run(ctx context.Context, env cli.Env) (err error) {
	// The progress has all that matters, and client-go would log each request that meets a restart.
	ctx = klog.NewContext(ctx, logr.Discard())
	run := &caRun{caOptions: o, env: env, Rotation: clusterca.Rotation{Question: o.question}}
	if run.operator, err = o.load(); err != nil {
		return err
	}
	if run.Dir, err = clusterca.OpenDir(o.dir); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	if _, stored := run.Dir.CAs(); stored != nil && o.newCA != nil && !stored.Equal(o.newCA.Certificate) {
		return fmt.Errorf("--new-ca: %s is for a rotation to another CA: leave the flag out, or name another --dir",
			o.dir)
	}
	if err := run.connect(ctx); err != nil {
		return err
	}
	daemons, err := run.lookAtCluster(ctx)
	if err != nil {
		return err
	}
	settings, err := o.runnerOptions(env, o.command.InOrStdin(), daemons)
	if o.dryRun {
		return run.printPlan(settings, err)
	} else if err != nil {
		return err
	}
	return run.drive(ctx, settings)
}

// connect makes the clients, with whatever the directory holds by now.
func (r *caRun) connect(ctx context.Context) (err error) {
	if r.Access, err = clusterca.NewAccess(r.operator, r.Dir); err != nil {
		return err
	}
	connected, err := connect(ctx, r.env.Factory, r.Access.Config())
	if err != nil {
		return err
	}
	prober, err := connected.clients.Prober(r.apiServerAddresses)
	if err != nil {
		return err
	}
	r.Cluster = connected.Cluster
	r.Clients = check.Clients{Clients: connected.clients.InventoryClients(prober), Cluster: connected.clients.Cluster}
	return nil
}

// lookAtCluster refuses all that the API alone shows to be in the way, and returns the installed daemons.
func (r *caRun) lookAtCluster(ctx context.Context) (daemons []rotation.Daemon, err error) {
	if r.kubeadm, err = r.Cluster.Kubeadm(ctx); err != nil {
		return nil, err
	}
	if daemons, err = r.Cluster.Daemons(ctx); err != nil {
		return nil, err
	}
	if err := r.readRecord(ctx); err != nil {
		return nil, err
	}
	var sourceErr, healthErr error
	r.Source, sourceErr = clusterca.FindSource(r.kubeadm, daemons)
	// In mid-rotation, the next step may be what mends a control plane.
	if r.Record == nil && !r.undo {
		healthErr = r.kubeadm.CheckHealthy()
	}
	return daemons, errors.Join(r.kubeadm.CheckNoUpgrade(), healthErr, sourceErr)
}

// readRecord reads the rotation that is under way, if any, and fails unless that is the directory's.
func (r *caRun) readRecord(ctx context.Context) (err error) {
	if r.Record, err = r.Cluster.Record(ctx); err != nil || r.Record == nil {
		return err
	}
	if _, stored := r.Dir.CAs(); stored == nil || r.Dir.Record().ID != r.Record.ID {
		return fmt.Errorf("another rotation is under way, and %s does not have its files: "+
			"give the --dir with which it was begun, and see `credkeeper rotate status`", r.dir)
	}
	if r.undo && !clusterca.CanUndo(r.Record) {
		return errors.New("--undo: the clean-up has begun, so the old CA's key may be gone: finish the rotation")
	}
	return nil
}

func (r *caRun) drive(ctx context.Context, settings rotation.Options) error {
	began := time.Now()
	settings.ReportsSince = began
	if _, stored := r.Dir.CAs(); stored == nil {
		if r.undo {
			return fmt.Errorf("--undo: %s holds no rotation: give the --dir with which it was begun", r.dir)
		}
		// The driver's clients must trust the new CA, so it connects again once that CA has been made.
		if err := rotation.Drive(ctx, r.Cluster, settings, r.prepare); err != nil {
			return errors.Join(err, errors.New("the rotation has not been begun, and no node was changed"))
		}
		if err := r.connect(ctx); err != nil {
			return err
		}
	}
	var isOver bool
	err := rotation.Drive(ctx, r.Cluster, settings, func(ctx context.Context, runner *rotation.Runner) (err error) {
		if isOver, err = r.resume(ctx, runner); err != nil || isOver {
			return err
		}
		plan, err := r.Plan()
		if err != nil {
			return err
		}
		return runner.Run(ctx, r.Record, plan)
	})
	switch {
	case err != nil && r.Record != nil:
		return errors.Join(err, errors.New("the rotation is not over: run the same command to go on"))
	case err != nil || isOver:
		return err
	}
	return r.conclude(time.Since(began).Round(time.Second))
}

// prepare has every node report, which shows that each can run the image, and then fills the directory.
func (r *caRun) prepare(ctx context.Context, runner *rotation.Runner) error {
	nodes, err := runner.Survey(ctx)
	if err != nil {
		return err
	}
	present, err := clusterca.PresentCA(ctx, r.Cluster, nodes)
	if err != nil {
		return err
	}
	now, err := r.Cluster.Now(ctx)
	if err != nil {
		return err
	}
	return r.Dir.Fill(present, r.newCA, r.operator, now)
}

// resume sets the record to go on with. It reports whether there is nothing to do, and has then said so.
func (r *caRun) resume(ctx context.Context, runner *rotation.Runner) (isOver bool, err error) {
	// Another driver may have been at work until this one got the Lease.
	if err := r.readRecord(ctx); err != nil {
		return false, err
	}
	if r.Record == nil {
		if isOver, err = r.begin(ctx, runner); err != nil || isOver {
			return isOver, err
		}
	}
	r.Record.Turn(r.undo)
	return false, nil
}

// begin makes the record for a cluster that has none, going by what the nodes show.
func (r *caRun) begin(ctx context.Context, runner *rotation.Runner) (isOver bool, err error) {
	nodes, err := runner.Survey(ctx)
	if err != nil {
		return false, err
	}
	if record := r.Dir.RecordFrom(nodes); record != nil {
		r.Record = record
		return false, nil
	}
	present, err := clusterca.PresentCA(ctx, r.Cluster, nodes)
	oldCA, newCA := r.Dir.CAs()
	switch {
	case err != nil:
		return false, err
	case present.Equal(newCA) && r.undo:
		return false, errors.New("--undo: the rotation is over, and the old CA's key is gone from the nodes")
	case present.Equal(newCA):
		cli.Say(r.env.Out, "The cluster already has the CA in %s. To rotate again, name another --dir.", r.dir)
		return true, nil
	case !present.Equal(oldCA):
		return false, fmt.Errorf("--dir: %s is for another CA than this cluster's: name an empty directory", r.dir)
	case r.undo:
		cli.Say(r.env.Out, "The cluster has its old CA, so there is nothing to undo.")
		return true, nil
	}
	cli.Say(r.env.Out, "Rotating from %s to %s. The root CA is published by %s.",
		oldCA.Subject, newCA.Subject, r.Source)
	r.Record = r.Dir.Record()
	return false, r.Access.WriteFirstKubeconfig(r.Dir)
}

func (r *caRun) conclude(took time.Duration) error {
	if err := r.UseCredential(true); err != nil {
		return err
	}
	if r.undo {
		cli.Say(r.env.Out, "The cluster is back on its old CA, after %v.", took)
		return nil
	}
	cli.Say(r.env.Out, "The CA is rotated, after %v. Certificates from the old CA are refused.", took)
	cli.Say(r.env.Out,
		"Use %s as your kubeconfig. That directory also has the new CA's key: keep it safe, or delete it.",
		r.Dir.AdminFile())
	return nil
}

// printPlan is all that a dry run does. imageErr is why the real run would not know an image.
func (r *caRun) printPlan(settings rotation.Options, imageErr error) error {
	shown := planReport{plan: clusterca.Outline(), nodes: r.kubeadm.Nodes}
	if r.Record != nil {
		r.Record.Undoing = r.undo
		plan, err := r.Plan()
		if err != nil {
			return err
		}
		shown.plan, shown.isUnderWay = plan, true
	} else if r.undo {
		return errors.New("--undo: no rotation is under way")
	}
	shown.notes = []string{"The root CA is published by " + r.Source.String() + "."}
	switch {
	case imageErr != nil:
		shown.notes = append(shown.notes, "A real run needs --image or --manual.")
	case !settings.Manual:
		shown.notes = append(shown.notes, "The nodes would run "+settings.Image+".")
	}
	if slices.ContainsFunc(r.kubeadm.Nodes, func(node *rotation.Node) bool { return node.Down }) {
		shown.notes = append(shown.notes, "The gates would wait for the nodes that are down.")
	}
	shown.notes = append(shown.notes, "Nothing was changed. A real run first checks each node's files, and the image.")
	format := cli.FormatTable
	return format.Print(r.env.Out, shown)
}
