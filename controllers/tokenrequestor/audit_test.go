package tokenrequestor

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

const signedSecrets = 12

// signed is a requestor whose server signs real tokens. The last of its Secrets asks for another audience.
type signed struct {
	*fixture
	t *testing.T
}

func signedSecret(i int) *corev1.Secret {
	s := asking()
	s.Name = fmt.Sprint("secret-", i)
	s.Annotations[ttlAnnotation] = "24h"
	if i == signedSecrets-1 {
		s.Annotations[audiencesAnnotation] = testConfig.Audiences[0]
	}
	return s
}

// runSigned starts with the one key "old". front, if not nil, is there from the start.
func runSigned(t *testing.T, front fakeapi.Interceptor, test func(*testing.T, signed)) {
	testenv.RunWith(t, cluster.Options{}, func(t *testing.T, env *testenv.Env) {
		f := signed{&fixture{Env: env}, t}
		f.API.SetKeys("old", "old")
		f.API.Intercept(front)
		f.API.Put(account())
		for i := range signedSecrets {
			f.API.Put(signedSecret(i))
		}
		var err error
		f.controller, err = New(env.Env, testConfig)
		expect.NoError(t, err)
		f.stop = expect.Running(t, f.controller.Run)
		testenv.Pass(time.Minute)
		f.expectAllSignedBy("old")
		test(t, f)
	})
}

func (f signed) tokenOf(i int) []byte { return fakeapi.Get(f.API, signedSecret(i)).Data["token"] }

func (f signed) expectAllSignedBy(key string) {
	f.t.Helper()
	var keys []string
	for i := range signedSecrets {
		keys = append(keys, jwt.OriginIn(f.tokenOf(i)).KeyID)
	}
	expect.Equal(f.t, "keys", keys, slices.Repeat([]string{key}, signedSecrets))
	expect.Equal(f.t, "fresh", f.Metric(`credkeeper_token_requestor_secrets{state="fresh"}`), signedSecrets)
}

func (f signed) writes() int { return len(f.API.Requests("secrets", "update")) }

// restart ends every watch, and has the first try to resume each fail.
func (f signed) restart() {
	f.API.Intercept(func(fakeapi.Request) (runtime.Object, error) { return nil, errors.New("refused") })
	f.API.BreakWatches()
	testenv.Pass(time.Second)
	f.API.Intercept(nil)
}

func TestAnAuditCostsTheSameForAnyNumberOfSecrets(t *testing.T) {
	runSigned(t, nil, func(t *testing.T, f signed) {
		requests := func() int {
			return len(f.API.Requests("secrets", "get")) + len(f.API.Requests("selfsubjectreviews", "create")) +
				len(f.API.Requests("jwks", "get"))
		}
		before := requests()
		testenv.Pass(time.Hour)
		// Each of at most 19 audits reads the keys, and reads and tries a token of each of the two origins.
		if more := requests() - before; more < 15*5 || more > 19*5 {
			t.Errorf("there were %d requests in an hour", more)
		}
		expect.Equal(t, "tokens", len(f.issued()), signedSecrets)
	})
}

func TestTokensFollowTheSigningKey(t *testing.T) {
	for name, accepted := range map[string][]string{"while both are accepted": {"old", "new"}, "at once": {"new"}} {
		for when, notice := range map[string]func(signed){
			"within five minutes":         func(signed) { testenv.Pass(5 * time.Minute) },
			"within seconds of a restart": func(f signed) { f.restart(); testenv.Pass(15 * time.Second) },
			"in a new term":               func(f signed) { f.stop(); expect.Running(f.t, f.controller.Run); testenv.Pass(15 * time.Second) },
		} {
			t.Run(name+" "+when, func(t *testing.T) {
				runSigned(t, nil, func(t *testing.T, f signed) {
					f.API.SetKeys("old", "old", "new")
					testenv.Pass(10 * time.Minute)
					expect.Equal(t, "writes while the new key does not sign", f.writes(), signedSecrets)

					f.API.SetKeys("new", accepted...)
					notice(f)
					f.expectAllSignedBy("new")
					testenv.Pass(time.Hour)
					expect.Equal(t, "writes", f.writes(), 2*signedSecrets)
					expect.Equal(t, "Events", f.API.Warnings(), nil)
				})
			})
		}
	}
}

func TestTokensThatAreRejectedForAnotherReasonAreReplaced(t *testing.T) {
	runSigned(t, nil, func(t *testing.T, f signed) {
		for i := range signedSecrets - 1 {
			f.API.Void(string(f.tokenOf(i)))
		}
		testenv.Pass(5 * time.Minute)
		expect.Equal(t, "writes", f.writes(), 2*signedSecrets-1)
		f.expectAllSignedBy("old")
	})
}

func TestNoTokenFlapsWhileTheServersDisagree(t *testing.T) {
	t.Run("on the signer", func(t *testing.T) {
		runSigned(t, nil, func(t *testing.T, f signed) {
			var tokens atomic.Int64
			f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
				if r.Resource == "serviceaccounts/token" {
					f.API.SetKeys([]string{"old", "new", "new", "new"}[tokens.Add(1)%4], "old", "new")
				} else if tokens.Load() == 0 {
					f.API.SetKeys("old", "old", "new")
				}
				return nil, nil
			})
			testenv.Pass(20 * time.Minute)
			expect.Equal(t, "writes", f.writes(), signedSecrets)
			f.expectAllSignedBy("old")
		})
	})
	t.Run("on the keys that they accept", func(t *testing.T) {
		runSigned(t, nil, func(t *testing.T, f signed) {
			var tries atomic.Int64
			f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
				if r.Resource == "selfsubjectreviews" && tries.Add(1)%4 < 2 {
					return nil, apierrors.NewUnauthorized("no")
				}
				return nil, nil
			})
			testenv.Pass(30 * time.Minute)
			expect.Equal(t, "writes", f.writes(), signedSecrets)
			expect.Equal(t, "is reported", slices.Contains(f.API.Warnings(), "TokenRejected"), true)
			f.API.Intercept(nil)
			testenv.Pass(time.Minute)
			f.expectAllSignedBy("old")
		})
	})
}

func TestATokenThatOnlySomeServersAcceptDoesNotReplaceOneThatAllAccept(t *testing.T) {
	runSigned(t, nil, func(t *testing.T, f signed) {
		working := f.tokenOf(0)
		f.API.SetKeys("new", "old", "new")
		var tries atomic.Int64
		f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if jwt.OriginIn([]byte(r.Token)).KeyID == "new" && tries.Add(1)%8 == 0 {
				return nil, apierrors.NewUnauthorized("no")
			}
			return nil, nil
		})
		testenv.Pass(10 * time.Minute)
		expect.Equal(t, "token", f.tokenOf(0), working)
		expect.Equal(t, "is reported", slices.Contains(f.API.Warnings(), "TokenTrialFailed"), true)
	})
}

func TestBehindAProxyThatTakesNoTokenTheSignatureIsChecked(t *testing.T) {
	proxy := func(r fakeapi.Request) (runtime.Object, error) {
		if r.Token != "" {
			return nil, apierrors.NewUnauthorized("no")
		}
		return nil, nil
	}
	runSigned(t, proxy, func(t *testing.T, f signed) {
		f.stop()
		expect.Running(t, f.controller.Run)
		testenv.Pass(3 * time.Hour)
		expect.Equal(t, "writes", f.writes(), signedSecrets)

		f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if asked, ok := r.Object.(*authenticationv1.TokenRequest); ok {
				asked.Status.Token = "not signed"
				return asked, nil
			}
			return proxy(r)
		})
		f.API.Put(asking())
		testenv.Pass(time.Minute)
		expect.Equal(t, "a token with no signature", f.token(), "")
	})
}

func TestAWrongDateHeaderPutsOffNoRenewal(t *testing.T) {
	for _, skew := range []time.Duration{2 * time.Hour, -2 * time.Hour} {
		runSigned(t, nil, func(t *testing.T, f signed) {
			f.API.SetSkew(skew)
			testenv.Pass(time.Second)
			f.API.Put(asking())
			testenv.Pass(time.Second)
			if skew > 0 {
				f.API.SetSkew(0)
			}
			for range 12 {
				f.annotate("note", time.Now().String())
				testenv.Pass(10 * time.Minute)
				expect.Equal(t, "the token is valid", jwt.Expiry(f.token()).After(time.Now()), true)
			}
		})
	}
}
