package deploy

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/clusterapi"
	"github.com/credkeeper/credkeeper/test/harness"
)

func TestChartLetsTemplatesWorkOnlyWhereItSays(t *testing.T) {
	t.Parallel()
	home := newSite(t)
	for _, namespace := range []string{"clusters", "argocd", "gitops"} {
		home.createNamespace(t, namespace)
	}
	// With this plugin, as on OpenShift, an owner takes permissions of its own.
	home.RestartAPIServer(t, "--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
	management := clusterapi.Install(t, home.Cluster)
	home.install(t, "--set=serving.securePort=0,serving.plainPort=8080",
		"--set=controllers={kubeconfig-issuer,kubeconfig-template},fleet.namespaces={clusters},fleet.source={secrets,cluster-api}",
		"--set=kubeconfigIssuer.namespaces={clusters,argocd},kubeconfigIssuer.accountNamespaces={gitops}",
		"--set=kubeconfigTemplate.namespaces={argocd}")
	home.expectAccess(t, home.user(), true, action{Verb: "create", Resource: "secrets", Namespace: "argocd"})
	home.expectAccess(t, home.user(), false,
		action{Verb: "create", Resource: "secrets", Namespace: "clusters"},
		action{Verb: "delete", Resource: "secrets", Namespace: "clusters"},
		action{Verb: "update", Group: "cluster.x-k8s.io", Resource: "clusters", Namespace: "clusters"})
	home.startReplicaOf(t, name+"-shard-0").WaitUntilReady(t)

	home.ServiceAccount(t, "gitops", "deployer")
	home.Consent(t, "gitops", "deployer", "argocd/*")
	template := home.PutSecret(t, harness.KubeconfigTemplate("argocd", "cluster", "gitops/deployer", "stage=prod"))
	cluster := management.Create(t, metav1.ObjectMeta{Namespace: "clusters", Name: "prod", Labels: map[string]string{"stage": "prod"}}, home.Admin(t))
	request := home.WaitForRequestOf(t, template, cluster.Kubeconfig)
	home.WaitForKubeconfig(t, request, home.CA.PEM)
	cluster.PatchMetadata(t, `{"labels": null}`)
	home.WaitForDeletion(t, request)
	assert.Empty(t, home.Requests(t, harness.Query{User: home.user(), Code: http.StatusForbidden}))
}
