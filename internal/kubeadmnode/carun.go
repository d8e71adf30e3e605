package kubeadmnode

import (
	"context"
	"errors"

	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// caRun is one run of one step in the rotation of any of the three CAs.
type caRun struct {
	*stepRun
	nodestep.Move
}

func (r caRun) plan(ctx context.Context, step nodestep.Step) error {
	if len(r.Bundles(r.report)) == 0 {
		return errors.New("no file of this node has either CA of the rotation, so it is a node of another cluster")
	}
	switch step {
	case nodestep.Snapshot:
		return nil
	case nodestep.Trust:
		return r.planTrust()
	case nodestep.Serve:
		return r.planServe()
	case nodestep.Sign:
		return r.planSign()
	case nodestep.Renew:
		return r.planRenew(ctx)
	case nodestep.Drop:
		return r.planDrop()
	case nodestep.CleanUp:
		return r.planCleanUp()
	default:
		return errNoSuchStep
	}
}

func (r caRun) conclude(ctx context.Context, step nodestep.Step) error {
	switch step {
	case nodestep.Snapshot:
		return r.takeSnapshot(ctx)
	case nodestep.Serve:
		return r.awaitAPIServer(ctx, r.To)
	case nodestep.Drop:
		return r.awaitRefusal(ctx)
	default:
		return nil
	}
}
