package kubeconfigissuer

import (
	"context"
	"errors"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// grant implements renewal.Grant for a token that is bound to an anchor.
type grant struct {
	issuer     *issuer
	request    request
	credential issued.Credential
	anchor     issued.Anchor
	// anchorUID is empty until the anchor exists.
	accountUID, anchorUID types.UID
}

// Terms is part of the stored checksum, so its form must never change.
func (g *grant) Terms() string {
	r, c := g.request, g.credential
	return fmt.Sprintf("%s %s %s %s %d %s %s %s", g.accountUID, g.anchorUID, r.layout.Format, r.layout.Key, int64(r.ttl.Seconds()), c.Server, c.ServerName, bundle.DigestOf(c.CA))
}

func (g *grant) Now(ctx context.Context) (time.Time, error) {
	now, err := g.issuer.cluster.Now(ctx)
	return now, g.issuer.inTarget(ctx, "asking for the time", err)
}

func (g *grant) Request(ctx context.Context) (*authenticationv1.TokenRequest, error) {
	i := g.issuer
	// Consent is never taken from the cache alone.
	owner, err := i.readAccount(ctx, g.anchor.Account)
	if err != nil {
		return nil, i.inTarget(ctx, "reading the account", loop.ClassifyRead(err))
	}
	if owner.uid != g.accountUID || !owner.consents(g.anchor.Request) {
		return nil, apierrors.NewConflict(corev1.Resource("serviceaccounts"), g.anchor.Account.Name, errors.New("it has changed since it was cached"))
	}
	if g.anchorUID == "" {
		if g.anchorUID, err = i.createAnchor(ctx, g.anchor); err != nil {
			return nil, err
		}
	}
	boundTo := &metav1.ObjectMeta{Name: g.anchor.Name().Name, UID: g.anchorUID}
	granted, err := tokenrequest.Create(ctx, i.client, g.anchor.Account, boundTo, g.request.ttl, nil)
	return granted, i.inTarget(ctx, "creating the token", loop.Classify(err))
}

// createAnchor fails for one that is not stored as it was sent, since revocation would not find it.
func (i *issuer) createAnchor(ctx context.Context, a issued.Anchor) (types.UID, error) {
	name := a.Name()
	stored, err := i.client.Secrets(name.Namespace).Create(ctx, a.Secret(), metav1.CreateOptions{FieldManager: cluster.FieldManager})
	existed := apierrors.IsAlreadyExists(err)
	if existed {
		stored, err = i.client.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	}
	switch {
	case err != nil:
		return "", i.inTarget(ctx, "creating the anchor", loop.Classify(err))
	case existed && issued.AnchorOf(stored) != a:
		return "", &loop.RefusedError{By: loop.Mutation, Err: fmt.Errorf("the target's Secret %s has been edited, so its tokens cannot be revoked: delete it", name)}
	case existed:
		return "", apierrors.NewConflict(corev1.Resource("secrets"), name.Name, errors.New("it is not in the cache yet"))
	case issued.AnchorOf(stored) != a:
		return "", errors.Join(fmt.Errorf("creating the anchor: %w", loop.ErrMutated), i.deleteAnchor(ctx, name, stored.UID))
	}
	i.anchors.Of(name.Namespace).RecordWrite(stored)
	i.revocations.Add(name)
	return stored.UID, nil
}

func (g *grant) Put(s *corev1.Secret, token string) error {
	credential := g.credential
	credential.Token, s.Annotations[issued.AnchorAnnotation] = token, g.anchor.Name().String()
	return g.request.layout.Put(s, credential)
}

func (g *grant) Summarize(s *corev1.Secret) renewal.Secret {
	return g.issuer.requests.config.summarize(s).Secret
}
