package renewal

import (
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
	"github.com/credkeeper/credkeeper/internal/loop"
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
	// Summarize reduces a Secret as the controller's cache does.
	Summarize(*corev1.Secret) Secret
}

// Renewer writes tokens to Secrets.
type Renewer struct {
	// Reader and Writer reach the cluster that holds the Secrets.
	Reader, Writer corev1client.SecretsGetter
	Clock          clock.PassiveClock
	Renewals       *prometheus.CounterVec
	// OnWrite gets the reply to each write.
	OnWrite func(*corev1.Secret)
}

// RenewIfDue gives the Secret of a valid request a new token, if the token in place is missing,
// altered, from other terms or past its renewal time. Its Result says when to look again.
func (r Renewer) RenewIfDue(ctx context.Context, a *Attempt, g Grant) (loop.Result, error) {
	if a.status.State == Invalid {
		a.status.State = Failing // The request is valid again, and its token has yet to prove fresh.
		a.resolve()
	}
	now, err := g.ServerTime(ctx)
	if err != nil {
		return loop.Result{}, err
	}
	left := a.secret.FreshFor(g.Terms(), now)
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
	a.resolve()
	return loop.Result{RequeueAfter: left}, nil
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
	if loop.IsRefused(err) {
		a.report(ctx, Failing, events.Problem{
			Reason:  "TokenRenewalRefused",
			Message: TokenStays + "the renewal was refused",
			Cause:   err,
		})
	}
}

// replaceToken requests a token and stores it. It returns how long the new token may stay.
func (r Renewer) replaceToken(ctx context.Context, a *Attempt, g Grant, now time.Time) (time.Duration, error) {
	secret, err := r.readUnchanged(ctx, a)
	if err != nil {
		return 0, err
	}
	granted, err := g.RequestToken(ctx)
	if err != nil {
		return 0, fmt.Errorf("requesting a token: %w", err)
	}
	token, expires := granted.Status.Token, expiryOf(granted, now)
	renewAt := Time(now, expires, rand.Float64())
	if err := Store(secret, g, token, renewAt, expires); err != nil {
		return 0, err
	}
	options := metav1.UpdateOptions{FieldManager: cluster.FieldManager}
	updated, err := r.Writer.Secrets(a.Name.Namespace).Update(ctx, secret, options)
	if err != nil {
		return 0, fmt.Errorf("storing the token: %w", withoutData(loop.Classify(err), secret, token))
	}

	r.OnWrite(updated)
	a.status.issues = issuePolicy.Record(a.status.issues, r.Clock.Now())
	a.status.mutated = !g.Summarize(updated).intact(g.Terms())
	if a.status.mutated {
		return 0, fmt.Errorf("storing the token: %w", loop.ErrMutated)
	}
	a.status.ExpiresAt = expires
	r.Renewals.WithLabelValues("success").Inc()
	klog.FromContext(ctx).Info("Stored a new token",
		"serviceAccount", a.account.Name, "expires", expires.UTC().Format(time.RFC3339))
	return max(renewAt.Sub(now), time.Second), nil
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

// expiryOf goes by what the server has granted, which may be less than was asked.
// A dry run grants nothing, and its reply is the request.
func expiryOf(granted *authenticationv1.TokenRequest, now time.Time) time.Time {
	if expires := granted.Status.ExpirationTimestamp.Time; !expires.IsZero() {
		return expires
	}
	return now.Add(time.Duration(ptr.Deref(granted.Spec.ExpirationSeconds, 0)) * time.Second)
}

// withoutData replaces the message of a refusal that quotes the Secret, as an admission webhook's may.
// The status stays.
func withoutData(err error, s *corev1.Secret, token string) error {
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
