package main

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/clusterapi"
	"github.com/credkeeper/credkeeper/test/harness"
)

const argoNamespace = "argocd"

// followClusterAPI has the second cluster appear once more, now as Cluster API's.
func (s *stage) followClusterAPI(management *clusterapi.Management, edge *harness.Cluster) {
	heading("One template for Argo CD")
	t, home := s.t, s.cluster
	template := harness.KubeconfigTemplate(argoNamespace, "cluster", appsNamespace+"/argocd", "stage")
	template.Annotations["credkeeper.dev/format"] = "argocd"
	template.Annotations["credkeeper.dev/copy-labels"] = "stage"
	template = home.PutSecret(t, template)
	say("Created the template %s/%s, for every cluster that has the label stage.", template.Namespace, template.Name)

	meta := metav1.ObjectMeta{Namespace: fleetNamespace, Name: "prod-1", Labels: map[string]string{"stage": "prod"}}
	cluster := management.Create(t, meta, edge.Admin(t))
	say("The Cluster %s appears, with stage=prod and an administrator's kubeconfig, as Cluster API makes them.", meta.Name)
	request := home.WaitForRequestOf(t, template, cluster.Kubeconfig)
	say("-> %s: %s", request.Name, home.WaitForEvent(t, request, "WaitingForConsent").Message)

	user, _ := edge.ServiceAccount(t, appsNamespace, "argocd")
	edge.Grant(t, user, appsNamespace, harness.Rule("configmaps", "list"))
	started := time.Now()
	edge.Consent(t, appsNamespace, "argocd", argoNamespace+"/*")
	say("The account, its binding and its consent arrive, as from a ClusterResourceSet.")
	config := home.WaitForKubeconfig(t, request, edge.CA.PEM)
	request = home.CurrentSecret(t, request)
	say("-> after %v Argo CD has the cluster %q with stage=%s, as %s",
		time.Since(started).Round(time.Millisecond), request.Data["name"], request.Labels["stage"], edge.WhoIs(t, config.BearerToken))
	harness.Check(t, harness.CallAnew(t.Context(), config, "/api/v1/namespaces/"+appsNamespace+"/configmaps"))
	refusal := harness.CallAnew(t.Context(), config, "/api/v1/namespaces/"+system+"/secrets")
	harness.Check(t, harness.Equal(apierrors.IsForbidden(refusal), true))
	say("-> it may list the ConfigMaps in %s, and not the Secrets in %s", appsNamespace, system)

	started = time.Now()
	cluster.Delete(t)
	say("The Cluster is deleted.")
	home.WaitForDeletion(t, request)
	say("-> Argo CD's Secret is gone after %v", time.Since(started).Round(time.Second))
	say("-> %s", home.WaitForEvent(t, template, "KubeconfigNotRevoked").Message)
}
