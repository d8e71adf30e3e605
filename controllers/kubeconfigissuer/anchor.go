package kubeconfigissuer

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// anchor is all that the cache keeps of an anchor's Secret. Anchor is zero for a Secret that has been edited.
type anchor struct {
	issued.Anchor
	uid types.UID
}

func summarizeAnchor(secret *corev1.Secret) anchor {
	return anchor{issued.AnchorOf(secret), secret.UID}
}

// createAnchor creates an anchor, and returns its UID.
// It fails if the anchor is not stored as it was sent, since revocation would not find it.
func (i *issuer) createAnchor(ctx context.Context, a issued.Anchor) (types.UID, error) {
	name := a.Name()
	secrets := i.client.Secrets(name.Namespace)
	stored, err := secrets.Create(ctx, a.Secret(), metav1.CreateOptions{FieldManager: cluster.FieldManager})
	existed := apierrors.IsAlreadyExists(err)
	if existed {
		stored, err = secrets.Get(ctx, name.Name, metav1.GetOptions{})
	}
	switch {
	case err != nil:
		return "", i.targetFailure(ctx, "creating the anchor", loop.Classify(err))
	case existed && issued.AnchorOf(stored) != a:
		edited := fmt.Errorf("the target's Secret %s has been edited, so its tokens cannot be revoked: delete it", name)
		return "", &loop.RefusedError{By: loop.Mutation, Err: edited}
	case existed:
		cause := errors.New("it is not in the cache yet")
		return "", apierrors.NewConflict(corev1.Resource("secrets"), name.Name, cause)
	case issued.AnchorOf(stored) != a:
		mutated := fmt.Errorf("creating the anchor: %w", loop.ErrMutated)
		return "", errors.Join(mutated, i.deleteAnchor(ctx, name, stored.UID))
	}
	i.anchors.Of(name.Namespace).RecordWrite(stored)
	i.revocations.Add(name) // The watch does not tell of our own write, and the anchor must follow its request.
	return stored.UID, nil
}

// deleteAnchor revokes the tokens of an anchor. An anchor that is gone or has been replaced is no error.
func (i *issuer) deleteAnchor(ctx context.Context, name cache.ObjectName, uid types.UID) error {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}}
	err := i.client.Secrets(name.Namespace).Delete(ctx, name.Name, options)
	if loop.IsGone(err) || apierrors.IsConflict(err) {
		return nil
	}
	return i.targetFailure(ctx, "deleting the anchor, so its tokens are still valid", err)
}
