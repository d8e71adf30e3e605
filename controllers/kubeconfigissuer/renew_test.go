package kubeconfigissuer

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

func TestRenewsOnTimeUnderTheSameAnchorAndNotForANewTerm(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		expiry := time.Unix(int64(f.home.Metric("credkeeper_kubeconfig_issuer_nearest_expiry_timestamp_seconds")), 0)
		expect.Equal(t, "default lifetime", time.Until(expiry).Round(time.Minute), 24*time.Hour)
		f.annotate(tokenrequest.TTLAnnotation, "100m")
		first := f.token()
		f.stop()
		f.start()
		testenv.Pass(75 * time.Minute)
		expect.Equal(t, "tokens at 75%", f.tokens.Load(), 3)
		testenv.Pass(10 * time.Minute)
		expect.Equal(t, "tokens at 85%", f.tokens.Load(), 4)
		expect.Equal(t, "renewed, and bound as before", f.token() != first && strings.HasSuffix(f.token(), "-"+string(f.edge.UID)), true)
		expect.Equal(t, "the other key", string(f.secret().Data["other"]), "kept")
		expect.Equal(t, "fresh", f.home.Metric(`credkeeper_kubeconfig_issuer_secrets{state="fresh"}`), 2)
		expect.Equal(t, "problems", f.home.API.Warnings(), nil)
	})
}

func TestReissuesAtOnce(t *testing.T) {
	for name, change := range map[string]func(*fixture){
		"key removed":    func(f *fixture) { f.edit(func(s *corev1.Secret) { delete(s.Data, "kubeconfig") }) },
		"server changed": func(f *fixture) { f.annotate(issued.ServerAnnotation, "https://other.invalid") },
		"TTL changed":    func(f *fixture) { f.annotate(tokenrequest.TTLAnnotation, "1h") },
		"anchor deleted": func(f *fixture) { f.target.API.Remove(f.edge) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				f.annotate("note", "no reason to")
				expect.Equal(t, "tokens before", f.tokens.Load(), 2)
				change(f)
				testenv.Pass(time.Second)
				expect.Equal(t, "token after", f.token(), fmt.Sprint("token-3-", f.anchorOf("edge").UID))
			})
		})
	}
}

func TestIssuesNothingWithoutConsent(t *testing.T) {
	for _, issueTo := range []string{"", "*", "*/*", "*/late", "gitops", "gitops/", "gitops/lat", "gitops/later", "gitops/l*", "other/*", "other/late"} {
		run(t, func(t *testing.T, f *fixture) {
			f.target.API.Put(deployer(issueTo))
			testenv.Pass(time.Second)
			f.home.API.Put(asking("late"))
			testenv.Pass(time.Minute)
			expect.Equal(t, "tokens with "+issueTo, f.tokens.Load(), 2)
			expect.Equal(t, "anchors made", len(f.target.API.Requests("secrets", "create")), 2)
			expect.Error(t, f.message("ConsentMissing"), issued.ConsentAnnotation, "gitops/edge")

			f.target.API.Put(deployer("other/a,gitops/*"))
			testenv.Pass(time.Second)
			f.anchorOf("late")
		})
	}
}

func TestServesOnlyItsNamespacesAndLabelsForArgoCDOnlyWithAToken(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		unlisted, argo := asking("edge"), asking("argo")
		unlisted.Namespace, argo.Annotations[issued.FormatAnnotation] = "unlisted", issued.FormatArgoCD
		f.home.API.Put(unlisted, argo)
		label := func() string { return fakeapi.Get(f.home.API, argo).Labels["argocd.argoproj.io/secret-type"] }
		testenv.Pass(time.Minute)
		expect.Equal(t, "label without consent", label(), "")
		f.target.API.Put(deployer("gitops/*,unlisted/*"))
		testenv.Pass(time.Minute)
		expect.Equal(t, "label", label(), "cluster")
		expect.Equal(t, "tokens", f.tokens.Load(), 3)
	})
}

func TestNamespaceAtHomeThatHangsDelaysNoOther(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.target.API.Put(deployer("gitops/*,hung/*"))
		f.home.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if r.Verb == "update" && r.Namespace == "hung" {
				select {
				case <-time.After(20 * time.Second):
				case <-t.Context().Done():
				}
			}
			return nil, nil
		})
		for i := range 10 {
			request := asking(fmt.Sprint("request-", i))
			request.Namespace = "hung"
			f.home.API.Put(request)
		}
		testenv.Pass(time.Second)
		before := f.token()
		f.annotate(tokenrequest.TTLAnnotation, "1h")
		expect.Equal(t, "renewed within a second", f.token() != before, true)
	})
}

func TestConsentIsNotTakenFromAStaleCache(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.target.API.SilenceWatches()
		f.target.API.Put(deployer(""))
		f.annotate(tokenrequest.TTLAnnotation, "1h")
		expect.Equal(t, "tokens", f.tokens.Load(), 2)
	})
}

func TestBadRequestIsReportedAndItsCredentialStays(t *testing.T) {
	for _, tc := range []struct{ annotation, value, named string }{
		{annotation: tokenrequest.AccountAnnotation, value: "deployer"}, {annotation: tokenrequest.KeyAnnotation, value: "a/b"},
		{annotation: tokenrequest.TTLAnnotation, value: "49h"}, {annotation: tokenrequest.TTLAnnotation, value: "9m"},
		{annotation: issued.FormatAnnotation, value: "flux"}, {annotation: issued.TargetAnnotation, value: "fleet/edge"},
		{annotation: issued.ServerAnnotation, value: "http://edge.invalid"}, {annotation: issued.ServerAnnotation, value: "https://a\n    proxy-url: b"},
		{annotation: tokenrequest.AccountAnnotation, value: "kube-system/admin", named: issued.IssueFromAnnotation},
	} {
		run(t, func(t *testing.T, f *fixture) {
			f.annotate(tc.annotation, tc.value)
			testenv.Pass(time.Minute)
			if tc.named == "" {
				tc.named = tc.annotation
			}
			expect.Error(t, f.message("TokenRequestInvalid"), tc.named)
			expect.Equal(t, "tokens", f.tokens.Load(), 2)
			expect.Equal(t, "anchor kept", f.exists(f.edge), true)
			expect.Equal(t, "invalid", f.home.Metric(`credkeeper_kubeconfig_issuer_secrets{state="invalid"}`), 1)
		})
	}
}

func TestWarnsBeforeTheShortestCredentialExpiresWhileTheTargetIsAway(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.annotate(tokenrequest.TTLAnnotation, "10m")
		token := f.token()
		f.stop()
		testenv.Pass(7*time.Minute + 30*time.Second)
		expect.NoError(t, f.message("KubeconfigOverdue"))
		testenv.Pass(90 * time.Second)
		expect.Error(t, f.message("KubeconfigOverdue"), "expires at "+f.secret().Annotations[tokenrequest.ExpiresAtAnnotation])
		expect.Equal(t, "failing", f.home.Metric(`credkeeper_kubeconfig_issuer_secrets{state="failing"}`), 1)
		expect.Equal(t, "token", f.token(), token)
	})
}

func TestEventsAtHomeDoNotQuoteTheTarget(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.target.API.Fail("create", "serviceaccounts/token", apierrors.NewForbidden(corev1.Resource("serviceaccounts"), "", errors.New("private words")))
		f.annotate(tokenrequest.TTLAnnotation, "1h")
		testenv.Pass(time.Minute)
		expect.Error(t, f.message("TokenRenewalRefused"), "403")
		expect.Unreachable(t, f.home.API.Events(), "private words")
		expect.Equal(t, "Events in the target", len(f.target.API.Events()), 0)
	})
}

func TestIssuesNothingUnderAnAnchorThatItCouldNotFindAgain(t *testing.T) {
	for _, alter := range []func(*corev1.Secret){
		func(s *corev1.Secret) { s.Labels = nil },
		func(s *corev1.Secret) { s.Annotations = nil },
	} {
		run(t, func(t *testing.T, f *fixture) {
			alter(f.edge)
			f.target.API.Put(f.edge)
			testenv.Pass(time.Second)
			f.annotate(tokenrequest.TTLAnnotation, "1h")
			expect.Error(t, f.message("TokenRenewalRefused"), f.edge.Name, "delete it")

			f.target.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
				if s, ok := r.Object.(*corev1.Secret); ok {
					alter(s)
				}
				return f.grant(r)
			})
			f.target.API.Remove(f.edge)
			testenv.Pass(10 * time.Minute)
			expect.Equal(t, "tokens while admission alters it", f.tokens.Load(), 2)
			if created := len(f.target.API.Requests("secrets", "create")); created > 50 {
				t.Fatalf("it tried %d times in ten minutes, which is not backing off", created)
			}
			f.target.API.Intercept(f.grant)
			testenv.Pass(10 * time.Minute)
			expect.Equal(t, "tokens afterwards", f.tokens.Load(), 3)
		})
	}
}

func TestConsentCountsAtTheEndOfALongList(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		others := strings.Repeat("other/name,", 1000)
		f.target.API.Put(deployer(others + "gitops/*"))
		f.annotate(tokenrequest.TTLAnnotation, "1h")
		expect.Equal(t, "token", f.token(), fmt.Sprint("token-3-", f.edge.UID))
		f.target.API.Put(deployer(others))
		testenv.Pass(recheckStale)
		expect.Equal(t, "anchor", f.exists(f.edge), false)
	})
}

func TestRenewsWithTheConnectionsCAWhileThePublishedOneCannotBeRead(t *testing.T) {
	testenv.Run(t, func(t *testing.T, target *testenv.Env) {
		f := newFixture(t, target)
		target.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if r.Resource == "configmaps" {
				return nil, apierrors.NewForbidden(corev1.Resource(r.Resource), "", errors.New("no"))
			}
			return f.grant(r)
		})
		f.annotate(tokenrequest.TTLAnnotation, "10m")
		f.build()
		testenv.Pass(time.Minute)
		expect.Equal(t, "tokens", f.tokens.Load(), 2)
		expect.Error(t, f.controller.Ready(), "configmaps")
		testenv.Pass(9 * time.Minute)
		expect.Equal(t, "tokens once one is due", f.tokens.Load(), 3)
	})
}

// A change to any of this would reissue, or fail to revoke, what earlier releases have stored.
func TestStoredFormat(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: "gitops", Name: "edge", UID: "request-uid", Labels: map[string]string{"credkeeper.dev/kubeconfig-request": "true"},
		Annotations: map[string]string{
			"credkeeper.dev/service-account": "apps/deployer", "credkeeper.dev/target": "fleet/edge", "credkeeper.dev/format": "argocd",
			"credkeeper.dev/token-key": "value", "credkeeper.dev/token-ttl": "2h", "credkeeper.dev/server": "https://edge.invalid",
		},
	}}
	name, config := cache.MetaObjectToName(secret), RequestsConfig{MaxTTL: 24 * time.Hour, Owns: func(cache.ObjectName) bool { return true }}
	r := config.summarize(secret)
	expect.Equal(t, "flaws", r.hasFlaws(), false)
	g := &grant{
		issuer: &issuer{requests: &Requests{cache: &requestCache{config: config}}}, request: r, anchor: r.wantedAnchor("home-uid", name), accountUID: "account-uid", anchorUID: "anchor-uid",
		credential: issued.Credential{Name: "edge", Server: r.server, ServerName: "inner.invalid", CA: "CA"},
	}
	released := secret.DeepCopy()
	released.Data = map[string][]byte{
		"server": []byte("https://edge.invalid"),
		"config": []byte(`{"bearerToken":"TOKEN","tlsClientConfig":{"insecure":false,"serverName":"inner.invalid","caData":"Q0E="}}`),
	}
	released.Annotations = map[string]string{
		"credkeeper.dev/service-account": "apps/deployer", "credkeeper.dev/target": "fleet/edge", "credkeeper.dev/format": "argocd",
		"credkeeper.dev/token-key": "value", "credkeeper.dev/token-ttl": "2h", "credkeeper.dev/server": "https://edge.invalid",
		"credkeeper.dev/token-renew-at": "2033-05-18T03:33:20Z", "credkeeper.dev/token-expires-at": "2033-05-18T03:34:20Z",
		"credkeeper.dev/token-anchor":   "apps/credkeeper-anchor-6358ee6b7426c7ee18ecc062",
		"credkeeper.dev/token-checksum": "7a64fc11fecd31fc5c059b9e146a591feee8b45a84f9c8f38ec20075cb4c5649",
	}
	expect.Equal(t, "time for which the release's token stays", g.Summarize(released).FreshFor(g.Terms(), time.Unix(2e9-5, 0)), 5*time.Second)

	// The fields of config are now written in another order, which changes the checksum alone.
	expect.NoError(t, renewal.Store(secret, g, "TOKEN", time.Unix(2e9, 0), time.Unix(2e9+60, 0)))
	secret.Annotations[tokenrequest.ChecksumAnnotation] = released.Annotations[tokenrequest.ChecksumAnnotation]
	expect.Equal(t, "annotations", secret.Annotations, released.Annotations)
	expect.Equal(t, "config", string(secret.Data["config"]), `{"bearerToken":"TOKEN","tlsClientConfig":{"caData":"Q0E=","insecure":false,"serverName":"inner.invalid"}}`)
	expect.Equal(t, "anchor", g.anchor.Secret().ObjectMeta, metav1.ObjectMeta{
		Namespace: "apps", Name: "credkeeper-anchor-6358ee6b7426c7ee18ecc062", Labels: map[string]string{"credkeeper.dev/anchor": "true"},
		Annotations: map[string]string{
			"credkeeper.dev/home": "home-uid", "credkeeper.dev/request": "gitops/edge", "credkeeper.dev/request-uid": "request-uid",
			"credkeeper.dev/target": "fleet/edge", "credkeeper.dev/service-account": "deployer",
		},
	})
	consenting := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"credkeeper.dev/issue-to": "a/b,gitops/edge"}}}
	expect.Equal(t, "consent", summarizeAccount(consenting).consents(name), true)
}
