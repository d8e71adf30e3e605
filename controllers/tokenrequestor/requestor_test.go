package tokenrequestor

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

var testConfig = Config{Namespaces: []string{"ns"}, MaxTTL: 24 * time.Hour, Audiences: []string{"a", "b"}, Workers: 2}

func account() *corev1.ServiceAccount {
	return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "reader"}}
}

func asking() *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: "secret",
			Labels: map[string]string{requestLabel: "true"}, Annotations: map[string]string{accountAnnotation: "reader"},
		},
		Data: map[string][]byte{"other": []byte("kept")},
	}
}

// fixture is a requestor whose server grants at most 100 minutes, and numbers its tokens.
type fixture struct {
	*testenv.Env
	controller controllers.Controller
	stop       func()
}

func run(t *testing.T, test func(*testing.T, *fixture), moreNamespaces ...string) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) { test(t, start(t, env, moreNamespaces...)) })
}

func start(t *testing.T, env *testenv.Env, moreNamespaces ...string) *fixture {
	config := testConfig
	config.Namespaces = slices.Concat(config.Namespaces, moreNamespaces)
	f := &fixture{Env: env}
	f.API.Intercept(f.grant)
	f.API.Put(account(), asking())
	var err error
	f.controller, err = New(env.Env, config)
	expect.NoError(t, err)
	f.stop = expect.Running(t, f.controller.Run)
	testenv.Pass(0)
	return f
}

func (f *fixture) grant(r fakeapi.Request) (runtime.Object, error) {
	if r.Namespace == "unreadable" {
		return nil, apierrors.NewForbidden(corev1.Resource(r.Resource), "", errors.New("no"))
	}
	asked, ok := r.Object.(*authenticationv1.TokenRequest)
	if !ok {
		return nil, nil
	}
	asked.Status.Token = fmt.Sprint("token-", len(f.issued()))
	asked.Status.ExpirationTimestamp.Time = time.Now().Add(min(time.Duration(*asked.Spec.ExpirationSeconds)*time.Second, 100*time.Minute))
	return asked, nil
}

func (f *fixture) issued() []fakeapi.Request {
	return f.API.Requests("serviceaccounts/token", "create")
}

func (f *fixture) secret() *corev1.Secret { return fakeapi.Get(f.API, asking()) }

func (f *fixture) token() string { return string(f.secret().Data["token"]) }

func (f *fixture) edit(change func(*corev1.Secret)) {
	s := f.secret()
	change(s)
	f.API.Put(s)
	testenv.Pass(0)
}

func (f *fixture) annotate(name, value string) {
	f.edit(func(s *corev1.Secret) { s.Annotations[name] = value })
}

func TestRenewsByTheGrantedLifetimeAcrossTerms(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		expect.Equal(t, "data", f.secret().Data, map[string][]byte{"other": []byte("kept"), "token": []byte("token-1")})
		spec := f.issued()[0].Object.(*authenticationv1.TokenRequest).Spec
		expect.Equal(t, "bound to", spec.BoundObjectRef.UID, f.secret().UID)
		expect.Equal(t, "seconds", *spec.ExpirationSeconds, 3600)

		f.annotate(ttlAnnotation, "24h")
		expect.Equal(t, "nearest expiry", f.Metric("credkeeper_token_requestor_nearest_expiry_timestamp_seconds"), float64(time.Now().Unix()+6000))
		f.stop()
		expect.Running(t, f.controller.Run)
		testenv.Pass(75 * time.Minute)
		expect.Equal(t, "token at 75%", f.token(), "token-2")
		testenv.Pass(10 * time.Minute)
		expect.Equal(t, "token at 85%", f.token(), "token-3")
	})
}

func TestRenewalFollowsAJumpOfTheServersClock(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.JumpServerClock(30 * time.Minute)
		testenv.Pass(21 * time.Minute)
		expect.Equal(t, "token", f.token(), "token-2")
	})
}

func TestReissuesAtOnce(t *testing.T) {
	for name, change := range map[string]func(*fixture){
		"key removed":       func(f *fixture) { f.edit(func(s *corev1.Secret) { delete(s.Data, "token") }) },
		"key altered":       func(f *fixture) { f.edit(func(s *corev1.Secret) { s.Data["token"] = []byte("x") }) },
		"audiences changed": func(f *fixture) { f.annotate(audiencesAnnotation, "b, a") },
		"renewal put off":   func(f *fixture) { f.annotate("credkeeper.dev/token-renew-at", "2099-01-01T00:00:00Z") },
		"account recreated": func(f *fixture) { f.API.Remove(account()); f.API.Put(account()) },
		"Secret restored":   func(f *fixture) { backup := f.secret(); f.API.Remove(backup); f.API.Put(backup) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				f.edit(func(s *corev1.Secret) { s.Data["other"], s.Annotations["note"] = nil, "no reason to" })
				expect.Equal(t, "token before", f.token(), "token-1")
				change(f)
				testenv.Pass(time.Second)
				expect.Equal(t, "token after", f.token(), "token-2")
			})
		})
	}
}

func TestBadRequestIsReportedAndTheTokenStays(t *testing.T) {
	for _, tc := range []struct{ annotation, value, named string }{
		{ttlAnnotation, "9m", ttlAnnotation}, {ttlAnnotation, "25h", ttlAnnotation}, {ttlAnnotation, "2d", ttlAnnotation},
		{ttlAnnotation, "1w", ttlAnnotation},
		{keyAnnotation, "a/b", keyAnnotation}, {audiencesAnnotation, "a,vault", audiencesAnnotation},
		{accountAnnotation, "", accountAnnotation}, {accountAnnotation, "kube-system/admin", accountAnnotation},
		{accountAnnotation, "absent", `"absent" does not exist`},
	} {
		run(t, func(t *testing.T, f *fixture) {
			f.annotate(tc.annotation, tc.value)
			testenv.Pass(2 * time.Hour)
			expect.Equal(t, "problems", len(f.API.Warnings()), 1)
			expect.Error(t, errors.New(f.API.Events()[0].Message), tc.named)
			expect.Equal(t, "token", f.token(), "token-1")
			expect.Equal(t, "invalid", f.Metric(`credkeeper_token_requestor_secrets{state="invalid"}`), 1)
		})
	}
}

func TestRefusedRenewalIsCountedAndQuotesNoToken(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if s, ok := r.Object.(*corev1.Secret); ok {
				return nil, apierrors.NewBadRequest(fmt.Sprintf("a webhook denied %s", s.Data["token"]))
			}
			return f.grant(r)
		})
		testenv.Pass(55 * time.Minute)
		expect.Equal(t, "Events", f.API.Warnings(), []string{"TokenRenewalRefused"})
		expect.Equal(t, "token quoted", strings.Contains(f.API.Events()[0].Message, "token-"), false)
		expect.Equal(t, "failures counted", f.Metric(`credkeeper_token_requestor_renewals_total{result="error"}`), float64(len(f.issued())-1))
		f.API.Intercept(f.grant)
		testenv.Pass(30 * time.Second)
		expect.Equal(t, "fresh", f.Metric(`credkeeper_token_requestor_secrets{state="fresh"}`), 1)
	})
}

func TestWriterThatRemovesTheTokenCausesNoFight(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for range 100 {
			f.edit(func(s *corev1.Secret) { delete(s.Data, "token") })
		}
		expect.Equal(t, "tokens issued", len(f.issued()), 10)
		expect.Equal(t, "Events", f.API.Warnings(), []string{"TokenRequestContested"})
		testenv.Pass(31 * time.Second)
		expect.Equal(t, "token", f.token(), "token-11")
	})
}

func TestOrdinaryRenewalsLeaveTheWholeBurstForRepairs(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.annotate(ttlAnnotation, MinTTL.String())
		// Stop just after a renewal, which is the only one that may count towards the burst.
		for deadline := time.Now().Add(3 * time.Hour); len(f.issued()) < 15 && time.Now().Before(deadline); {
			testenv.Pass(10 * time.Second)
		}
		for range 20 {
			f.edit(func(s *corev1.Secret) { delete(s.Data, "token") })
		}
		expect.Equal(t, "tokens issued", len(f.issued()), 15+9)
	})
}

func TestTokenThatAdmissionAltersIsNotFresh(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if s, ok := r.Object.(*corev1.Secret); ok {
				s.Data["token"] = []byte("altered")
			}
			return f.grant(r)
		})
		f.annotate(ttlAnnotation, "2h")
		testenv.Pass(5 * time.Minute)
		expect.Equal(t, "failing", f.Metric(`credkeeper_token_requestor_secrets{state="failing"}`), 1)
		expect.Equal(t, "Events", f.API.Warnings(), []string{"TokenRenewalRefused"})
		expect.Error(t, errors.New(f.API.Events()[0].Message), "mutating admission")
		expect.Equal(t, "tokens stay within the limit", len(f.issued()) <= 20, true)
	})
}

func TestFixedRequestIsNoLongerReportedWhileItsRenewalFails(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.API.Remove(account())
		testenv.Pass(time.Second)
		f.API.Fail("create", "serviceaccounts/token", apierrors.NewInternalError(errors.New("etcd")))
		f.API.Put(account())
		testenv.Pass(time.Hour)
		renewed := slices.DeleteFunc(f.API.Events(), func(e *corev1.Event) bool { return e.Reason != "ServiceAccountMissing" })
		expect.Equal(t, "Events about the account", len(renewed), 1)
	})
}

func TestCacheKeepsNoSecret(t *testing.T) {
	s := asking()
	s.Data["token"], s.Data["other"] = []byte("the token"), []byte("another value")
	expect.Unreachable(t, summarize(s), "the token", "another value")
}

func TestUnreadableNamespaceStopsNoOther(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		testenv.Pass(time.Second)
		expect.Equal(t, "token", f.token(), "token-1")
		expect.Error(t, f.controller.Ready(), "secrets in unreadable is not synced", "forbidden")
	}, "unreadable")
}

func TestLeavesUnlabelledSecretsAndOtherNamespaces(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		elsewhere, theirs := asking(), account()
		elsewhere.Namespace, theirs.Namespace = "other", "other"
		f.API.Put(elsewhere, theirs)
		f.edit(func(s *corev1.Secret) { s.Labels[requestLabel] = "false" })
		testenv.Pass(3 * time.Hour)
		expect.Equal(t, "tokens issued", len(f.issued()), 1)
		expect.Equal(t, "nearest expiry", f.Metric("credkeeper_token_requestor_nearest_expiry_timestamp_seconds"), 0)
	})
}

// A Secret as users' clusters hold it must stay fresh in every later release.
func TestStoredRecordKeepsItsMeaning(t *testing.T) {
	stored := asking()
	stored.UID, stored.Data["token"] = "secret-uid", []byte("abc")
	maps.Copy(stored.Annotations, map[string]string{
		"credkeeper.dev/audiences":        "b,a",
		"credkeeper.dev/token-renew-at":   "2027-01-01T00:48:00Z",
		"credkeeper.dev/token-expires-at": "2027-01-01T01:00:00Z",
		"credkeeper.dev/token-checksum":   "43031968b97869e6b917b530b6ce602937eb1ec0207307d2c12a78c1882d96c0",
	})
	s := summarize(stored)
	wanted, flaws := s.annotations.parse(testConfig)
	expect.Equal(t, "flaws", flaws, nil)
	expect.Equal(t, "fresh for", s.FreshFor(grant{wanted: wanted, accountUID: "account-uid"}.Terms(), time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)), 48*time.Minute)
}

func TestNoValueOfTheLabelIsIgnoredInSilence(t *testing.T) {
	for value, want := range map[string]struct {
		token  string
		events []string
	}{"True": {token: "token-2"}, "yes": {events: []string{"TokenRequestInvalid"}}, "False": {}} {
		run(t, func(t *testing.T, f *fixture) {
			f.edit(func(s *corev1.Secret) { s.Labels[requestLabel], s.Data = value, nil })
			expect.Equal(t, "token for "+value, f.token(), want.token)
			expect.Equal(t, "Events for "+value, f.API.Warnings(), want.events)
		})
	}
}
