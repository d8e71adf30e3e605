package kubeconfigissuer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
)

var errNoHomeID = errors.New("home has no namespace kube-system, whose UID would mark its anchors")

func (i *issuer) addRenewals() (err error) {
	cached := func(name cache.ObjectName) renewal.Secret { return i.requests.cache.get(name).Secret }
	inTarget := slices.Concat(i.accounts.Informers(), i.anchors.Informers())
	i.renewals, err = renewal.NewLoop(i.controller, cached, loop.Config[issuerState, cache.ObjectName]{
		Name:      Name,
		Workers:   i.config.Workers,
		Informers: append(inTarget, i.requests.cache.system),
		Keys:      i.ownRequests,
		Deadline: func(state *issuerState, name cache.ObjectName) time.Time {
			return state.tracker.Deadline(name, cached(name))
		},
		Sync: i.syncRequest,
	})
	if err != nil {
		return err
	}
	trackerOf := func(state *issuerState) *renewal.Tracker { return state.tracker }
	return renewal.AddAudits(i.auditor, i.controller, i.renewals, trackerOf)
}

// syncRequest checks one request, and has its credential renewed if that is due.
func (i *issuer) syncRequest(ctx context.Context, state *issuerState, name cache.ObjectName) (loop.Result, error) {
	r := i.requests.cache.get(name)
	// The watchdog reports an invalid request.
	if !r.isValid() || r.target != i.config.Target {
		state.tracker.Forget(name)
		state.requestsByAnchor.Delete(name)
		return loop.Result{}, nil
	}
	attempt := state.tracker.Begin(name, r.Secret, r.account)
	defer attempt.Finish()

	g, err := i.prepareGrant(ctx, state, name, r)
	if refused, isRefusal := errors.AsType[refusal](err); isRefusal {
		if r.mayWait && refused.reason == reasonConsentMissing {
			attempt.Wait(ctx, "WaitingForConsent",
				fmt.Sprintf("Waiting for the ServiceAccount %s: %s", r.account, consentNeeded(name)))
		} else {
			attempt.Refuse(ctx, refused.reason, refused.message)
		}
		return loop.Result{}, nil
	}
	if later, isPostponed := errors.AsType[postponed](err); isPostponed {
		return loop.Result{RequeueAfter: later.wait}, nil
	}
	if err != nil {
		return loop.Result{}, err
	}
	return i.requests.renewer.RenewIfDue(ctx, attempt, g)
}

// refusal is an Event that says why a request gets no credential until a person changes something.
type refusal struct{ reason, message string }

func (r refusal) Error() string { return r.message }

// postponed means that a request cannot be served yet. With no wait, whatever it waits for queues it again.
type postponed struct{ wait time.Duration }

func (postponed) Error() string { return "the request cannot be served yet" }

// prepareGrant works out which credential a request should hold. Its error may be a refusal, or postponed.
func (i *issuer) prepareGrant(
	ctx context.Context, state *issuerState, name cache.ObjectName, r request,
) (*grant, error) {
	// The fleet is about to start another issuer at the new address. A write from here would
	// put the old address back, or store a kubeconfig for an address at which it was never tried.
	if i.targetHasMoved(r) {
		return nil, postponed{}
	}
	owner, err := i.consentingAccount(ctx, name, r.account)
	if err != nil {
		return nil, err
	}
	ca, err := i.caFor(ctx, state, name, r)
	if err != nil {
		return nil, err
	}
	homeID := i.requests.cache.homeID()
	if homeID == "" {
		return nil, errNoHomeID
	}
	g := &grant{issuer: i, state: state, request: r, anchor: r.wantedAnchor(homeID, name), accountUID: owner.uid}
	if g.credential, err = i.credentialFor(name, r, ca); err != nil {
		return nil, refusal{"TokenRequestInvalid",
			renewal.TokenStays + "the target's own address is not HTTPS: set " + issued.ServerAnnotation}
	}

	state.requestsByAnchor.Set(g.anchor.Name(), name)
	existing, exists, err := i.anchors.Of(r.account.Namespace).Get(ctx, g.anchor.Name())
	if err != nil {
		return nil, i.targetFailure(ctx, "reading the anchor", err)
	}
	// A missing anchor is not followed until it has been created. If admission alters it and we
	// delete it again, that deletion must not have the request synced ahead of its backoff.
	if !exists {
		state.requestsByAnchor.Delete(name)
	}
	if existing.Anchor == g.anchor {
		g.anchorUID = existing.uid
	}
	return g, nil
}

// consentingAccount returns the account that a request names, if that may be issued to the request.
func (i *issuer) consentingAccount(ctx context.Context, request, name cache.ObjectName) (account, error) {
	if i.accounts.Of(name.Namespace) == nil {
		return account{}, refusal{"TokenRequestInvalid", renewal.TokenStays + fmt.Sprintf(
			"credentials in the namespace %s are neither issued nor revoked: "+
				"add it to the target's %s, or to the issuer's account namespaces",
			name.Namespace, issued.IssueFromAnnotation)}
	}
	if !i.accounts.Synced(name.Namespace) || !i.anchors.Synced(name.Namespace) {
		return account{}, postponed{time.Second} // Readiness tells why, if this lasts.
	}
	owner, _, err := i.accounts.Of(name.Namespace).Get(ctx, name)
	if err == nil && owner.isCut() {
		owner, err = i.readAccount(ctx, name)
	}
	if err != nil {
		return account{}, i.targetFailure(ctx, "reading the account", err)
	}
	// A missing account gets the same message, so that a request cannot find out which accounts exist.
	if !owner.consents(request) {
		return account{}, refusal{reasonConsentMissing, fmt.Sprintf(
			"No credential of the ServiceAccount %s is issued or stays valid: %s", name, consentNeeded(request))}
	}
	return owner, nil
}

const reasonConsentMissing = "ConsentMissing"

// consentNeeded says what an account needs for a request to be filled.
func consentNeeded(request cache.ObjectName) string {
	return fmt.Sprintf("it must exist in the target, with %s or %s/* in its annotation %s.",
		request, request.Namespace, issued.ConsentAnnotation)
}
