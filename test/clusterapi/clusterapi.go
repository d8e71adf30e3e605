// Package clusterapi plays Cluster API on a test's control plane, with Cluster API's own CRDs, types and Secret helpers.
package clusterapi

import (
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/kubeconfig"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/credkeeper/credkeeper/test/harness"
)

// Management is a control plane that has Cluster API's CRDs, and none of its controllers.
type Management struct {
	home   *harness.Cluster
	client client.Client
}

// Install adds the CRDs of Clusters and ClusterResourceSets to a control plane.
func Install(t harness.T, home *harness.Cluster) *Management {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-m", "-f={{.Dir}}", "sigs.k8s.io/cluster-api")
	list.Dir = filepath.Join(harness.Root(t), "test")
	module, err := list.Output()
	harness.Check(t, err)
	crds := filepath.Join(strings.TrimSpace(string(module)), "config", "crd", "bases")
	_, err = envtest.InstallCRDs(home.Admin(t), envtest.CRDInstallOptions{ErrorIfPathMissing: true, MaxTime: time.Minute, Paths: []string{
		filepath.Join(crds, "cluster.x-k8s.io_clusters.yaml"),
		filepath.Join(crds, "addons.cluster.x-k8s.io_clusterresourcesets.yaml"),
	}})
	harness.Check(t, err)

	scheme := runtime.NewScheme()
	harness.Check(t, clusterv1.AddToScheme(scheme))
	m := &Management{home: home}
	m.client, err = client.New(home.Admin(t), client.Options{Scheme: scheme})
	harness.Check(t, err)
	return m
}

// Cluster is a Cluster object and the Secrets that Cluster API keeps for it.
type Cluster struct {
	// Kubeconfig is the Secret that makes the cluster a target.
	Kubeconfig *corev1.Secret

	management *Management
	object     *clusterv1.Cluster
	ca         *corev1.Secret
}

// Create makes a Cluster, the Secret of its CA, and the Secret of a kubeconfig with admin's credentials.
func (m *Management) Create(t harness.T, meta metav1.ObjectMeta, admin *rest.Config) *Cluster {
	t.Helper()
	c := &Cluster{management: m, object: &clusterv1.Cluster{ObjectMeta: meta}}
	c.object.Spec.ControlPlaneEndpoint = clusterv1.APIEndpoint{Host: "127.0.0.1", Port: 6443}
	harness.Check(t, m.client.Create(t.Context(), c.object))

	ca := &secret.Certificate{Purpose: secret.ClusterCA}
	harness.Check(t, ca.Generate())
	owner := metav1.NewControllerRef(c.object, clusterv1.GroupVersion.WithKind("Cluster"))
	c.ca = m.home.PutSecret(t, ca.AsSecret(client.ObjectKeyFromObject(c.object), *owner))
	c.Kubeconfig = m.home.PutSecret(t, kubeconfig.GenerateSecret(c.object, harness.KubeconfigData(t, admin)))
	return c
}

// PatchMetadata applies a merge patch to the Cluster's metadata, such as {"labels": {"stage": null}}.
func (c *Cluster) PatchMetadata(t harness.T, patch string) {
	t.Helper()
	whole := client.RawPatch(types.MergePatchType, []byte(`{"metadata": `+patch+`}`))
	harness.Check(t, c.management.client.Patch(t.Context(), c.object, whole))
}

// Delete removes the Cluster, and its Secrets as the garbage collector would.
func (c *Cluster) Delete(t harness.T) {
	t.Helper()
	harness.Check(t, c.management.client.Delete(t.Context(), c.object))
	c.management.home.DeleteSecret(t, c.Kubeconfig)
	c.management.home.DeleteSecret(t, c.ca)
}
