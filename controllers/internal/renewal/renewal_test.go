package renewal

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

var (
	secretName  = cache.NewObjectName("apps", "asking")
	accountName = cache.NewObjectName("apps", "reader")
)

// fixture is one Secret and its Grant, whose tokens are numbered and last for an hour.
type fixture struct {
	t       *testing.T
	api     *fakeapi.Server
	tracker *Tracker
	renewer Renewer
	terms   string
	tokens  int
}

func run(t *testing.T, test func(*testing.T, *fixture)) {
	testenv.RunWith(t, cluster.Options{}, func(t *testing.T, env *testenv.Env) {
		client, err := corev1client.NewForConfig(env.Cluster.Config("test"))
		expect.NoError(t, err)
		f := &fixture{t: t, api: env.API}
		f.tracker = NewAuditor(env.Env, "test").NewTracker(events.NewRecorder(env.Cluster).NewReporter())
		f.renewer = Renewer{
			Reader:   client,
			Writer:   client,
			Clock:    env.Clock,
			Renewals: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "renewals"}, []string{"result"}),
			OnWrite:  func(*corev1.Secret) {},
		}
		f.api.Put(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Namespace:   secretName.Namespace,
				Name:        secretName.Name,
				Labels:      map[string]string{tokenrequest.Label: "true"},
				Annotations: map[string]string{tokenrequest.AccountAnnotation: accountName.Name},
			},
			Data: map[string][]byte{"password": []byte("hunter2")},
		})
		test(t, f)
	})
}

func (f *fixture) Terms() string { return f.terms }

func (f *fixture) ServerTime(context.Context) (time.Time, error) { return time.Now(), nil }

func (f *fixture) RequestToken(context.Context) (*authenticationv1.TokenRequest, error) {
	f.tokens++
	return &authenticationv1.TokenRequest{Status: authenticationv1.TokenRequestStatus{
		Token:               fmt.Sprint("token-", f.tokens),
		ExpirationTimestamp: metav1.NewTime(time.Now().Add(time.Hour)),
	}}, nil
}

func (f *fixture) Put(s *corev1.Secret, token string) error {
	s.Data["token"] = []byte(token)
	return nil
}

func (f *fixture) TokenIn(s *corev1.Secret) (string, error) { return string(s.Data["token"]), nil }

func (f *fixture) Try(context.Context, string) error { return nil }

func (f *fixture) RenewsEarly() bool { return false }

func (f *fixture) Summarize(s *corev1.Secret) Secret {
	return Summarize(s, tokenrequest.Label, s.Data["token"])
}

func (f *fixture) secret() *corev1.Secret {
	like := metav1.ObjectMeta{Namespace: secretName.Namespace, Name: secretName.Name}
	return fakeapi.Get(f.api, &corev1.Secret{ObjectMeta: like})
}

func (f *fixture) edit(change func(*corev1.Secret)) {
	s := f.secret()
	change(s)
	f.api.Put(s)
}

func (f *fixture) syncWith(cached Secret) (loop.Result, error) {
	attempt := f.tracker.Begin(secretName, cached, accountName)
	defer attempt.Finish()
	return f.renewer.RenewIfDue(f.t.Context(), attempt, f)
}

func (f *fixture) sync() (loop.Result, error) { return f.syncWith(f.Summarize(f.secret())) }

// mustSync returns the time until the next sync.
func (f *fixture) mustSync() time.Duration {
	f.t.Helper()
	result, err := f.sync()
	expect.NoError(f.t, err)
	return result.RequeueAfter
}

func (f *fixture) state() State {
	return f.tracker.StatusAt(secretName, f.Summarize(f.secret()), time.Now()).State
}

func TestATokenStaysUntilItsRenewalTime(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		expect.Equal(t, "state with no token", f.state(), Failing)
		due := f.mustSync()
		expect.Equal(t, "due after 76% to 84% of an hour", due >= 2736*time.Second && due <= 3024*time.Second, true)
		testenv.Pass(due - 2*time.Second)
		f.mustSync()
		expect.Equal(t, "state just before", f.state(), Fresh)
		expect.Equal(t, "tokens just before", f.tokens, 1)

		testenv.Pass(3 * time.Second)
		expect.Equal(t, "state while the sync is late", f.state(), Failing)
		f.mustSync()
		expect.Equal(t, "data", f.secret().Data, map[string][]byte{
			"token": []byte("token-2"), "password": []byte("hunter2"),
		})
	})
}

func TestAnyChangeToTheTokenItsRecordOrItsTermsCallsForANewToken(t *testing.T) {
	const farOff = "2099-01-01T00:00:00Z"
	for name, change := range map[string]func(*fixture, *corev1.Secret){
		"token":        func(_ *fixture, s *corev1.Secret) { s.Data["token"] = []byte("another") },
		"renewal time": func(_ *fixture, s *corev1.Secret) { s.Annotations[tokenrequest.RenewAtAnnotation] = farOff },
		"expiry":       func(_ *fixture, s *corev1.Secret) { s.Annotations[tokenrequest.ExpiresAtAnnotation] = farOff },
		"checksum":     func(_ *fixture, s *corev1.Secret) { delete(s.Annotations, tokenrequest.ChecksumAnnotation) },
		"terms":        func(f *fixture, _ *corev1.Secret) { f.terms = "other" },
		"UID":          func(f *fixture, s *corev1.Secret) { f.api.Remove(s) },
	} {
		run(t, func(t *testing.T, f *fixture) {
			f.mustSync()
			f.edit(func(s *corev1.Secret) { s.Data["password"] = []byte("changed") })
			f.mustSync()
			expect.Equal(t, "tokens after an unrelated edit", f.tokens, 1)
			f.edit(func(s *corev1.Secret) { change(f, s) })
			f.mustSync()
			expect.Equal(t, "tokens after a change of the "+name, f.tokens, 2)
		})
	}
}

func TestNoTokenIsRequestedForASecretThatHasChangedSinceItWasCached(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		cached := f.Summarize(f.secret())
		f.edit(func(s *corev1.Secret) { s.Labels = nil })
		_, err := f.syncWith(cached)
		expect.Equal(t, "is a conflict", apierrors.IsConflict(err), true)
		expect.Equal(t, "tokens", f.tokens, 0)
	})
}

func TestATokenThatKeepsBeingRemovedIsReportedAndReplacedSlowly(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		var wait time.Duration
		for range 15 {
			wait = f.mustSync()
			f.edit(func(s *corev1.Secret) { delete(s.Data, "token") })
		}
		expect.Equal(t, "tokens", f.tokens, 10)
		expect.Equal(t, "Events", f.api.Warnings(), []string{"TokenRequestContested"})
		testenv.Pass(wait)
		f.mustSync()
		expect.Equal(t, "tokens after the pause", f.tokens, 11)
	})
}

func TestARefusalThatQuotesTheSecretIsNotRepeated(t *testing.T) {
	for _, quote := range []string{"hunter2", "token-1", base64.StdEncoding.EncodeToString([]byte("token-1"))} {
		run(t, func(t *testing.T, f *fixture) {
			f.api.Fail("update", "secrets", apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New(quote)))
			_, err := f.sync()
			expect.Error(t, err, "audit log")
			expect.Equal(t, "the error quotes", strings.Contains(err.Error(), quote), false)
			expect.Equal(t, "Events", f.api.Warnings(), []string{"TokenRenewalRefused"})
			expect.Unreachable(t, f.api.Events(), quote)
		})
	}
}

func TestAWriteThatAdmissionAltersIsNotFresh(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.api.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if s, isSecret := r.Object.(*corev1.Secret); isSecret {
				s.Data["token"] = []byte("altered")
			}
			return nil, nil
		})
		_, err := f.sync()
		expect.Equal(t, "refused by", loop.RefusedBy(err), loop.Mutation)
		expect.Equal(t, "state", f.state(), Failing)
	})
}

func TestTheTrackerFollowsASecretFromInvalidToForgotten(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		other := cache.NewObjectName("apps", "other")
		attempt := f.tracker.Begin(secretName, f.Summarize(f.secret()), other)
		expect.Equal(t, "Secrets of the account during the sync", len(f.tracker.SecretsOf(other)), 1)
		attempt.Refuse(t.Context(), "TokenRequestInvalid", "no")
		attempt.Finish()
		expect.Equal(t, "state", f.state(), Invalid)

		f.mustSync()
		expect.Equal(t, "state once it is valid", f.state(), Fresh)
		expect.Equal(t, "Secrets of the former account", f.tracker.SecretsOf(other), nil)
		expect.Equal(t, "Secrets of the account", f.tracker.SecretsOf(accountName), []cache.ObjectName{secretName})
		f.tracker.Forget(secretName)
		expect.Equal(t, "Secrets once it is forgotten", f.tracker.SecretsOf(accountName), nil)
	})
}

func TestARecordWhoseRenewalFollowsItsExpiryIsDue(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		renewAt, expiresAt := time.Now().Add(2*time.Hour), time.Now().Add(time.Hour)
		f.edit(func(s *corev1.Secret) {
			expect.NoError(t, Store(s, f, "from an earlier release", renewAt, expiresAt))
			asWritten := f.Summarize(s)
			asWritten.RenewAt = renewAt
			s.Annotations[tokenrequest.ChecksumAnnotation] = asWritten.sum(f.terms)
		})
		expect.Equal(t, "state", f.state(), Failing)
		f.mustSync()
		expect.Equal(t, "tokens", f.tokens, 1)
	})
}

func TestParseTTL(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"": 2 * time.Hour, "10m": MinTTL, "2h": 2 * time.Hour, "9m": 0, "121m": 0, "3600": 0, "-1h": 0,
		"0.0625d": 90 * time.Minute, "1d": 0,
	} {
		var flaws Flaws
		ttl := flaws.ParseTTL(text, 24*time.Hour, 2*time.Hour)
		if want == 0 {
			expect.Error(t, errors.New(flaws.String()), tokenrequest.TTLAnnotation, "from 10m0s to 2h0m0s")
		} else {
			expect.Equal(t, "flaws of "+text, flaws, nil)
			expect.Equal(t, "lifetime of "+text, ttl, want)
		}
	}
}
