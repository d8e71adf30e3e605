package tokencleaner

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

const tokenSecret = "0123456789abcdef"

func secret(expiration string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "bootstrap-token-abcdef"},
		Type:       corev1.SecretTypeBootstrapToken,
		Data:       map[string][]byte{"expiration": []byte(expiration), "token-secret": []byte(tokenSecret)},
	}
}

func in(d time.Duration) string { return time.Now().Add(d).Format(time.RFC3339) }

func start(t *testing.T, env *testenv.Env, config Config) {
	t.Helper()
	config.Namespace, config.Workers = "kube-system", 2
	controller, err := New(env.Env, config)
	expect.NoError(t, err)
	expect.Running(t, controller.Run)
	testenv.Pass(0)
}

// goesAfter checks that the token lasts until d from now, and not a second more.
func goesAfter(t *testing.T, env *testenv.Env, d time.Duration) {
	t.Helper()
	testenv.Pass(d - time.Millisecond)
	expect.Equal(t, "kept until due", exists(env), true)
	testenv.Pass(time.Second)
	expect.Equal(t, "kept after that", exists(env), false)
}

func exists(env *testenv.Env) bool { return fakeapi.Get(env.API, secret("")) != nil }

func TestDeletesByTimer(t *testing.T) {
	for name, tc := range map[string]struct{ grace, serverAhead time.Duration }{
		"at expiry":              {},
		"after the grace period": {grace: time.Minute},
		"server behind":          {serverAhead: -2*time.Hour - 300*time.Millisecond},
		"server ahead":           {serverAhead: 10*time.Minute + 700*time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Run(t, func(t *testing.T, env *testenv.Env) {
				env.API.SetSkew(tc.serverAhead)
				env.API.Put(secret(in(time.Hour)))
				start(t, env, Config{GracePeriod: tc.grace})
				expect.Equal(t, "live", env.Metric(`credkeeper_bootstrap_tokens{state="live"}`), 1)
				goesAfter(t, env, time.Hour+tc.grace-tc.serverAhead)
				expect.Equal(t, "live", env.Metric(`credkeeper_bootstrap_tokens{state="live"}`), 0)
				expect.Equal(t, "deletions", env.Metric(`credkeeper_bootstrap_token_deletions_total{reason="expired"}`), 1)
				expect.Equal(t, "Events", env.API.Warnings(), nil)
			})
		})
	}
}

func TestTimersFollowAJumpOfTheServersClock(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		env.API.Put(secret(in(time.Hour)))
		start(t, env, Config{})
		env.JumpServerClock(50 * time.Minute)
		goesAfter(t, env, 10*time.Minute-time.Second)
	})
}

func TestLeavesAlone(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		opaque, elsewhere, going := secret(in(-time.Hour)), secret(in(-time.Hour)), secret(in(-time.Hour))
		opaque.Name, opaque.Type = "opaque", corev1.SecretTypeOpaque
		elsewhere.Namespace = "default"
		going.Name, going.DeletionTimestamp = "going", new(metav1.Now())
		env.API.Put(secret(""), opaque, elsewhere, going)
		start(t, env, Config{})
		testenv.Pass(48 * time.Hour)
		expect.Equal(t, "deletes", len(env.API.Requests("secrets", "delete")), 0)
		expect.Equal(t, "never expiring", env.Metric(`credkeeper_bootstrap_tokens{state="never_expiring"}`), 1)
	})
}

func TestTokenExtendedDuringTheDeleteSurvives(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		env.API.Put(secret(in(time.Minute)))
		uid := fakeapi.Get(env.API, secret("")).UID
		env.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if r.Verb == "delete" {
				env.API.Put(secret(in(time.Hour)))
			}
			return nil, nil
		})
		start(t, env, Config{})
		testenv.Pass(2 * time.Minute)
		deletes := env.API.Requests("secrets", "delete")
		expect.Equal(t, "deletes", len(deletes), 1)
		expect.Equal(t, "UID", *deletes[0].Object.(*metav1.DeleteOptions).Preconditions.UID, uid)
		expect.Equal(t, "kept", exists(env), true)
		expect.Equal(t, "errors", env.Metric(`credkeeper_controller_syncs_total{result="error"}`), 0)
	})
}

func TestRetriesARefusedDelete(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		env.API.Fail("delete", "secrets", apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no")))
		env.API.Put(secret(in(time.Second)))
		start(t, env, Config{})
		testenv.Pass(time.Hour)
		expect.Equal(t, "Events", env.API.Warnings(), []string{"DeleteRefused"})
		env.API.Intercept(nil)
		testenv.Pass(30 * time.Second)
		expect.Equal(t, "kept", exists(env), false)
	})
}

func TestMalformedExpiration(t *testing.T) {
	for value, flaw := range map[string]string{
		"2027-01-05T10:00:00Z\n": "newline",
		"2027-01-05":             "without a time",
		"2027-01-05 10:00:00":    "lacks the T",
		tokenSecret:              "is not a time",
	} {
		testenv.Run(t, func(t *testing.T, env *testenv.Env) {
			env.API.Put(secret(value))
			testenv.Pass(24 * time.Hour) // the grace period counts from the report, not from creation
			start(t, env, Config{MalformedGracePeriod: time.Hour})
			message := env.API.Events()[0].Message
			expect.Error(t, errors.New(message), flaw, "2030-01-31T10:00:00Z")
			expect.Equal(t, "value quoted", strings.Contains(message, value), false)
			goesAfter(t, env, time.Hour)
			expect.Equal(t, "Events", env.API.Warnings(), []string{"MalformedExpiration"})
		})
	}
}

func TestGracePeriodWaitsForTheEvent(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		env.API.Fail("create", "events", apierrors.NewServiceUnavailable("later"))
		env.API.Put(secret("soon"))
		start(t, env, Config{MalformedGracePeriod: time.Minute})
		testenv.Pass(time.Hour)
		expect.Equal(t, "kept", exists(env), true)
		env.API.Intercept(nil)
		testenv.Pass(2 * time.Minute)
		expect.Equal(t, "kept", exists(env), false)
	})
}

func TestMendedTokenSurvivesItsGracePeriod(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		env.API.Put(secret("soon"))
		start(t, env, Config{MalformedGracePeriod: time.Hour})
		env.API.Put(secret(in(5 * time.Hour)))
		goesAfter(t, env, 5*time.Hour)
	})
}

func TestDeletesAtOnce(t *testing.T) {
	for value, reason := range map[string]string{"1999-01-01T00:00:00Z": "ExpiredAtCreation", "soon": "MalformedExpiration"} {
		testenv.Run(t, func(t *testing.T, env *testenv.Env) {
			env.API.Put(secret(value))
			start(t, env, Config{})
			expect.Equal(t, "kept", exists(env), false)
			expect.Equal(t, "Events", env.API.Warnings(), []string{reason})
		})
	}
}

func TestCacheKeepsNoSecret(t *testing.T) {
	for _, expiration := range []string{in(time.Hour), tokenSecret} {
		expect.Unreachable(t, summarize(secret(expiration)), tokenSecret)
	}
}
