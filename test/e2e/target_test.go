package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/test/harness"
)

// useServiceAccount has the site's daemons run with the rules that they need
// in namespace, or in all if that is empty, and with nothing else.
func (s *site) useServiceAccount(t *testing.T, namespace string, extra ...rbacv1.PolicyRule) {
	t.Helper()
	user, token := s.ServiceAccount(t, s.namespace, "credkeeper")
	s.user, s.config = user, s.WithToken(token)
	s.Grant(t, user, namespace, append(extra,
		harness.Rule("leases.coordination.k8s.io", "get", "list", "watch", "create", "update"),
		harness.Rule("secrets", "get", "list", "watch", "delete"),
		harness.Rule("configmaps", "get", "list", "watch", "create", "update"),
		harness.Rule("events", "create"),
	)...)
}

// Depends on the version: a streamed list and a paged list need different permissions.
func TestTargetNamespaceNeedsOnlyRoles(t *testing.T) {
	t.Parallel()
	for _, cache := range []string{"--target-disable-cache=false", "--target-disable-cache=true"} {
		t.Run(cache, func(t *testing.T) {
			t.Parallel()
			s := inNamespace(t)
			s.useServiceAccount(t, s.namespace)
			d := s.start(t, controllers("*"), cache)

			s.WaitForEvent(t, s.expectCleaning(t), "ExpiredAtCreation")
			s.WaitForRootCA(t, s.namespace, s.CA.PEM)
			d.WaitUntilReady(t)
			assert.NotEmpty(t, s.leaseHolder(t))
			for _, request := range s.requests(t, harness.Query{}) {
				assert.NotEqual(t, http.StatusForbidden, request.Response.Code, request.URI)
				if request.Object.Resource != "" {
					assert.Equal(t, s.namespace, request.Object.Namespace, request.URI)
				}
			}
		})
	}
}

// Depends on the version: lists of metadata are streamed on some servers, and paged on others.
func TestDisabledCacheWatchesMetadataAndReadsLive(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		isCollection := strings.HasSuffix(r.URL.Path, "/secrets") || strings.HasSuffix(r.URL.Path, "/configmaps")
		if r.Method == http.MethodGet && isCollection {
			assert.Contains(t, r.Header.Get("Accept"), "as=PartialObjectMetadata", r.URL.String())
		}
		next.ServeHTTP(w, r)
	})
	bundle, flag := s.newBundle(t)
	s.start(t, controllers("*"), flag, "--target-disable-cache")

	s.WaitForRootCA(t, s.namespace, bundle)
	s.PutConfigMap(t, rootCA(s.namespace, []byte("edited")))
	s.WaitForRootCA(t, s.namespace, bundle)
	token := s.expectCleaning(t)

	s.waitForRequest(t, harness.Query{Verb: "get", Name: token.Name})
	s.waitForRequest(t, harness.Query{Verb: "get", Name: harness.RootCAConfigMap})
	s.waitForRequest(t, harness.Query{Verb: "create", Resource: "events"})
	watched := sets.New[string]()
	for _, request := range s.requests(t, harness.Query{Verb: "watch"}) {
		watched.Insert(request.Object.Resource)
	}
	assert.Equal(t, []string{"configmaps", "leases", "secrets"}, sets.List(watched), "Events are written, and never watched")
}

func TestHomeAndTargetAreTwoClusters(t *testing.T) {
	t.Parallel()
	home, target := inNamespace(t), inOwnCluster(t)
	target.useServiceAccount(t, "", harness.Rule("namespaces", "get", "list", "watch"))
	target.DeleteConfigMap(t, kubeSystem, harness.TrackingConfigMap)
	p := home.StartPrometheus(t, harness.PrometheusOptions{})
	reader, token := home.ServiceAccount(t, home.namespace, "reader")
	d := harness.StartDaemon(t, append(p.Flags(), controllers("*"), home.putPrometheusToken(t, token),
		"--kubeconfig="+harness.Kubeconfig(t, home.config),
		"--target-kubeconfig="+harness.Kubeconfig(t, target.config),
	)...)

	p.WaitForCaller(t, reader)
	target.WaitForEvent(t, target.expectCleaning(t), "ExpiredAtCreation")
	target.waitForRootCAEverywhere(t, target.CA.PEM)
	target.waitForTrackingFromToday(t)
	assert.NotEmpty(t, target.leaseHolder(t))
	require.Zero(t, d.Stop(t))
	assert.Empty(t, home.requests(t, harness.Query{WritesOnly: true}))
	assert.Empty(t, target.requests(t, harness.Query{Code: http.StatusForbidden}))

	t.Run("each part has its user agent", func(t *testing.T) {
		for part, query := range map[string]harness.Query{
			tokenCleaner:       {Verb: "delete", Resource: "secrets"},
			rootCAPublisher:    {Verb: "create", Name: harness.RootCAConfigMap},
			legacyTracking:     {Verb: "create", Name: harness.TrackingConfigMap},
			"leader-election":  {Verb: "create", Resource: "leases"},
			"shared-informers": {Verb: "watch", Resource: "namespaces"},
		} {
			assert.Regexp(t, `^credkeeper/\S+ \(\w+/\w+\) `+part+`$`, target.waitForRequest(t, query).UserAgent)
		}
	})
	t.Run("nothing asks for discovery", func(t *testing.T) {
		assert.False(t, slices.ContainsFunc(target.requests(t, harness.Query{}), isDiscovery))
	})
}
