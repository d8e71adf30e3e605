package rootca

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

// checkLockout puts the wanted bundle before the guard, and holds it if need be.
// tried says that the trial namespace has it already.
func (r *rollout) checkLockout(ctx context.Context, trial string, tried bool) (held bool, err error) {
	if r.guard.skip {
		return false, nil
	}
	p, c := r.publisher, &r.change
	inUse, err := r.bundlesInUse(ctx, trial)
	if err != nil {
		return false, fmt.Errorf("reading the published bundle: %w", err)
	}
	if tried && len(inUse) == 0 {
		r.clear(ctx) // nothing changes
		return false, nil
	}
	chains, chainsErr := r.guard.chains(ctx)
	now, nowErr := p.cluster.Now(ctx)
	if err := errors.Join(chainsErr, nowErr); err != nil {
		// New namespaces need not wait for the answer.
		if r.current.Load().bundle == nil && len(inUse) > 0 {
			r.adopt(plan{bundle: inUse[0], authority: createOnly, trial: trial})
		}
		return false, err
	}

	v := judge(c.bundle, inUse, chains, now)
	if v.keep != nil {
		r.hold(ctx, v)
		return true, nil
	}
	r.clear(ctx)
	if !v.verified && len(chains) > 0 && !c.unverified {
		c.unverified = true
		p.cluster.WarnOfProcess(ctx, "RootCAUnverified", fmt.Sprintf(
			"Publishing the bundle %.12s, though neither it nor the one now published verifies the API server's certificate from here (issued by %s). "+
				"That is fine if pods reach another endpoint; if not, correct the file.", c.bundle.Digest, chains[0][0].Issuer))
	}
	return false, nil
}

// bundlesInUse returns what the wanted bundle would replace, the likeliest to be
// current first. No tenant's copy is among them, unless the trial is there.
func (r *rollout) bundlesInUse(ctx context.Context, trial string) ([]*bundle.Bundle, error) {
	p, wanted := r.publisher, r.change.bundle
	others := slices.DeleteFunc(p.protectedNamespaces(), func(namespace string) bool { return namespace == trial })
	var inUse []*bundle.Bundle
	for _, namespace := range slices.Insert(others, 0, trial) {
		if namespace != "" {
			copied, err := p.otherBundleIn(ctx, namespace, wanted)
			if err != nil {
				return nil, err
			}
			inUse = append(inUse, copied)
		}
		if namespace == trial {
			inUse = append(inUse, r.approved)
		}
	}
	return slices.DeleteFunc(inUse, func(b *bundle.Bundle) bool { return b == nil || b.Digest == wanted.Digest }), nil
}

func (r *rollout) hold(ctx context.Context, v verdict) {
	c := &r.change
	c.stayingSince, c.cleared = time.Time{}, false
	// Only a bundle that came from the file is one to impose on others.
	meanwhile := plan{bundle: v.keep, authority: fillGaps}
	if r.approved != nil && r.approved.Digest == v.keep.Digest {
		meanwhile.authority = own
	}
	r.adopt(meanwhile)
	if !c.held {
		c.held = true
		r.publisher.metrics.held.Set(1)
		r.publisher.cluster.WarnOfProcess(ctx, "RootCAHeld", fmt.Sprintf(
			"Holding back the bundle %.12s: unlike the one now published, it does not verify the API server's certificate (issued by %s), so pods would be locked out. "+
				"Keep that CA in the file until the server has a new certificate, or pass --root-ca-skip-verify.", c.bundle.Digest, v.lockedOut.Issuer))
	}
}

func (r *rollout) clear(ctx context.Context) {
	r.change.cleared = true
	if r.change.held {
		r.change.held = false
		r.publisher.metrics.held.Set(0)
		klog.FromContext(ctx).Info("No longer holding back the root CA", "fingerprint", r.change.bundle.Digest.String())
	}
}
