package check

import (
	"cmp"
	"context"
	"crypto/x509"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// This file checks the copies of the CA that the control plane publishes: in cluster-info, in ClusterTrustBundles
// and in extension-apiserver-authentication.

// readClusterInfo returns the ConfigMap cluster-info, or nil if there is none, and what is wrong with its CAs.
func (i *inspection) readClusterInfo(ctx context.Context) (info *corev1.ConfigMap, problem string, err error) {
	info, err = i.clients.Core.ConfigMaps(clusterinfo.Namespace).Get(ctx, clusterinfo.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	cas, err := clusterinfo.CAs(info.Data[clusterinfo.Key])
	for _, ca := range cas {
		// With no CA, a node that joins trusts the system's roots, which a rotation does not touch.
		if ca != "" {
			problem = cmp.Or(problem, i.problemWith(ca))
		}
	}
	return info, problem, err
}

func (i *inspection) checkClusterInfo(ctx context.Context) ([]Item, error) {
	_, problem, err := i.readClusterInfo(ctx)
	if problem == "" {
		return nil, err
	}
	return []Item{{
		Name:    clusterinfo.ObjectName().String(),
		Problem: problem,
		Fix: "put " + i.wantedCAs() + " in its kubeconfig, " +
			"as credkeeper does with --root-ca-cluster-info (rootCA.clusterInfo)",
	}}, err
}

func (i *inspection) controllerManagerFix() string {
	return "put " + i.wantedCAs() + " in kube-controller-manager's --root-ca-file, and restart it"
}

func (i *inspection) checkTrustBundles(ctx context.Context) (items []Item, err error) {
	kind := schema.GroupKind{Group: "certificates.k8s.io", Kind: "ClusterTrustBundle"}
	client, _, err := i.clients.Cluster.Resource(ctx, kind)
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	serving := metav1.ListOptions{FieldSelector: "spec.signerName=kubernetes.io/kube-apiserver-serving"}
	_, err = paging.Each(ctx, client.List, serving, func(object *unstructured.Unstructured) {
		content, _, _ := unstructured.NestedString(object.Object, "spec", "trustBundle")
		if problem := i.problemWith(content); problem != "" {
			items = append(items, Item{Name: object.GetName(), Problem: problem, Fix: i.controllerManagerFix()})
		}
	})
	return items, err
}

// checkClientCAs looks for an old CA among those by which aggregated API servers verify their clients.
func (i *inspection) checkClientCAs(ctx context.Context) (items []Item, err error) {
	const name = inventory.AuthenticationConfigMap
	err = i.inventory.Read(ctx, inventory.CAs)
	byKey := map[string][]*x509.Certificate{inventory.ClientCAKey: i.inventory.CAs.Client}
	// The front proxy has a CA of its own, which would count as old unless the question names the old CA.
	if i.OldCA != nil {
		byKey[inventory.FrontProxyCAKey] = i.inventory.CAs.FrontProxy
	} else if i.cas.hasSeparateClientCA {
		return nil, err
	}
	for key, trusted := range byKey {
		if problem := i.leftoverCA(factsOf(trusted)); problem != "" {
			items = append(items, Item{
				Name:    metav1.NamespaceSystem + "/" + name + ", " + key,
				Problem: problem,
				Fix: "remove that CA from every API server's --" + key +
					", and run: kubectl --namespace kube-system delete configmap " + name,
			})
		}
	}
	return items, err
}
