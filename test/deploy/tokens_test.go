package deploy

import (
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestRequestorAndGatewayWorkWithTheChartsPermissions(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.createNamespace(t, "tenant")
	s.ServiceAccount(t, s.namespace, "reader")
	secret := s.PutSecret(t, harness.RequestSecret(s.namespace, "prometheus-token", "reader", harness.PrometheusTokenKey))
	certificate, key := s.CA.Issue(t)
	s.putSecret(t, "serving", map[string][]byte{"tls.crt": certificate, "tls.key": key})
	s.install(t, "--set=controllers={*,token-requestor},tokenRequestor.namespaces={addons},serving.tlsSecret=serving",
		"--set=prometheus.url="+s.startQueriedPrometheus(t).URL,
		"--set=prometheus.ca.configMap=prometheus-ca,prometheus.token.secret="+secret.Name+",prometheus.gateway=true")
	s.expectAccess(t, s.user(), false,
		action{Verb: "create", Resource: "serviceaccounts", Subresource: "token", Namespace: "tenant"},
		action{Verb: "update", Resource: "secrets", Namespace: "tenant"},
		action{Verb: "list", Resource: "secrets", Namespace: "tenant"})
	r := s.startReplica(t)

	_, token := s.ServiceAccount(t, "tenant", "caller")
	s.run(t, "kubectl", "create", "clusterrolebinding", "caller", "--clusterrole=credkeeper:addons:gateway-caller", "--serviceaccount=tenant:caller")
	api := s.GatewayAPI(t, r.secureAddress, token)
	harness.Eventually(t, "a query through the gateway", func() error {
		_, _, err := api.Query(t.Context(), "vector(1)", time.Time{})
		return err
	})
	s.expectNothingForbidden(t, r, s.user())
}
