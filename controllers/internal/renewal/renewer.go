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
	"github.com/credkeeper/credkeeper/internal/loop"
)

// issuePolicy slows the conflict with something that keeps taking the token out of a Secret. Ordinary renewals are
// at least 76% of MinTTL apart, which is longer than ForgetAfter, so they never add up to a burst.
var issuePolicy = loop.RepairPolicy{Burst: 10, Pause: 30 * time.Second, ForgetAfter: MinTTL / 2}

// Grant is the token that one Secret should hold.
type Grant interface {
	// Terms is all that decides the content, beside the Secret itself. A change calls for a new token.
	Terms() string
	// Now is the time of the server that issues.
	Now(context.Context) (time.Time, error)
	// Request returns the server's reply.
	Request(context.Context) (*authenticationv1.TokenRequest, error)
	Put(s *corev1.Secret, token string) error
	Summarize(*corev1.Secret) Secret
}

// Renewer writes tokens to Secrets.
type Renewer struct {
	Reader, Writer corev1client.SecretsGetter
	Clock          clock.PassiveClock
	Renewals       *prometheus.CounterVec
	// Wrote gets the reply to each write.
	Wrote func(*corev1.Secret)
}

// KeepFresh renews the token of a valid request if that is due, and says when to look again.
func (r Renewer) KeepFresh(ctx context.Context, c *Sync, g Grant) (loop.Result, error) {
	if c.status.State == Invalid {
		c.status.State = Failing // That is until the token proves fresh.
		c.problems.Resolve(c.Name.String())
	}
	now, err := g.Now(ctx)
	if err != nil {
		return loop.Result{}, err
	}
	left := c.secret.FreshFor(g.Terms(), now)
	if left == 0 {
		if wait := issuePolicy.Wait(c.status.issues, r.Clock.Now()); wait > 0 {
			if !c.status.mutated {
				c.report(ctx, Failing, "TokenRequestContested", TokenStays+"something keeps removing the token or its annotations: have it ignore them", nil)
			}
			return loop.Result{RequeueAfter: wait}, nil
		}
		if left, err = r.renew(ctx, c, g, now); err != nil {
			r.failed(ctx, c, err)
			return loop.Result{}, err
		}
	}
	c.status.State, c.status.dueAt = Fresh, r.Clock.Now().Add(left)
	c.problems.Resolve(c.Name.String())
	return loop.Result{RequeueAfter: left}, nil
}

func (r Renewer) failed(ctx context.Context, c *Sync, err error) {
	if apierrors.IsConflict(err) {
		return
	}
	r.Renewals.WithLabelValues("error").Inc()
	c.status.State = Failing
	if loop.IsRefused(err) {
		c.report(ctx, Failing, "TokenRenewalRefused", TokenStays+"the renewal was refused", err)
	}
}

// renew returns how long the new token may stay.
func (r Renewer) renew(ctx context.Context, c *Sync, g Grant, now time.Time) (time.Duration, error) {
	// The cache keeps no data, and the other keys must stay.
	current, err := r.Reader.Secrets(c.Name.Namespace).Get(ctx, c.Name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || (err == nil && current.ResourceVersion != c.secret.version) {
		return 0, apierrors.NewConflict(corev1.Resource("secrets"), c.Name.Name, errors.New("it has changed since it was cached"))
	} else if err != nil {
		return 0, loop.Classify(err)
	}

	granted, err := g.Request(ctx)
	if err != nil {
		return 0, fmt.Errorf("requesting a token: %w", err)
	}
	// The server may grant less than was asked. A dry run grants nothing, and its reply is the request.
	expires := granted.Status.ExpirationTimestamp.Time
	if expires.IsZero() {
		expires = now.Add(time.Duration(ptr.Deref(granted.Spec.ExpirationSeconds, 0)) * time.Second)
	}
	renewAt := Time(now, expires, rand.Float64())
	if err := Store(current, g, granted.Status.Token, renewAt, expires); err != nil {
		return 0, err
	}
	updated, err := r.Writer.Secrets(c.Name.Namespace).Update(ctx, current, metav1.UpdateOptions{FieldManager: cluster.FieldManager})
	if err != nil {
		return 0, fmt.Errorf("storing the token: %w", withoutData(loop.Classify(err), current, granted.Status.Token))
	}

	r.Wrote(updated)
	c.status.issues = issuePolicy.Record(c.status.issues, r.Clock.Now())
	if c.status.mutated = !g.Summarize(updated).intact(g.Terms()); c.status.mutated {
		return 0, fmt.Errorf("storing the token: %w", loop.ErrMutated)
	}
	c.status.ExpiresAt = expires
	r.Renewals.WithLabelValues("success").Inc()
	klog.FromContext(ctx).Info("Stored a new token", "serviceAccount", c.status.account.Name, "expires", expires.UTC().Format(time.RFC3339))
	return max(renewAt.Sub(now), time.Second), nil
}

// withoutData keeps a refusal's status, but not its text if that quotes the
// Secret, as an admission webhook's may.
func withoutData(err error, s *corev1.Secret, token string) error {
	const shortest = 6 // any text holds shorter values by chance
	var status *apierrors.StatusError
	if !errors.As(err, &status) {
		return err
	}
	for _, value := range slices.AppendSeq([][]byte{[]byte(token)}, maps.Values(s.Data)) {
		for _, form := range []string{string(value), base64.StdEncoding.EncodeToString(value)} {
			if len(value) >= shortest && strings.Contains(status.ErrStatus.Message, form) {
				status.ErrStatus.Message = "the server refused it with a message that quotes the Secret: see the audit log"
			}
		}
	}
	return err
}
