package rotation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// This file checks, through the API alone, what any rotation needs of a cluster.

// Where kubeadm keeps the configuration from which it writes the control plane's manifests.
const (
	KubeadmConfigMap = "kubeadm-config"
	KubeadmConfigKey = "ClusterConfiguration"
)

// Kubeadm is what the API shows of a kubeadm cluster.
type Kubeadm struct {
	Nodes []*Node
	// Pods are the mirrors of the control plane's static pods.
	Pods []corev1.Pod
	// ExternalEtcd has the endpoints of an etcd that kubeadm does not run.
	ExternalEtcd []string
	version      string
}

// Kubeadm fails with the reason if the cluster is not kubeadm's.
func (c Cluster) Kubeadm(ctx context.Context) (*Kubeadm, error) {
	configMap, err := c.systemConfigMap(ctx, KubeadmConfigMap)
	if apierrors.IsNotFound(err) {
		return nil, errors.New("this is not a kubeadm cluster, since it has no kube-system/kubeadm-config: " +
			"rotate with its own tools, and use `credkeeper check-rotation` before each step")
	} else if err != nil {
		return nil, err
	}
	var config struct {
		KubernetesVersion string
		Etcd              struct{ External struct{ Endpoints []string } }
	}
	if err := yaml.Unmarshal([]byte(configMap.Data[KubeadmConfigKey]), &config); err != nil {
		return nil, fmt.Errorf("kube-system/kubeadm-config has no valid %s: correct it", KubeadmConfigKey)
	}
	found := &Kubeadm{version: config.KubernetesVersion, ExternalEtcd: config.Etcd.External.Endpoints}
	if found.Nodes, err = c.Nodes(ctx); err != nil {
		return nil, err
	}
	ofControlPlane := metav1.ListOptions{LabelSelector: "tier=control-plane"}
	pods, err := persistently(ctx, func() (*corev1.PodList, error) {
		return c.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, ofControlPlane)
	})
	if err != nil {
		return nil, err
	}
	found.Pods = pods.Items
	return found, nil
}

// Component returns the mirror pods of one of nodereport.ControlPlanePods.
func (k *Kubeadm) Component(name string) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(k.Pods), func(pod corev1.Pod) bool { return pod.Labels["component"] != name })
}

// CheckNoUpgrade fails if the control plane is not all of the version that kubeadm has recorded.
// An upgrade renews certificates, and cuts each kubeconfig back to one CA.
func (k *Kubeadm) CheckNoUpgrade() error {
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		for _, pod := range k.Component(name) {
			image, _, _ := strings.Cut(pod.Spec.Containers[0].Image, "@")
			tag := image[strings.LastIndex(image, ":")+1:]
			// kubeadm writes a version's "+" as "_" in a tag.
			recorded := strings.ReplaceAll(k.version, "+", "_")
			if strings.HasPrefix(tag, "v1.") && !strings.HasPrefix(tag+"-", recorded+"-") {
				return fmt.Errorf("an upgrade is under way, since %s runs %s and kubeadm-config says %s: "+
					"finish it first", pod.Name, tag, k.version)
			}
		}
	}
	return nil
}

// CheckHealthy names all that keeps a rotation from being begun.
func (k *Kubeadm) CheckHealthy() error {
	var errs []error
	if !slices.ContainsFunc(k.Nodes, func(node *Node) bool { return node.ControlPlane }) {
		errs = append(errs, errors.New("no node has the label node-role.kubernetes.io/control-plane, "+
			"so the control plane is not kubeadm's to rotate"))
	}
	for _, node := range k.Nodes {
		switch {
		case node.OS != "" && node.OS != "linux":
			errs = append(errs, fmt.Errorf("%s runs %s, and the steps need Linux: remove the node for the rotation",
				node.Name, node.OS))
		case !node.ControlPlane:
		case !node.Ready:
			errs = append(errs, fmt.Errorf("the control plane %s is not Ready: mend it first", node.Name))
		default:
			errs = append(errs, k.checkPodsOn(node))
		}
	}
	return errors.Join(errs...)
}

func (k *Kubeadm) checkPodsOn(node *Node) error {
	for _, name := range nodereport.ControlPlanePods {
		pods := k.Component(name)
		at := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name })
		if at < 0 && name == "etcd" {
			continue // It is external.
		}
		isReady := func(condition corev1.PodCondition) bool {
			return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
		}
		if at < 0 || !slices.ContainsFunc(pods[at].Status.Conditions, isReady) {
			return fmt.Errorf("the control plane %s has no %s that is ready: mend it first", node.Name, name)
		}
	}
	return nil
}
