package rotate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/rotation/clusterca"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// This file connects to the cluster, and refuses all that the API alone shows to be in the way.

// driver is one run of a command that rotates.
type driver struct {
	*rotateOptions
	env      cli.Env
	operator *rest.Config
	settings rotation.Options
	// rotations has one for each of rotateOptions.kinds, and notes has what each has to say before it begins.
	rotations []kind.Rotation
	notes     map[kind.Rotation][]string
	// caDir has the credentials that keep the driver in the cluster, whichever kind it rotates.
	caDir   *kind.Dir
	cluster rotation.Cluster
	kubeadm *rotation.Kubeadm
	// unhealthy is why no rotation should be begun.
	unhealthy error
}

func (o *rotateOptions) Run(ctx context.Context, env cli.Env) (err error) {
	// The progress has all that matters, and client-go would log each request that meets a restart.
	ctx = klog.NewContext(ctx, logr.Discard())
	d := &driver{rotateOptions: o, env: env, notes: map[kind.Rotation][]string{}}
	if d.operator, err = o.load(); err != nil {
		return err
	}
	if err := d.openDirs(); err != nil {
		return err
	}
	if err := d.connect(ctx); err != nil {
		return err
	}
	if err := d.lookAtCluster(ctx); err != nil {
		return err
	}
	daemons, err := d.cluster.Daemons(ctx)
	if err != nil {
		return err
	}
	d.settings, err = o.runnerOptions(env, o.command.InOrStdin(), daemons)
	if o.dryRun {
		return d.printPlans(err)
	} else if err != nil {
		return err
	}
	return d.drive(ctx)
}

func (d *driver) openDirs() (err error) {
	if d.caDir, err = kind.OpenDir(d.dir, nodestep.ClusterCA); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	for _, each := range d.kinds {
		run := &kind.Run{Kind: each, Dir: d.caDir, Question: d.question}
		if !each.IsClusterCA() {
			if run.Dir, err = kind.OpenDir(d.dir, each); err != nil {
				return fmt.Errorf("--dir: %w", err)
			}
		}
		if d.given != nil && run.Dir.IsFilled() && !slices.Equal(run.Dir.New.DER(), d.given.DER()) {
			return fmt.Errorf("%s: %s is for a rotation to another %s: leave the flag out, or name another --dir",
				d.givenFlag(), run.Dir, each.Noun())
		}
		d.rotations = append(d.rotations, rotationOf(run))
	}
	return nil
}

// connect gives each rotation its clients, with whatever the directory holds by now.
func (d *driver) connect(ctx context.Context) error {
	access, err := clusterca.NewAccess(d.operator, d.caDir)
	if err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	patience := balancerPatience
	if slices.ContainsFunc(d.rotations, isPrepared) {
		patience = restartPatience // An earlier driver's step may still be at work.
	}
	connected, err := connect(ctx, d.env.Factory, access.Config(), patience)
	if err != nil {
		return err
	}
	prober, err := d.chooseProber(ctx, connected.clients)
	if err != nil {
		return err
	}
	d.cluster = connected.Cluster
	for _, each := range d.rotations {
		run := each.Common()
		run.Cluster = connected.Cluster
		run.Clients = check.Clients{
			Clients: connected.clients.InventoryClients(prober),
			Cluster: connected.clients.Cluster,
			OwnKey:  jwt.OriginIn([]byte(d.operator.BearerToken)).KeyID,
		}
		if ca, isCA := each.(*clusterca.Rotation); isCA {
			ca.Access = access
		}
	}
	return nil
}

// chooseProber asks each API server at its own address if the operator has named none, and all can be reached there.
func (d *driver) chooseProber(ctx context.Context, clients *cli.Clients) (*apiservers.Prober, error) {
	if d.apiServerAddresses == "" && !d.dryRun {
		direct, err := clients.Prober(apiservers.Endpoints)
		if err == nil && direct.ReachesEach(ctx) {
			return direct, nil
		}
	}
	return clients.Prober(d.apiServerAddresses)
}

func (d *driver) lookAtCluster(ctx context.Context) (err error) {
	if d.kubeadm, err = d.cluster.Kubeadm(ctx); err != nil {
		return err
	}
	underWay, err := d.readRecord(ctx)
	if err != nil {
		return err
	}
	errs := []error{d.kubeadm.CheckNoUpgrade()}
	// In mid-rotation, the next step may be what mends a control plane. Only the nodes may show that it is under way.
	d.unhealthy = d.kubeadm.CheckHealthy()
	if underWay == nil && !d.undo && (d.dryRun || !slices.ContainsFunc(d.rotations, isPrepared)) {
		errs = append(errs, d.unhealthy)
	}
	for _, each := range d.rotations {
		d.notes[each], err = each.Check(ctx, d.kubeadm)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// readRecord returns the rotation that is under way, with its record, or nil. It fails unless that is one of this
// command's, and the directory has its files.
func (d *driver) readRecord(ctx context.Context) (kind.Rotation, error) {
	record, err := d.cluster.Record(ctx)
	for _, each := range d.rotations {
		each.Common().Record = nil
	}
	if err != nil || record == nil {
		return nil, err
	}
	at := slices.Index(d.kinds, nodestep.Kind(record.Kind))
	if at < 0 {
		return nil, fmt.Errorf("another rotation is under way: finish or undo it with `credkeeper rotate %s`, "+
			"and see `credkeeper rotate status`", record.Kind)
	}
	run := d.rotations[at].Common()
	if !run.Dir.IsFilled() || run.Dir.Record().ID != record.ID {
		return nil, fmt.Errorf("another rotation is under way, and %s does not have its files: "+
			"give the --dir with which it was begun, and see `credkeeper rotate status`", d.dir)
	}
	if d.undo && !kind.CanUndo(record) {
		return nil, errors.New("--undo: the clean-up has begun, so the old key may be gone: finish the rotation")
	}
	run.Record = record
	return d.rotations[at], nil
}
