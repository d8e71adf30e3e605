package kubeadmnode

import (
	"cmp"
	"context"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file has the steps of a rotation of the service-account key.

// keyRun is one run of such a step.
type keyRun struct {
	*stepRun
	nodestep.KeyMove
}

func (r keyRun) plan(_ context.Context, step nodestep.Step) error {
	if step != nodestep.Reissue && len(r.Verifiers(r.report)) == 0 {
		return errors.New("no API server of this node has either key of the rotation, so it is of another cluster")
	}
	switch step {
	case nodestep.Trust:
		return r.planTrust()
	case nodestep.Sign:
		return r.planSign()
	case nodestep.Reissue:
		return nil
	case nodestep.Drop:
		return r.planDrop()
	case nodestep.CleanUp:
		return r.require(nodestep.Drop)
	default:
		return errNoSuchStep
	}
}

// require fails unless some earlier steps are done.
func (r keyRun) require(steps ...nodestep.Step) error {
	for _, step := range steps {
		if lack := r.UnmetInFiles(step, r.report); lack != "" {
			return fmt.Errorf("this node is not ready, since %s: run the step %s first", lack, step)
		}
	}
	return nil
}

// checkNoOtherUse fails if the file of a signing key is also the key of a certificate, or also verifies tokens.
// The step sign would take that key away while it is still needed.
func (r keyRun) checkNoOtherUse() error {
	for _, signer := range r.OutgoingSigners(r.report) {
		isSigner := func(name string) bool { return name != "" && r.root.target(name) == r.root.target(signer.Path) }
		for _, pod := range r.found.pods {
			for _, file := range pod.named {
				if isSigner(file.keyPath) || (file.name == nodestep.VerifyingKeyFlag && isSigner(file.path)) {
					return fmt.Errorf("%s signs tokens, and --%s uses it too: give that flag a copy of the file",
						signer.Path, cmp.Or(file.keyFlag, file.name))
				}
			}
		}
	}
	return nil
}

func (r keyRun) planTrust() error {
	if err := r.checkNoOtherUse(); err != nil {
		return err
	}
	if len(r.OutgoingSigners(r.report)) > 0 {
		if err := r.planSealingKey(); err != nil {
			return err
		}
	}
	return r.editVerifiers(func(keys []byte) []byte {
		others, hasIt := withoutKey(keys, r.To)
		if hasIt {
			return keys
		}
		return append(others, r.To.PEM()...)
	})
}

func (r keyRun) planSign() error {
	outgoing := r.OutgoingSigners(r.report)
	if len(outgoing) == 0 {
		return nil
	}
	if err := r.require(nodestep.Trust); err != nil {
		return err
	}
	_, key, err := r.keyOf(r.To, outgoing[0].Path)
	for _, file := range outgoing {
		r.edits.write(file.Path, key, privateMode)
	}
	return err
}

func (r keyRun) planDrop() error {
	if err := r.require(nodestep.Trust, nodestep.Sign); err != nil {
		return err
	}
	return r.editVerifiers(func(keys []byte) []byte {
		if others, hasIt := withoutKey(keys, r.From); hasIt {
			return others
		}
		return keys
	})
}

func (r keyRun) editVerifiers(edit func([]byte) []byte) error {
	for _, file := range r.Verifiers(r.report) {
		if err := r.edits.edit(file.Path, edit); err != nil {
			return err
		}
	}
	return nil
}

// withoutKey returns the PEM blocks of a file of keys, except for those that hold one key.
func withoutKey(content []byte, key pki.Root) (others []byte, hasIt bool) {
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if public := publicKeyIn(block); public != nil && key.SameKey(pki.RootOfKey(public)) {
			hasIt = true
		} else {
			others = append(others, pem.EncodeToMemory(block)...)
		}
	}
	return others, hasIt
}

// conclude restarts the kubelet for the step reissue. A kubelet that starts requests a new token for each of its pods.
func (r keyRun) conclude(ctx context.Context, step nodestep.Step) error {
	if step != nodestep.Reissue || r.UnmetInFiles(step, r.report) == "" {
		return nil
	}
	r.say("restarting the kubelet")
	if err := r.restartKubelet(ctx); err != nil {
		return err
	}
	return await(ctx, patience, func() error {
		if lack := r.UnmetInFiles(step, r.Report(r.request.Node)); lack != "" {
			return fmt.Errorf("the kubelet has been restarted, and yet %s: "+
				"see the kubelet's log, or delete that pod", lack)
		}
		return nil
	})
}
