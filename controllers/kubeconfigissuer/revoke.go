package kubeconfigissuer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
	"github.com/credkeeper/credkeeper/internal/tokentrial"
)

// recheckStale is how often an anchor is synced while a watch might miss the next change.
const recheckStale = 10 * time.Second

func (i *issuer) addRevocations() (err error) {
	i.revocations, err = loop.New(i.controller, loop.Config[issuerState, cache.ObjectName]{
		Name:      Name + "/revocation",
		Workers:   i.config.Workers,
		Informers: []loop.Informer{i.requests.cache.system},
		Keys:      i.anchors.Names,
		Tenant:    i.tenantOfAnchor,
		About:     i.requestOfAnchor,
		// A sync may read the account and the request, and then deletes the anchor.
		RequestsPerSync: 3,
		LogKey:          "anchor",
		Sync:            i.syncAnchor,
	})
	return err
}

// otherTenant has the anchors that are not ours. No namespace can have this name.
const otherTenant = "(other)"

// tenantOfAnchor is the namespace of the anchor's request, since the requests of many tenants may share one account.
func (i *issuer) tenantOfAnchor(name cache.ObjectName) string {
	if a, _ := i.anchors.Peek(name); i.isOurs(a.Anchor) {
		return a.Request.Namespace
	}
	// With the cache disabled, only the last sync knows.
	if state := i.controller.Term(); state != nil {
		return cmp.Or(state.tenants.Get(name), otherTenant)
	}
	return otherTenant
}

// requestOfAnchor returns the object that gets the Event when an anchor keeps failing. It is zero if the cache does
// not know the request, or if the anchor is not ours, since the target chooses what its anchors say.
func (i *issuer) requestOfAnchor(name cache.ObjectName) corev1.ObjectReference {
	a, _ := i.anchors.Peek(name)
	if !i.isOurs(a.Anchor) {
		return corev1.ObjectReference{}
	}
	return events.AboutSecret(a.Request, i.requests.cache.get(a.Request).UID)
}

// syncAnchor deletes an anchor whose request or consent is gone.
// A cache can only raise a doubt. The anchor is deleted once a server has confirmed it.
func (i *issuer) syncAnchor(ctx context.Context, state *issuerState, name cache.ObjectName) (loop.Result, error) {
	a, exists, err := i.anchors.Of(name.Namespace).Get(ctx, name)
	if err != nil {
		return loop.Result{}, i.targetFailure(ctx, "reading the anchor", err)
	}
	if !exists || a.Anchor == (issued.Anchor{}) {
		state.anchorsByAccount.Delete(name)
		state.restores.Delete(name)
		state.tenants.Delete(name)
		return loop.Result{}, nil
	}
	state.anchorsByAccount.Set(a.Account, name)
	if i.isOurs(a.Anchor) {
		state.tenants.Set(name, a.Request.Namespace)
	}

	// Consent is the target's own word, so it counts for the anchors of every home.
	ofConsent, consentErr := i.checkConsent(ctx, a.Anchor)
	if ofConsent.revokeBecause != "" {
		return loop.Result{}, i.revoke(ctx, state, a, ofConsent)
	}
	// Either check is enough to revoke, so a failure of the first does not hold up the second.
	ofRequest, requestErr := i.checkRequest(ctx, state, a.Anchor)
	if ofRequest.revokeBecause != "" {
		return loop.Result{}, i.revoke(ctx, state, a, ofRequest)
	}
	var result loop.Result
	if ofConsent.poll || ofRequest.poll {
		result.RequeueAfter = recheckStale
	}
	return result, errors.Join(consentErr, requestErr)
}

func (i *issuer) revoke(ctx context.Context, state *issuerState, a anchor, f finding) error {
	if err := i.deleteAnchor(ctx, a.Name(), a.uid); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Revoked a kubeconfig", "secret", a.Request, "reason", f.revokeBecause)
	if f.notice != nil {
		state.problems.Notify(ctx, *f.notice)
	}
	return nil
}

// isOurs reports whether an anchor is this home's, and for a namespace that this installation serves.
// Another installation at the same home may serve the other namespaces.
func (i *issuer) isOurs(a issued.Anchor) bool {
	_, valid := renewal.ParseName(a.Request.String())
	return valid && a.Home != "" && a.Home == i.requests.cache.homeID() && i.requests.cache.serves(a.Request.Namespace)
}

// finding is the outcome of one check of an anchor. The zero value keeps the anchor until something changes.
type finding struct {
	// revokeBecause is set once a server has confirmed that the anchor must go.
	revokeBecause string
	// notice, when set, is the Event that follows the revocation.
	notice *events.Problem
	// poll is set if no watch can be relied on to tell of the next change, as when a server has refuted a cache.
	poll bool
}

// checkConsent finds out whether the anchor's account still consents to its request.
func (i *issuer) checkConsent(ctx context.Context, a issued.Anchor) (finding, error) {
	cached, known := i.cachedAccount(a.Account)
	if known && cached.consents(a.Request) {
		return finding{}, nil
	}
	live, err := i.readAccount(ctx, a.Account)
	switch {
	case err != nil:
		return finding{}, i.targetFailure(ctx, "reading the account", err)
	case !live.consents(a.Request):
		return finding{revokeBecause: "the account does not consent"}, nil
	}
	// A cache that did not know is not behind: its watch still tells of each change to the account.
	return finding{poll: known}, nil
}

// checkRequest finds out whether the anchor's request at home still needs it. Another home's anchor is kept.
func (i *issuer) checkRequest(ctx context.Context, state *issuerState, a issued.Anchor) (finding, error) {
	if !i.isOurs(a) || i.requests.router.follow(a.Request, anchorInTarget{i.config.Target, a.Name()}).needs(a) {
		return finding{}, nil
	}
	live, err := i.requests.confirmations.Secrets(a.Request.Namespace).Get(ctx, a.Request.Name, metav1.GetOptions{})
	switch {
	case loop.IsGone(err) && a.IsOwn():
		// The Secret may be restored from a backup, and then nothing but this anchor's token would let us in again.
		return finding{}, nil
	case loop.IsGone(err):
		return finding{revokeBecause: "the request is deleted"}, nil
	case err != nil:
		return finding{}, fmt.Errorf("reading the request: %w", err)
	}

	asked := i.requests.cache.config.summarize(live)
	holdsItsToken := live.Annotations[issued.AnchorAnnotation] == a.Name().String()
	switch {
	case holdsItsToken && wantsLabelBack(live):
		return finding{poll: true}, i.restoreLabel(ctx, state, a.Name(), live)
	case asked.needs(a):
		return finding{poll: true}, nil
	case a.IsOwn() && (holdsItsToken || !i.hasWorkingToken(ctx, live)):
		// join may still be filling the Secret, its renewal may be turned off, or the target may have been restored.
		// A Secret without the label is not watched, so only polling sees its next change.
		return finding{poll: true}, nil
	case holdsItsToken && live.DeletionTimestamp == nil:
		return finding{revokeBecause: "the request's label is gone", notice: unlabelled(live)}, nil
	}
	return finding{revokeBecause: "the request no longer asks for it"}, nil
}

// hasWorkingToken reports whether a target's own Secret records an anchor, and holds a token that works.
func (i *issuer) hasWorkingToken(ctx context.Context, own *corev1.Secret) bool {
	token, ca, err := issued.LayoutOf(own).Read(own)
	if err != nil || own.Annotations[issued.AnchorAnnotation] == "" {
		return false
	}
	named := tokenrequest.Annotation(own, tokenrequest.AccountAnnotation, tokenrequest.MaxValue)
	account, valid := renewal.ParseName(named)
	return valid && tokentrial.Use(ctx, i.trials, account, token, ca) == nil
}
