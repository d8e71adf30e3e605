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

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
	"github.com/credkeeper/credkeeper/internal/tokentrial"
)

// grant implements renewal.Grant for a token that is bound to an anchor.
type grant struct {
	issuer     *issuer
	state      *issuerState
	request    request
	credential issued.Credential
	anchor     issued.Anchor
	accountUID types.UID
	// anchorUID is empty until the anchor exists.
	anchorUID types.UID
}

// Terms is part of the stored checksum, so its form must never change.
func (g *grant) Terms() string {
	r, c := g.request, g.credential
	terms := fmt.Sprintf("%s %s %s %s %d %s %s %s",
		g.accountUID, g.anchorUID, r.layout.Format, r.layout.Key, int64(r.ttl.Seconds()),
		c.Server, c.ServerName, bundle.DigestOf(c.CA))
	if c.ProxyURL != "" {
		terms += " " + c.ProxyURL
	}
	return terms
}

func (g *grant) ServerTime(ctx context.Context) (time.Time, error) {
	now, err := g.issuer.cluster.Now(ctx)
	return now, g.issuer.targetFailure(ctx, "asking for the time", err)
}

func (g *grant) RequestToken(ctx context.Context) (*authenticationv1.TokenRequest, error) {
	i := g.issuer
	// Consent is never taken from the cache alone.
	owner, err := i.readAccount(ctx, g.anchor.Account)
	if err != nil {
		return nil, i.targetFailure(ctx, "reading the account", loop.ClassifyRead(err))
	}
	if owner.uid != g.accountUID || !owner.consents(g.anchor.Request) {
		cause := errors.New("it has changed since it was cached")
		return nil, apierrors.NewConflict(corev1.Resource("serviceaccounts"), g.anchor.Account.Name, cause)
	}
	if g.anchorUID == "" {
		if g.anchorUID, err = i.createAnchor(ctx, g.anchor); err != nil {
			return nil, err
		}
		g.state.requestsByAnchor.Set(g.anchor.Name(), g.anchor.Request)
	}
	boundTo := &metav1.ObjectMeta{Name: g.anchor.Name().Name, UID: g.anchorUID}
	granted, err := tokenrequest.Create(ctx, i.client, g.anchor.Account, boundTo, g.request.ttl, nil)
	return granted, i.targetFailure(ctx, "creating the token", loop.Classify(err))
}

func (g *grant) Put(s *corev1.Secret, token string) error {
	credential := g.credential
	credential.Token = token
	replacesOwnAnchor := g.anchor.IsOwn() && g.request.anchor != "" && g.request.anchor != g.anchor.Name().String()
	if replacesOwnAnchor {
		if former, err := g.TokenIn(s); err == nil {
			issued.KeepFormerToken(s, former)
		}
	}
	if err := g.request.layout.Put(s, credential); err != nil {
		return err
	}
	issued.RecordAnchor(s, g.anchor)
	return nil
}

func (g *grant) TokenIn(s *corev1.Secret) (string, error) {
	token, _, err := g.request.layout.Read(s)
	return token, err
}

// Try uses the token at the target's own address. Any other address that the request names is never dialled.
func (g *grant) Try(ctx context.Context, token string) error {
	return tokentrial.Use(ctx, g.issuer.trials, g.anchor.Account, token, g.credential.CA)
}

func (g *grant) RenewsEarly() bool { return g.anchor.IsOwn() }

func (g *grant) Summarize(s *corev1.Secret) renewal.Secret {
	return g.issuer.requests.cache.config.summarize(s).Secret
}
