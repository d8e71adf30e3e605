package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/clusterapi"
	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	kubeconfigTemplate = "kubeconfig-template-controller"
	templateRequests   = "credkeeper_kubeconfig_template_requests"
)

func TestTheGuidesTemplatesFollowAFleet(t *testing.T) {
	t.Parallel()
	const guide, bothSources = "argo-cd-and-flux.md", "--fleet-source=secrets,cluster-api"
	home, target := newSite(t, harness.StartCluster(t, harness.ClusterOptions{}), "clusters"), inOwnCluster(t)
	home.flags = []string{"--fleet-namespaces=clusters"}
	run := terminal(t, home, target)
	run("kubectl create namespace clusters; kubectl create namespace argocd; kubectl create namespace flux-system")
	flags := []string{
		controllers(kubeconfigIssuer, kubeconfigTemplate), bothSources, "--kubeconfig-issuer-account-namespaces=gitops",
		"--kubeconfig-issuer-namespaces=clusters,argocd,flux-system",
	}
	d := home.start(t, flags...)
	d.WaitUntilReady(t)
	management := clusterapi.Install(t, home.Cluster)
	run(blockWith(t, guide, "kind: ClusterResourceSet"))
	run(blockWith(t, guide, "credkeeper.dev/format: argocd"))
	run(blockWith(t, guide, "credkeeper.dev/token-key: value"))
	argoTemplate := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "argocd", Name: "cluster"}}
	fluxTemplate := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "flux-system", Name: "cluster"}}

	// One cluster has no API server yet, and the other has not consented.
	prod := map[string]string{"stage": "prod", "owner": "someone"}
	nowhere := target.Admin(t)
	nowhere.Host = "https://" + harness.FreeAddress(t)
	unbuilt := management.Create(t, metav1.ObjectMeta{Namespace: "clusters", Name: "prod-2", Labels: prod}, nowhere)
	cluster := management.Create(t, metav1.ObjectMeta{Namespace: "clusters", Name: "prod-1", Labels: prod}, target.config)
	forArgo := home.WaitForRequestOf(t, argoTemplate, cluster.Kubeconfig)
	forFlux := home.WaitForRequestOf(t, fluxTemplate, cluster.Kubeconfig)
	assert.Equal(t, corev1.EventTypeNormal, home.WaitForEvent(t, forArgo, "WaitingForConsent").Type)
	d.WaitForMetric(t, 4, issuerSecrets, "state=waiting")
	d.WaitForMetric(t, 1, "credkeeper_fleet_target_building", harness.TargetLabel(unbuilt.Kubeconfig))
	_, err := d.Metric(t.Context(), "credkeeper_kubeconfig_issuer_unhealthy_secrets")
	require.ErrorContains(t, err, "there is no series")
	status := home.output(t, 1, home.config, "status", "--fleet-namespaces=clusters", bothSources)
	assert.Contains(t, status, "2 waiting")

	// The test applies what the ClusterResourceSet would.
	run(`sed 's|argocd/\*|"argocd/*,flux-system/*"|' gitops.yaml | kubectl --kubeconfig edge.conf apply --filename -`)
	config := home.WaitForKubeconfig(t, forArgo, target.CA.PEM)
	harness.Eventually(t, "the binding", func() error { return harness.CallAnew(t.Context(), config, "/api/v1/namespaces/apps/secrets") })
	assert.True(t, apierrors.IsForbidden(harness.CallAnew(t.Context(), config, "/api/v1/namespaces/gitops/secrets")))
	filled := home.CurrentSecret(t, forArgo)
	assert.Equal(t, "prod-1 apps", string(filled.Data["name"])+" "+string(filled.Data["namespaces"]))
	assert.NotContains(t, filled.Labels, "owner")
	assert.Equal(t, "secret/"+forArgo.Name, strings.TrimSpace(run("kubectl -n argocd get secrets -o name -l argocd.argoproj.io/secret-type")))
	fluxToken := home.WaitForKubeconfig(t, forFlux, target.CA.PEM).BearerToken
	home.callAsFlux(t, forFlux, "apps")

	// A label follows, also after `argocd cluster set --label`, and nothing is reissued.
	cluster.PatchMetadata(t, `{"labels": {"topology.kubernetes.io/region": "eu"}}`)
	waitForRegion := func() {
		harness.Eventually(t, "the label", func() error {
			return harness.Equal(home.CurrentSecret(t, forArgo).Labels["topology.kubernetes.io/region"], "eu")
		})
	}
	waitForRegion()
	run(`kubectl -n argocd patch secret ` + forArgo.Name + ` --type json --patch \
		'[{"op": "replace", "path": "/metadata/labels", "value": {"argocd.argoproj.io/secret-type": "cluster"}}]'`)
	waitForRegion()

	// A joined cluster is served beside Cluster API's.
	home.join(t, 0, target, "--controllers=kubeconfig-issuer", "--issue-from=gitops", "--label=stage=test")
	forJoined := home.WaitForRequestOf(t, argoTemplate, home.joinedSecret())
	joinedToken := home.WaitForKubeconfig(t, forJoined, target.CA.PEM).BearerToken
	assert.Equal(t, "test", forJoined.Labels["stage"])
	d.WaitForMetric(t, 5, issuerSecrets, "state=fresh")

	// The Cluster's pause holds from the first moment of a new leader, which writes nothing.
	cluster.PatchMetadata(t, `{"annotations": {"cluster.x-k8s.io/paused": ""}, "labels": {"stage": null}}`)
	d.WaitForMetric(t, 1, "credkeeper_fleet_target_paused", harness.TargetLabel(cluster.Kubeconfig))
	assert.Regexp(t, `clusters/prod-1-kubeconfig +paused`, home.output(t, 1, home.config, "status", "--fleet-namespaces=clusters", bothSources))
	require.Zero(t, d.Stop(t))
	successor, asked := home.peer(t), len(target.requests(t, harness.Query{UserAgent: "shared-informers"}))
	d = successor.start(t, flags...)
	d.WaitForMetric(t, 4, templateRequests, "state=current")
	d.WaitForMetric(t, 2, templateRequests, "state=held")
	d.WaitForMetric(t, 1, fleetTargets, "state=paused")
	assert.Empty(t, successor.requests(t, harness.Query{Resource: "secrets", WritesOnly: true}))
	assert.Len(t, target.requests(t, harness.Query{UserAgent: "shared-informers"}), asked)
	assert.Equal(t, config.BearerToken, home.WaitForKubeconfig(t, forArgo, target.CA.PEM).BearerToken)

	// One cluster stops matching, one is deleted, and one leaves.
	cluster.PatchMetadata(t, `{"annotations": null}`)
	forUnbuilt := home.WaitForRequestOf(t, argoTemplate, unbuilt.Kubeconfig)
	unbuilt.Delete(t)
	for _, request := range []*corev1.Secret{forArgo, forFlux} {
		home.WaitForDeletion(t, request)
	}
	target.WaitForRevocation(t, config.BearerToken)
	target.WaitForRevocation(t, fluxToken)
	assert.NotEmpty(t, target.WhoIs(t, joinedToken))
	assert.NotContains(t, home.membership(t, 0, "leave", target), "Delete these requests")
	assert.Contains(t, home.WaitForEvent(t, argoTemplate, "KubeconfigNotRevoked").Message, forJoined.Name)
	home.WaitForDeletion(t, forJoined)
	home.WaitForDeletion(t, forUnbuilt)
	target.WaitForRevocation(t, joinedToken)
}

func TestARequestDoesNotWaitForATargetThatIsServedWithoutAnIssuer(t *testing.T) {
	t.Parallel()
	home := asHome(t)
	confined := home.PutSecret(t, home.secretFor(t, "confined", inNamespace(t)))
	home.PutSecret(t, harness.KubeconfigTemplate(home.namespace, "cluster", "gitops/deployer", ""))
	d := home.start(t, controllers(rootCAPublisher, kubeconfigIssuer, kubeconfigTemplate),
		"--kubeconfig-issuer-namespaces="+home.namespace, "--kubeconfig-issuer-account-namespaces=gitops")
	d.WaitForMetric(t, 1, "credkeeper_kubeconfig_issuer_unhealthy_secrets", "state=failing", harness.TargetLabel(confined))
}

// Depends on the version: the garbage collector's order of work decides what the controller sees.
func TestTheGarbageCollectorOrphansOrDeletesATemplatesRequests(t *testing.T) {
	t.Parallel()
	home := newSite(t, harness.StartCluster(t, harness.ClusterOptions{}), metav1.NamespaceDefault)
	home.StartKCM(t, "--controllers=garbagecollector")
	target := home.PutSecret(t, harness.TargetSecret(t, home.namespace, "edge", home.config))
	template := harness.KubeconfigTemplate(home.namespace, "cluster", "gitops/deployer", "")
	home.PutSecret(t, template)
	d := home.start(t, "--fleet-namespaces=default", controllers(kubeconfigIssuer, kubeconfigTemplate), "--kubeconfig-issuer-namespaces=default")
	request := home.WaitForRequestOf(t, template, target)
	deleteTemplate := func(policy metav1.DeletionPropagation) {
		require.NoError(t, home.Client.CoreV1().Secrets(home.namespace).Delete(t.Context(), template.Name, metav1.DeleteOptions{PropagationPolicy: &policy}))
		home.WaitForDeletion(t, template)
	}

	deleteTemplate(metav1.DeletePropagationOrphan)
	d.WaitForMetric(t, 0, "credkeeper_kubeconfig_templates")
	assert.Empty(t, home.CurrentSecret(t, request).OwnerReferences)

	home.PutSecret(t, template)
	d.WaitForMetric(t, 1, templateRequests, "state=current")
	assert.Equal(t, request.UID, home.CurrentSecret(t, request).UID)
	deleteTemplate(metav1.DeletePropagationForeground)
	home.WaitForDeletion(t, request)
}
