package rotation

import (
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

func kubeadmConfig(content string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: KubeadmConfigMap},
		Data:       map[string]string{KubeadmConfigKey: content},
	}
}

func nodeWith(name, label, value string, ready corev1.ConditionStatus) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{label: value}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
	}
}

func mirror(component, image string, ready corev1.ConditionStatus) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceSystem, Name: component + "-cp1",
			Labels: map[string]string{"tier": "control-plane", "component": component},
		},
		Spec:   corev1.PodSpec{NodeName: "cp1", Containers: []corev1.Container{{Image: image}}},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}},
	}
}

func TestWhichClustersAreRefused(t *testing.T) {
	const role, yes, no = "node-role.kubernetes.io/control-plane", corev1.ConditionTrue, corev1.ConditionFalse
	for name, test := range map[string]struct {
		put, remove fakeapi.Object
		want        string
	}{
		"external etcd":         {},
		"a worker that is down": {put: nodeWith("w1", corev1.LabelOSStable, "linux", corev1.ConditionUnknown)},
		"a vendor's build":      {put: mirror("kube-scheduler", "r:5000/s:v1.34.1-vendor.2@sha256:ab", yes)},
		"an image with no tag":  {put: mirror("kube-scheduler", "r:5000/s@sha256:ab", yes)},
		"not kubeadm":           {remove: kubeadmConfig(""), want: "not a kubeadm cluster"},
		"a damaged config":      {put: kubeadmConfig("{"), want: "no valid ClusterConfiguration"},
		"an upgrade":            {put: mirror("kube-apiserver", "a:v1.34.10", yes), want: "an upgrade is under way"},
		"no control plane":      {put: nodeWith("cp1", "other", "", yes), want: "no node has the label"},
		"Windows":               {put: nodeWith("w1", corev1.LabelOSStable, "windows", yes), want: "w1 runs windows"},
		"not Ready":             {put: nodeWith("cp1", role, "", no), want: "cp1 is not Ready"},
		"a sick etcd":           {put: mirror("etcd", "etcd:3.6", no), want: "has no etcd that is ready"},
		"no scheduler":          {remove: mirror("kube-scheduler", "", yes), want: "has no kube-scheduler that is ready"},
		"another's pods":        {put: nodeWith("cp2", role, "", yes), want: "cp2 has no kube-apiserver"},
	} {
		t.Run(name, func(t *testing.T) {
			api := fakeapi.New()
			api.Put(kubeadmConfig("kubernetesVersion: v1.34.1"), nodeWith("cp1", role, "", yes))
			for _, component := range nodereport.ControlPlanePods[1:] {
				api.Put(mirror(component, component+":v1.34.1", yes))
			}
			if test.put != nil {
				api.Put(test.put)
			}
			if test.remove != nil {
				api.Remove(test.remove)
			}
			found, err := ClusterOn(api).Kubeadm(t.Context())
			if err == nil {
				err = errors.Join(found.CheckNoUpgrade(), found.CheckHealthy())
			}
			if test.want == "" {
				expect.NoError(t, err)
			} else {
				expect.Error(t, err, test.want)
			}
		})
	}
}

func TestDaemonsAreFoundByNameOrImage(t *testing.T) {
	api := fakeapi.New()
	for name, container := range map[string]corev1.Container{
		"credkeeper": {Name: "main", Image: "example.com/credkeeper:v1", Args: []string{"--a=1", "--a", "2", "--ab=3"}},
		"stopped":    {Name: "credkeeper"},
		"other":      {Name: "main", Image: "example.com/credkeeper/web:v1"},
	} {
		deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name}}
		deployment.Spec.Template.Spec.Containers = []corev1.Container{container}
		if name == "stopped" {
			deployment.Spec.Replicas = new(int32(0))
		}
		api.Put(deployment)
	}
	daemons, err := ClusterOn(api).Daemons(t.Context())
	expect.NoError(t, err)
	expect.Equal(t, "daemons", len(daemons), 1)
	expect.Equal(t, "name", daemons[0].Name, "a/credkeeper")
	expect.Equal(t, "flag", Flag(daemons[0].Container, "a"), "2")
}
