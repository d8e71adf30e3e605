package kubeconfigissuer

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// recheckStale is how often an anchor is looked at while a cache is behind, and so might miss the next change.
const recheckStale = 10 * time.Second

// anchor is all that the cache keeps of one.
type anchor struct {
	issued.Anchor
	uid types.UID
}

func summarizeAnchor(secret *corev1.Secret) anchor {
	return anchor{issued.AnchorOf(secret), secret.UID}
}

func (i *issuer) addRevocations() (err error) {
	i.revocations, err = loop.New(i.controller, loop.Config[renewal.Term, cache.ObjectName]{
		Name: Name + "/revocation", Workers: i.config.Workers, Informers: []loop.Informer{i.requests.system}, Keys: i.anchors.Names,
		Tenant: func(name cache.ObjectName) string { return name.Namespace },
		About: func(name cache.ObjectName) corev1.ObjectReference {
			// Only an anchor that is ours names a namespace that we serve.
			request := i.anchors.Cached(name).Request
			if request.Name == "" || i.requests.caches.Of(request.Namespace) == nil {
				return corev1.ObjectReference{}
			}
			return events.AboutSecret(request, i.requests.caches.Cached(request).UID)
		},
		RequestsPerSync: 3, LogKey: "anchor", Sync: i.revoke,
	})
	return err
}

func (i *issuer) recheckAnchorsOf(account cache.ObjectName) {
	for _, name := range i.anchors.Of(account.Namespace).Names() {
		// With the cache disabled an anchor's summary is zero, and any may be the one.
		if a := i.anchors.Cached(name); a.uid == "" || a.Account == account {
			i.revocations.Add(name)
		}
	}
}

// revoke deletes an anchor whose request or consent is gone. Caches only raise the doubt: the servers decide.
func (i *issuer) revoke(ctx context.Context, _ *renewal.Term, name cache.ObjectName) (loop.Result, error) {
	a, found, err := i.anchors.Of(name.Namespace).Get(ctx, name)
	if err != nil || !found || !i.isOurs(a.Anchor) {
		return loop.Result{}, i.inTarget(ctx, "reading the anchor", err)
	}
	needed := i.requests.follow(a.Request, anchorInTarget{i.config.Target, name}).needs(a.Anchor)
	consented := i.accounts.Cached(a.Account).consents(a.Request)
	if needed && consented {
		return loop.Result{}, nil
	}
	why, err := i.reasonToRevoke(ctx, a.Anchor, needed, consented)
	if err != nil || why == "" {
		return loop.Result{RequeueAfter: recheckStale}, err
	}
	if err := i.deleteAnchor(ctx, name, a.uid); err != nil {
		return loop.Result{}, err
	}
	klog.FromContext(ctx).Info("Revoked a kubeconfig", "secret", a.Request, "reason", why)
	return loop.Result{}, nil
}

func (i *issuer) deleteAnchor(ctx context.Context, name cache.ObjectName, uid types.UID) error {
	err := i.client.Secrets(name.Namespace).Delete(ctx, name.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}})
	if isGone(err) || apierrors.IsConflict(err) {
		return nil
	}
	return i.inTarget(ctx, "deleting the anchor, so its tokens are still valid", err)
}

// isOurs is false for a namespace that is not served here, since another installation at this home may serve it.
func (i *issuer) isOurs(a issued.Anchor) bool {
	_, valid := parseName(a.Request.String())
	return valid && a.Home != "" && a.Home == i.requests.homeID() && i.requests.caches.Of(a.Request.Namespace) != nil
}

// reasonToRevoke returns "" if the servers refute what the caches say.
func (i *issuer) reasonToRevoke(ctx context.Context, a issued.Anchor, needed, consented bool) (string, error) {
	if !consented {
		owner, err := i.readAccount(ctx, a.Account)
		if err != nil {
			return "", i.inTarget(ctx, "reading the account", err)
		}
		if !owner.consents(a.Request) {
			return "the account does not consent", nil
		}
	}
	if needed {
		return "", nil
	}
	live, err := i.requests.confirmations.Secrets(a.Request.Namespace).Get(ctx, a.Request.Name, metav1.GetOptions{})
	switch {
	case isGone(err):
		return "the request is deleted", nil
	case err != nil:
		return "", fmt.Errorf("reading the request: %w", err)
	// A target whose own renewal is turned off is still reached by that token.
	case a.Target == a.Request.String() && live.Annotations[issued.AnchorAnnotation] == a.Name().String():
		return "", nil
	case !i.requests.config.summarize(live).needs(a):
		return "the request no longer asks for it", nil
	}
	return "", nil
}
