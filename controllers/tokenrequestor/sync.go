package tokenrequestor

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/controllers/internal/refusal"
)

// A Secret gets this many tokens in a row, and then one in each period. More
// than that means that something keeps taking them out.
const (
	issueBurst  = 10
	issuePeriod = 30 * time.Second
)

func (r *requestor) sync(ctx context.Context, name cache.ObjectName) (time.Duration, error) {
	s, _, err := r.secrets[name.Namespace].Get(ctx, name)
	if err != nil {
		return 0, err
	}
	r.expiries.Set(name, max(s.expiresAt.Unix(), 0))
	if s.uid == "" {
		r.settle(name, "")
		r.allowances.Forget(name)
		return 0, nil
	}

	wanted, err := s.annotations.parse(r.config)
	if err != nil {
		r.report(ctx, name, s, invalid, "TokenRequestInvalid", strings.ReplaceAll(err.Error(), "\n", "; "))
		return 0, nil
	}
	if s.obstacle != "" {
		r.report(ctx, name, s, invalid, "TokenRequestInvalid", s.obstacle)
		return 0, nil
	}
	select {
	case <-r.accounts[name.Namespace].Synced():
	default:
		return time.Second, nil // readiness tells why, if this lasts
	}
	account, found, err := r.accounts[name.Namespace].Get(ctx, cache.NewObjectName(name.Namespace, wanted.account))
	if err != nil {
		return 0, err
	}
	if !found {
		r.report(ctx, name, s, invalid, "ServiceAccountMissing",
			fmt.Sprintf("the ServiceAccount %q does not exist: create it, or correct %s", wanted.account, accountAnnotation))
		return 0, nil
	}

	now, err := r.cluster.Now(ctx)
	if err != nil {
		return 0, err
	}
	left := s.freshFor(wanted, account, now)
	if left == 0 {
		allowance := cmp.Or(r.allowances.Get(name), rate.NewLimiter(rate.Every(issuePeriod), issueBurst))
		r.allowances.Set(name, allowance)
		if wait := loop.UntilAllowed(allowance, r.clock.Now()); wait > 0 {
			r.report(ctx, name, s, failing, "TokenRequestContested", "something keeps removing the token or its annotations: have it ignore them")
			return wait, nil
		}
		if left, err = r.renew(ctx, name, s, wanted, account, now); err != nil {
			r.failed(ctx, name, s, err)
			return 0, err
		}
		allowance.AllowN(r.clock.Now(), 1)
	}
	r.settle(name, fresh)
	return left, nil
}

// renew returns how long the new token may stay.
func (r *requestor) renew(ctx context.Context, name cache.ObjectName, s secret, wanted request, account types.UID, now time.Time) (time.Duration, error) {
	// The cache keeps no data, and the other keys must stay.
	secrets := r.client.Secrets(name.Namespace)
	current, err := secrets.Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || (err == nil && current.ResourceVersion != s.version) {
		return 0, apierrors.NewConflict(corev1.Resource("secrets"), name.Name, errors.New("it has changed since it was cached"))
	} else if err != nil {
		return 0, err
	}

	granted, err := r.client.ServiceAccounts(name.Namespace).CreateToken(ctx, wanted.account, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{
			Audiences:         wanted.audiences,
			ExpirationSeconds: new(int64(wanted.ttl.Seconds())),
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: name.Name, UID: s.uid},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return 0, fmt.Errorf("requesting a token: %w", err)
	}
	// The server may grant less than was asked. A dry run grants nothing.
	expires := granted.Status.ExpirationTimestamp.Time
	if expires.IsZero() {
		expires = now.Add(wanted.ttl)
	}
	renewAt := renewalTime(now, expires, rand.Float64())
	store(current, wanted, account, granted.Status.Token, renewAt, expires)
	updated, err := secrets.Update(ctx, current, metav1.UpdateOptions{FieldManager: cluster.FieldManager})
	if err != nil {
		return 0, fmt.Errorf("storing the token: %w", withoutData(err, current))
	}

	r.secrets[name.Namespace].Wrote(updated)
	r.expiries.Set(name, expires.Unix())
	r.renewals.WithLabelValues("success").Inc()
	klog.FromContext(ctx).Info("Stored a new token", "secret", name, "serviceAccount", wanted.account, "expires", expires.UTC().Format(time.RFC3339))
	return max(renewAt.Sub(now), time.Second), nil
}

// withoutData keeps a refusal's status, but not its text if that quotes the
// Secret, as an admission webhook's may.
func withoutData(err error, s *corev1.Secret) error {
	const shortest = 6 // any text holds shorter values by chance
	var status *apierrors.StatusError
	if !errors.As(err, &status) {
		return err
	}
	for _, value := range s.Data {
		for _, form := range []string{string(value), base64.StdEncoding.EncodeToString(value)} {
			if len(value) >= shortest && strings.Contains(status.ErrStatus.Message, form) {
				status.ErrStatus.Message = "the server refused it with a message that quotes the Secret: see the audit log"
			}
		}
	}
	return status
}

func (r *requestor) settle(name cache.ObjectName, now state) {
	r.states.Set(name, now)
	r.problems.Forget(name)
}

func (r *requestor) failed(ctx context.Context, name cache.ObjectName, s secret, err error) {
	if apierrors.IsConflict(err) {
		return
	}
	r.renewals.WithLabelValues("error").Inc()
	r.states.Set(name, failing)
	if refusal.Is(err) {
		r.report(ctx, name, s, failing, "TokenRenewalRefused", err.Error())
	}
}

// report tells of each problem once.
func (r *requestor) report(ctx context.Context, name cache.ObjectName, s secret, now state, reason, problem string) {
	r.states.Set(name, now)
	if r.problems.Set(name, string(s.uid)+problem) {
		about := corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: name.Namespace, Name: name.Name, UID: s.uid}
		r.cluster.Warn(ctx, about, reason, "No new token is issued, and any in place stays: "+problem)
	}
}
