package deploy

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func render(t *testing.T, values string, args ...string) (string, error) {
	t.Helper()
	return execute(t, "helm", append([]string{"template", name, deployFile(t, "chart"), "--kube-version=1.30.0", "--set=" + values}, args...)...)
}

func TestBadValuesAreRefusedWithTheMend(t *testing.T) {
	t.Parallel()
	const url = "prometheus.url=https://prometheus.invalid"
	for _, c := range []struct{ values, want string }{
		{"replica=3", "'replica' not allowed"},
		{"controllers={tokenclener}", "/controllers/0"},
		{"controllers={-tokencleaner}", "no controller to run"},
		{"controllers={tokencleaner,-token-cleaner-controller}", "both on and off"},
		{"controllers={legacy-token-tracking},target.namespace=a", "outside target.namespace"},
		{"controllers={prometheus-token}", "prometheus.url is not set"},
		{url, "exactly one of secret, audience and podToken"},
		{url + ",prometheus.token.secret=a,prometheus.token.podToken=true", "exactly one"},
		{"prometheus.token.secret=a", "prometheus.url: it is missing"},
		{"prometheus.url=http://prometheus.invalid,prometheus.token.podToken=true", "prometheus.allowHTTP"},
		{"rootCA.configMap=a,rootCA.secret=b", "choose one"},
		{"rootCA.configMap=kube-root-ca.crt", "cannot be the source"},
		{"rootCA.onlyPublisher=true", "set rootCA.configMap or rootCA.secret"},
		{"rootCA.onlyPublisher=true,rootCA.secret=a,target.kubeconfig.secret=b", "another cluster"},
		{"rootCA.clusterInfo=true", "no bundle to put there"},
		{"rootCA.clusterInfo=true,rootCA.secret=a,target.namespace=b", "concerns the whole cluster"},
		{"rootCA.apiServerAddresses={https://a:1}", "/rootCA/apiServerAddresses"},
		{"fleet.shards=2", "fleet.namespaces: it is empty"},
		{"fleet.namespaces={a,*}", "give it alone"},
		{"fleet.namespaces={a},target.kubeconfig.secret=b", "cannot go with fleet.namespaces"},
		{"fleet.namespaces={a},rootCA.configMap=b", "under root-ca.crt"},
		{"rootCA.skipVerify=true", "no bundle to verify"},
		{"rootCA.clusterTrustBundle=a:b", "/rootCA/clusterTrustBundle"},
		{"rootCA.clusterTrustBundle=a,target.namespace=b", "belongs to the whole cluster"},
		{"controllers={token-requestor}", "tokenRequestor.namespaces is empty"},
		{"tokenRequestor.namespaces={a}", "add token-requestor to controllers"},
		{"controllers={token-requestor},tokenRequestor.namespaces={a,b},target.namespace=a", "outside target.namespace"},
		{"controllers={token-requestor},tokenRequestor.namespaces={*,a}", "give it alone"},
		{"controllers={kubeconfig-issuer}", "kubeconfigIssuer.namespaces is empty"},
		{"kubeconfigIssuer.namespaces={a}", "add kubeconfig-issuer to controllers"},
		{"controllers={kubeconfig-issuer},kubeconfigIssuer.namespaces={a}", "kubeconfigIssuer.accountNamespaces: name"},
		{"controllers={kubeconfig-issuer},kubeconfigIssuer.namespaces={a},kubeconfigIssuer.accountNamespaces={*,a}", "give it alone"},
		{"controllers={*,kubeconfig-template}", "fleet.namespaces is empty"},
		{"controllers={*,kubeconfig-template},fleet.namespaces={a}", "needs kubeconfig-issuer"},
		{"kubeconfigTemplate.namespaces={a}", "add kubeconfig-template to controllers"},
		{"controllers={kubeconfig-issuer,kubeconfig-template},fleet.namespaces={a},kubeconfigIssuer.namespaces={a}," +
			"kubeconfigTemplate.namespaces={b}", "add it to kubeconfigIssuer.namespaces"},
		{"fleet.namespaces={a},fleet.source={secrets,capi}", "/fleet/source"},
		{"prometheus.gateway=true", "it needs prometheus.url"},
		{"hostNetwork=true,networkPolicy.enabled=true", "does not apply"},
		{"serviceAccount.create=false", "name the account"},
		{"tokenRequestor.maxTTL=3600", "/tokenRequestor/maxTTL"},
		{"apiServer.host=https://a", "/apiServer/host"},
		{"serving.securePort=0", "the probes need one"},
		{"serving.securePort=0,serving.plainPort=8080,serving.tlsSecret=a", "the secure port is off"},
		{"target.rbacOnlyForUser=a,rbac.create=false", "nothing to install"},
		{"resources.limits.memory=128MB", "like 128Mi"},
	} {
		_, err := render(t, c.values)
		assert.ErrorContains(t, err, c.want, c.values)
	}
}

func TestValuesReachTheManifest(t *testing.T) {
	t.Parallel()
	digest := "sha256:" + strings.Repeat("0", 64)
	for _, c := range []struct{ values, want string }{
		{"resources.limits.memory=1.25Gi", "value: 1024MiB"},
		{"resources.limits.memory=100M", "value: 76MiB"},
		{"resources.limits.memory=104857600", "value: 80MiB"},
		{"image.digest=" + digest, "image: credkeeper@" + digest},
		{"image.tag=5060123", "image: credkeeper:5060123"},
		{"hostNetwork=true,apiServer.host=api.example.com", "dnsPolicy: Default"},
		{"nodeSelector.gpu=true", `gpu: "true"`},
		{"target.namespace=123", `namespace: "123"`},
		{"nameOverride=keeper", "name: credkeeper\n  namespace: \"default\"\n  labels:\n    app.kubernetes.io/name: keeper"},
		{"serviceAccount.create=false,serviceAccount.name=ours", "serviceAccountName: ours"},
		{"hostNetwork=true,apiServer.host=192.0.2.1", "name: KUBERNETES_SERVICE_HOST\n              value: 192.0.2.1"},
		{"prometheus.url=https://p,prometheus.token.podToken=true,prometheus.headers.X-Scope-OrgID=7", "--prometheus-header=X-Scope-OrgID: 7"},
		{"serviceMonitor.enabled=true,serviceMonitor.authorization.credentials.name=a", "scheme: https\n      authorization:\n        credentials:\n          name: a\n      tlsConfig:"},
		{"controllers={token-requestor},tokenRequestor.namespaces={a},tokenRequestor.maxTTL=1d12h", "max-ttl=1d12h"},
		{"controllers={kubeconfig-issuer},kubeconfigIssuer.namespaces={a},fleet.namespaces={a}," +
			"kubeconfigIssuer.maxTTL=30d", "max-ttl=30d"},
		{"rootCA.configMap=ca,rootCA.onlyPublisher=true", "key: node-role.kubernetes.io/control-plane"},
		{"fleet.namespaces={a},fleet.source={secrets,cluster-api}", "--fleet-source=secrets,cluster-api"},
		{"fleet.namespaces={a},fleet.source=cluster-api", "resources: [clusters]"},
		{"fleet.namespaces={a},fleet.expectedTargets=10", "memory: 128Mi"},
		{"fleet.namespaces={a},fleet.expectedTargets=1024", "memory: 964Mi"},
		{"fleet.namespaces={a},fleet.expectedTargets=1024", "value: 771MiB"},
		{"fleet.namespaces={a},fleet.expectedTargets=1024", "memory: 642Mi"},
		{"fleet.namespaces={a},fleet.expectedTargets=1024,resources.limits.memory=2Gi", "memory: 2Gi"},
		{"fleet.namespaces={a},fleet.expectedTargets=2048,fleet.shards=2,fleet.expectedNamespaces=1000," +
			"controllers={kubeconfig-issuer},kubeconfigIssuer.namespaces={a},fleet.expectedRequests=10", "memory: 3624Mi"},
		{"priorityClassName=high", "priorityClassName: high"},
		{"tolerations[0].operator=Exists", "- operator: Exists"},
		{"serviceMonitor.enabled=true,serviceMonitor.labels.release=ours", "release: ours"},
		{"serviceMonitor.enabled=true,serving.tlsSecret=a", "serverName: credkeeper.default.svc"},
		{"serviceMonitor.enabled=true,serving.plainPort=8080", "- port: http\n"},
	} {
		manifest, err := render(t, c.values)
		require.NoError(t, err)
		assert.Contains(t, manifest, c.want, c.values)
	}
}

func TestPrometheusRuleHoldsTheRuleFile(t *testing.T) {
	t.Parallel()
	manifest, err := render(t, "prometheusRule.enabled=true", "--show-only=templates/monitoring.yaml")
	require.NoError(t, err)
	var resource struct{ Spec ruleFile }
	require.NoError(t, yaml.Unmarshal([]byte(manifest), &resource))
	assert.Equal(t, decode[ruleFile](t, alertsFile), resource.Spec)
}

// decode reads a YAML or JSON file under deploy/.
func decode[V any](t *testing.T, path string) (value V) {
	t.Helper()
	content, err := os.ReadFile(deployFile(t, path))
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(content, &value))
	return value
}
