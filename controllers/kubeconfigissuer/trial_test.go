package kubeconfigissuer

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

func (f *fixture) count(state string) float64 {
	return f.home.Metric(`credkeeper_kubeconfig_issuer_secrets{state="` + state + `"}`)
}

func TestATokenThatDoesNotWorkReplacesNothing(t *testing.T) {
	answering := func(resource string, reply runtime.Object, err error) func(*fixture) fakeapi.Interceptor {
		return func(f *fixture) fakeapi.Interceptor {
			return func(r fakeapi.Request) (runtime.Object, error) {
				if r.Resource == resource {
					return reply, err
				}
				return f.grant(r)
			}
		}
	}
	anonymous := &authenticationv1.SelfSubjectReview{}
	anonymous.Status.UserInfo.Username = "system:anonymous"
	for cause, front := range map[string]func(*fixture) fakeapi.Interceptor{
		"holds no token":     answering("serviceaccounts/token", &authenticationv1.TokenRequest{}, nil),
		"such as Rancher's":  answering("selfsubjectreviews", nil, apierrors.NewUnauthorized("private words")),
		"not take it for":    answering("selfsubjectreviews", anonymous, nil),
		"with the status 50": answering("selfsubjectreviews", nil, apierrors.NewServiceUnavailable("private words")),
	} {
		t.Run(cause, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				working := f.token()
				f.target.API.Intercept(front(f))
				f.annotate(tokenrequest.TTLAnnotation, "1h")
				testenv.Pass(time.Minute)
				expect.Equal(t, "token", f.token(), working)
				expect.Equal(t, "failing", f.count("failing"), 1)
				expect.Error(t, f.message("TokenTrialFailed"), cause)
				expect.Unreachable(t, f.home.API.Events(), "private words")

				f.target.API.Intercept(f.grant)
				testenv.Pass(time.Minute)
				expect.Equal(t, "renewed once the front is mended", f.token() != working && f.count("fresh") == 2, true)
			})
		})
	}
}

func TestARequestIsNotFreshByItsAnnotationsAlone(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.stop()
		f.target.API.Remove(f.edge) // As leave does.
		testenv.Pass(time.Minute)
		expect.Equal(t, "fresh while no issuer serves the target", f.count("fresh"), 0)
		expect.Equal(t, "unknown", f.count("unknown"), 2)
		f.start()
		expect.Equal(t, "fresh once it is served", f.count("fresh"), 2)

		f.stop()
		testenv.Pass(21 * time.Hour)
		expect.Equal(t, "failing once a renewal is due", f.count("failing"), 2)
	})
}

func TestAReissueDeletesTheOldAnchorOnlyOnceTheNewTokenIsStored(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.home.API.Fail("update", "secrets", apierrors.NewServiceUnavailable("away"))
		f.annotate(issued.ReissueAnnotation, "leak")
		testenv.Pass(time.Minute)
		expect.Equal(t, "old anchor while the write fails", f.exists(f.edge), true)
		f.home.API.Intercept(nil)
		testenv.Pass(time.Minute)
		second := f.anchorOf("edge")
		expect.Equal(t, "old anchor", f.exists(f.edge), false)
		expect.Equal(t, "bound to the new anchor", strings.HasSuffix(f.token(), string(second.UID)), true)

		tokens := f.tokens.Load()
		f.edit(func(s *corev1.Secret) { delete(s.Annotations, issued.ReissueAnnotation) })
		f.stop()
		f.start()
		expect.Equal(t, "tokens after the annotation's removal and a new term", f.tokens.Load(), tokens)

		// A value that is used again must not name the anchor that a restore of etcd could bring back.
		f.annotate(issued.ReissueAnnotation, "another leak")
		f.annotate(issued.ReissueAnnotation, "leak")
		f.target.API.Put(f.edge, second)
		testenv.Pass(time.Minute)
		expect.Equal(t, "anchors after a restore", len(f.anchorsIn("apps")), 2)
		expect.Equal(t, "the second anchor", fakeapi.Get(f.target.API, second), nil)
	})
}

// runJoined has the request "edge" be the target's own Secret.
func runJoined(t *testing.T, test func(*testing.T, *fixture)) {
	testenv.Run(t, func(t *testing.T, target *testenv.Env) {
		f := newFixture(t, target)
		f.targetName = "gitops/edge"
		f.annotate(issued.TargetAnnotation, f.targetName)
		f.build()
		f.edge = f.anchorOf("edge")
		test(t, f)
	})
}

func TestATargetsOwnCredentialIsRenewedAfterAThirdOfItsLife(t *testing.T) {
	runJoined(t, func(t *testing.T, f *fixture) {
		testenv.Pass(7 * time.Hour)
		expect.Equal(t, "tokens after 7 of 24 hours", f.tokens.Load(), 1)
		testenv.Pass(time.Hour)
		expect.Equal(t, "tokens after 8", f.tokens.Load(), 2)
	})
}

func TestATargetsOwnAnchorStaysUntilItsSecretNamesAnother(t *testing.T) {
	for name, change := range map[string]func(*fixture, *corev1.Secret){
		"deleted": func(f *fixture, s *corev1.Secret) { f.home.API.Remove(s) },
		"as join has it before its first token": func(f *fixture, s *corev1.Secret) {
			s.Labels = nil
			delete(s.Annotations, issued.AnchorAnnotation)
			f.home.API.Put(s)
		},
		"restored without its record, while no token can be had": func(f *fixture, s *corev1.Secret) {
			f.target.API.Fail("create", "serviceaccounts/token", apierrors.NewServiceUnavailable("away"))
			delete(s.Annotations, issued.AnchorAnnotation)
			f.home.API.Remove(s)
			f.home.API.Put(s)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runJoined(t, func(t *testing.T, f *fixture) {
				change(f, f.secret())
				testenv.Pass(time.Minute)
				expect.Equal(t, "anchor", f.exists(f.edge), true)
			})
		})
	}
}

func TestAJoinedTargetsSecretIsNotWrittenFromItsFormerAddress(t *testing.T) {
	runJoined(t, func(t *testing.T, f *fixture) {
		working := f.token()
		f.edit(func(s *corev1.Secret) {
			s.Labels[targets.JoinedLabel] = "by join"
			s.Annotations[issued.ServerAnnotation] = "https://moved.invalid"
		})
		testenv.Pass(time.Minute)
		expect.Equal(t, "token", f.token(), working)
		expect.Equal(t, "anchor", f.exists(f.edge), true)
	})
}

func TestATargetHasMovedIfItsKubeconfigOrItsAnnotationSaysSo(t *testing.T) {
	c, err := cluster.New(&rest.Config{Host: "https://edge.invalid/path"}, cluster.Options{})
	expect.NoError(t, err)
	defer c.Close()
	for _, tc := range []struct {
		inKubeconfig, inAnnotation string
		moved                      bool
	}{
		{inKubeconfig: "https://edge.invalid/path/"},
		{inKubeconfig: "https://admin.invalid/path", inAnnotation: "https://edge.invalid"},
		{inKubeconfig: "http://a-broken-kubeconfig-is-mended.invalid"},
		{inKubeconfig: "https://moved.invalid/path", moved: true},
		{inKubeconfig: "https://edge.invalid/other", moved: true},
		{inKubeconfig: "https://edge.invalid/path", inAnnotation: "https://moved.invalid", moved: true},
	} {
		own := asking("edge")
		own.UID = "uid"
		own.Labels[targets.JoinedLabel] = "by join"
		own.Annotations[issued.TargetAnnotation] = "gitops/edge"
		own.Annotations[issued.ServerAnnotation] = tc.inAnnotation
		credential := issued.Credential{Name: "edge", Server: tc.inKubeconfig, Token: "token"}
		expect.NoError(t, issued.LayoutOf(own).Put(own, credential))
		inFleet := RequestsConfig{MaxTTL: time.Hour, Owns: func(cache.ObjectName) bool { return true }}
		moved := (&issuer{cluster: c}).targetHasMoved(inFleet.summarize(own))
		expect.Equal(t, tc.inKubeconfig+" "+tc.inAnnotation, moved, tc.moved)
	}
}

func TestAfterARestoreTheFormerOwnAnchorStaysUntilANewTokenWorks(t *testing.T) {
	runJoined(t, func(t *testing.T, f *fixture) {
		leaked := f.token()
		f.annotate(issued.ReissueAnnotation, "leak")
		expect.Equal(t, "first anchor after the reissue", f.exists(f.edge), false)
		expect.Equal(t, "former token", string(f.secret().Data[issued.FormerTokenKey]), leaked)

		f.home.API.Fail("update", "secrets", apierrors.NewServiceUnavailable("away"))
		f.target.API.Void(f.token())
		f.target.API.Remove(f.anchorOf("edge"))
		f.target.API.Put(f.edge)
		testenv.Pass(time.Minute)
		expect.Equal(t, "revived anchor is kept while it is the only way in", fakeapi.Get(f.target.API, f.edge) != nil, true)
		f.home.API.Intercept(nil)
		testenv.Pass(time.Minute)
		expect.Equal(t, "revived anchor afterwards", fakeapi.Get(f.target.API, f.edge), nil)
	})
}

func TestTheTokensOfTheLastFiveReissuesAreKept(t *testing.T) {
	runJoined(t, func(t *testing.T, f *fixture) {
		var revoked []string
		for _, value := range strings.Fields("a b c d e f") {
			revoked = append([]string{f.token()}, revoked...)
			f.annotate(issued.ReissueAnnotation, value)
		}
		expect.Equal(t, "former tokens", issued.FormerTokens(f.secret()), revoked[:5])
	})
}

func TestALabelThatIsRemovedRevokesWithAnEventOrIsPutBack(t *testing.T) {
	for _, tc := range []struct {
		restore string
		labels  map[string]string
		revoked bool
	}{
		{restore: "", revoked: true},
		{restore: "false", revoked: true},
		{restore: "True", labels: map[string]string{"stage": "test"}},
		{restore: "true", labels: map[string]string{issued.RequestLabel: "false"}, revoked: true},
	} {
		run(t, func(t *testing.T, f *fixture) {
			f.annotate(issued.RestoreLabelAnnotation, tc.restore)
			f.edit(func(s *corev1.Secret) { s.Labels = tc.labels })
			testenv.Pass(time.Minute)
			expect.Equal(t, "anchor is gone", !f.exists(f.edge), tc.revoked)
			expect.Equal(t, "has an Event", f.message("KubeconfigRevoked") != nil, tc.revoked)
			expect.Equal(t, "tokens", f.tokens.Load(), 2)
			if !tc.revoked {
				expect.Equal(t, "labels", f.secret().Labels, map[string]string{"stage": "test", issued.RequestLabel: "true"})
				f.home.API.Remove(f.secret())
				testenv.Pass(time.Second)
				expect.Equal(t, "anchor after a deletion", f.exists(f.edge), false)
			}
		})
	}
}

func TestAToolThatKeepsRemovingTheLabelIsReportedAndRevokesNothing(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.annotate(issued.RestoreLabelAnnotation, "true")
		for range 120 {
			f.edit(func(s *corev1.Secret) { s.Labels = nil })
		}
		expect.Equal(t, "few writes", len(f.home.API.Requests("secrets", "update")) < 10, true)
		expect.Error(t, f.message("TokenRequestContested"), "keeps removing the label")
		expect.Equal(t, "anchor", f.exists(f.edge), true)
	})
}

func TestTheTargetsProxyIsIssuedWithItsPasswordOnlyToTheTargetsOwnSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proxy := &url.URL{Scheme: "http", User: url.UserPassword("me", "hunter2"), Host: "proxy.invalid"}
		c, err := cluster.New(&rest.Config{Host: "https://edge.invalid", Proxy: http.ProxyURL(proxy)}, cluster.Options{})
		expect.NoError(t, err)
		proxyFor := func(name, server string) string {
			r := request{target: "fleet/edge", server: server}
			credential, err := (&issuer{cluster: c}).credentialFor(cache.NewObjectName("fleet", name), r, "")
			expect.NoError(t, err)
			return credential.ProxyURL
		}
		expect.Equal(t, "the target's own", proxyFor("edge", ""), "http://me:hunter2@proxy.invalid")
		expect.Equal(t, "another request", proxyFor("flux", ""), "http://proxy.invalid")
		expect.Equal(t, "another address", proxyFor("flux", "https://ingress.invalid"), "")
	})
}
