package renewal

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/tokentrial"
)

// issuePolicy slows the conflict with something that keeps taking the token out of a Secret. Ordinary renewals are
// at least 76% of MinTTL apart, which is longer than ForgetAfter, so they never add up to a burst.
var issuePolicy = loop.RepairPolicy{Burst: 10, Pause: 30 * time.Second, ForgetAfter: MinTTL / 2}

// Grant is the token that one Secret should hold. The requestor and the issuer each implement it.
type Grant interface {
	// Terms describes all that decides the Secret's content, beside the Secret itself.
	// A change of the terms calls for a new token.
	Terms() string
	// ServerTime is the time of the API server that issues the token.
	ServerTime(context.Context) (time.Time, error)
	// RequestToken asks that server for a token.
	RequestToken(context.Context) (*authenticationv1.TokenRequest, error)
	// Put writes a token into the Secret, in the form that the Secret asks for.
	Put(s *corev1.Secret, token string) error
	// TokenIn parses a Secret as the token's user will, and returns the token.
	TokenIn(*corev1.Secret) (string, error)
	// Try finds out over one new connection whether a token works. If the token
	// is known not to, the error has tokentrial.ErrRejected. It never quotes the server.
	Try(ctx context.Context, token string) error
	// RenewsEarly is set for a token without which credkeeper could not request the next.
	RenewsEarly() bool
	// Summarize reduces a Secret as the controller's cache does.
	Summarize(*corev1.Secret) Secret
}

// Renewer writes tokens to Secrets.
type Renewer struct {
	// Reader and Writer reach the cluster that holds the Secrets.
	Reader, Writer corev1client.SecretsGetter
	Clock          clock.PassiveClock
	Renewals       *prometheus.CounterVec
	// DryRun is set if token requests are only logged, so that there is no token to try.
	DryRun bool
	// OnWrite gets the reply to each write.
	OnWrite func(*corev1.Secret)
}

// RenewIfDue gives the Secret of a valid request a new token, if the token in place is missing, altered, from
// other terms, past its renewal time, rejected, or signed by a former key. Its Result says when to look again.
func (r Renewer) RenewIfDue(ctx context.Context, a *Attempt, g Grant) (loop.Result, error) {
	if a.status.State == Invalid || a.status.State == Waiting {
		a.status.State = Failing // Nothing stands in the request's way any more, and its token has yet to prove fresh.
		a.resolve()
	}
	now, err := g.ServerTime(ctx)
	if err != nil {
		return loop.Result{}, err
	}
	left := r.timeLeft(a, g, now)
	// Only a grant whose token has been stored is complete, and so fit for an audit to use.
	a.status.grant = nil
	if a.secret.intact(g.Terms()) {
		a.status.grant = g
	}
	if left > 0 && a.status.doubted {
		switch err := r.tryStored(ctx, a, g); {
		case errors.Is(err, tokentrial.ErrRejected):
			klog.FromContext(ctx).Info("The stored token is no longer accepted")
			a.status.State = Failing
			left = 0
		case errors.Is(err, errDisputed):
			a.report(ctx, Failing, events.Problem{Reason: "TokenRejected", Message: TokenStays + err.Error()})
			return loop.Result{RequeueAfter: min(left, disagreementPeriod)}, nil
		case err != nil:
			return loop.Result{}, err
		}
	}
	if left == 0 {
		if wait := issuePolicy.Wait(a.status.issues, r.Clock.Now()); wait > 0 {
			reportContest(ctx, a)
			return loop.Result{RequeueAfter: wait}, nil
		}
		if left, err = r.replaceToken(ctx, a, g, now); err != nil {
			r.noteFailure(ctx, a, err)
			return loop.Result{}, err
		}
	}
	a.status.State = Fresh
	a.status.dueAt = r.Clock.Now().Add(left)
	a.status.checksum = a.secret.checksum
	a.status.doubted = false
	a.status.failedTrials = 0
	a.resolve()
	return loop.Result{RequeueAfter: left}, nil
}

// timeLeft is how long the token in place may stay, unless it is rejected. Zero means that a new token is due.
func (r Renewer) timeLeft(a *Attempt, g Grant, now time.Time) time.Duration {
	if a.tracker.mustMove(a.secret.origin) {
		return 0
	}
	left := a.secret.FreshFor(g.Terms(), now)
	// A Date header that is behind must not put off a renewal whose time is known by our own clock.
	if left > 0 && a.status.checksum == a.secret.checksum {
		left = max(0, min(left, a.status.dueAt.Sub(r.Clock.Now())))
	}
	return left
}

func reportContest(ctx context.Context, a *Attempt) {
	// A Secret that admission alters has been reported with that cause.
	if a.status.mutated {
		return
	}
	a.report(ctx, Failing, events.Problem{
		Reason:  "TokenRequestContested",
		Message: TokenStays + "something keeps removing the token or its annotations: have it ignore them",
	})
}

func (r Renewer) noteFailure(ctx context.Context, a *Attempt, err error) {
	if apierrors.IsConflict(err) {
		return
	}
	r.Renewals.WithLabelValues("error").Inc()
	a.status.State = Failing
	if trial, failedTrial := errors.AsType[trialError](err); failedTrial {
		// One failure may come from an API server whose own caches lack a Secret or an account that is brand-new.
		a.status.failedTrials++
		if a.status.failedTrials > 1 {
			a.report(ctx, Failing, events.Problem{
				Reason:  "TokenTrialFailed",
				Message: "A new token does not work, so it is not stored, and any in place stays",
				Cause:   trial.error,
			})
		}
	} else if loop.IsRefused(err) {
		a.report(ctx, Failing, events.Problem{
			Reason:  "TokenRenewalRefused",
			Message: TokenStays + "the renewal was refused",
			Cause:   err,
		})
	}
}

// replaceToken requests a token, tries it and stores it. It returns how long the new token may stay.
func (r Renewer) replaceToken(ctx context.Context, a *Attempt, g Grant, now time.Time) (time.Duration, error) {
	secret, err := r.readUnchanged(ctx, a)
	if err != nil {
		return 0, err
	}
	granted, err := g.RequestToken(ctx)
	if err != nil {
		return 0, fmt.Errorf("requesting a token: %w", err)
	}
	token := granted.Status.Token
	issued, expires := lifetimeOf(granted, now)
	if !r.DryRun && (token == "" || !expires.After(issued)) {
		return 0, trialError{errNoToken}
	}
	// An API server that signs with another key than the audit has found shows that the finding no longer holds.
	if a.tracker.mustMove(jwt.OriginIn([]byte(token))) {
		a.tracker.setSigner("")
		a.tracker.auditor.queueAudit()
	}
	renewAt := Time(issued, expires, rand.Float64())
	if g.RenewsEarly() {
		renewAt = earlyTime(issued, expires, rand.Float64())
	}
	if err := Store(secret, g, token, renewAt, expires); err != nil {
		return 0, err
	}
	if !r.DryRun {
		if err := tryNew(ctx, a, g, secret); err != nil {
			return 0, err
		}
	}
	if err := r.write(ctx, a, g, secret, token); err != nil {
		return 0, fmt.Errorf("storing the token: %w", err)
	}
	r.Renewals.WithLabelValues("success").Inc()
	klog.FromContext(ctx).Info("Stored a new token",
		"serviceAccount", a.account.Name, "expires", expires.UTC().Format(time.RFC3339))
	return max(renewAt.Sub(issued), time.Second), nil
}

var errNoToken = errors.New(
	"the reply holds no token, or one that has expired, so something other than the API server may have answered")

// write updates the Secret, and makes its new token the one that the Attempt is about.
func (r Renewer) write(ctx context.Context, a *Attempt, g Grant, secret *corev1.Secret, token string) error {
	options := metav1.UpdateOptions{FieldManager: cluster.FieldManager}
	updated, err := r.Writer.Secrets(a.Name.Namespace).Update(ctx, secret, options)
	if err != nil {
		return WithoutData(loop.Classify(err), secret, token)
	}
	r.OnWrite(updated)
	a.status.issues = issuePolicy.Record(a.status.issues, r.Clock.Now())
	stored := g.Summarize(updated)
	a.status.mutated = !stored.intact(g.Terms())
	if a.status.mutated {
		return loop.ErrMutated
	}
	a.secret = stored
	a.status.ExpiresAt = stored.ExpiresAt
	a.status.origin = stored.origin
	a.status.grant = g
	return nil
}

// readUnchanged reads the whole Secret, since the cache keeps no data and the other keys must stay.
// It returns a conflict if the Secret is no longer the version on which the sync has decided.
func (r Renewer) readUnchanged(ctx context.Context, a *Attempt) (*corev1.Secret, error) {
	secret, err := r.Reader.Secrets(a.Name.Namespace).Get(ctx, a.Name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || (err == nil && secret.ResourceVersion != a.secret.version) {
		cause := errors.New("it has changed since it was cached")
		return nil, apierrors.NewConflict(corev1.Resource("secrets"), a.Name.Name, cause)
	}
	return secret, loop.Classify(err)
}

// lifetimeOf goes by what the server has granted, which may be less than was asked, and by the token's own time of
// issue, since a proxy may have rewritten the Date header. A dry run grants nothing, and its reply is the request.
func lifetimeOf(granted *authenticationv1.TokenRequest, now time.Time) (issued, expires time.Time) {
	issued = cmp.Or(jwt.IssuedAt(granted.Status.Token), now)
	expires = granted.Status.ExpirationTimestamp.Time
	if expires.IsZero() {
		expires = issued.Add(time.Duration(ptr.Deref(granted.Spec.ExpirationSeconds, 0)) * time.Second)
	}
	return issued, expires
}

// WithoutData replaces the message of a refusal that quotes the Secret, as an admission webhook's may.
// The status stays.
func WithoutData(err error, s *corev1.Secret, token string) error {
	const shortest = 6 // Any text holds a shorter value by chance.
	var status *apierrors.StatusError
	if !errors.As(err, &status) {
		return err
	}
	for _, value := range slices.AppendSeq([][]byte{[]byte(token)}, maps.Values(s.Data)) {
		for _, form := range []string{string(value), base64.StdEncoding.EncodeToString(value)} {
			if len(value) >= shortest && strings.Contains(status.ErrStatus.Message, form) {
				status.ErrStatus.Message = "the server refused it with a message that quotes the Secret: " +
					"see the audit log"
			}
		}
	}
	return err
}
