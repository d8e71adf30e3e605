package clusterca

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func sourceOf(kcmArgs string, daemonArgs ...string) (*source, error) {
	kcm := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "kcm-cp1", Labels: map[string]string{"component": "kube-controller-manager"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Command: strings.Fields(kcmArgs)}}},
	}
	var daemons []rotation.Daemon
	for _, args := range daemonArgs {
		daemons = append(daemons, rotation.Daemon{Name: "a/credkeeper", Container: corev1.Container{Args: strings.Fields(args)}})
	}
	return findSource(&rotation.Kubeadm{Pods: []corev1.Pod{kcm}}, daemons)
}

func TestWhoPublishesTheRootCA(t *testing.T) {
	const off, byKCM = "--controllers=*,-root-ca-cert-publisher", "kube-controller-manager <nil>"
	for _, test := range []struct {
		kcm     string
		daemons []string
		want    string
	}{
		{"", nil, byKCM},
		{"--controllers=*,bootstrapsigner", []string{""}, byKCM},
		{"--controllers=root-ca-certificate-publisher-controller", nil, byKCM},
		{"", []string{"--target-kubeconfig=/t --root-ca-file=/ca", "--fleet-namespaces=f --root-ca-configmap=a/b"}, byKCM},
		{off, []string{"", "--root-ca-configmap=a/b"}, "credkeeper, from the ConfigMap a/b <nil>"},
		{off, []string{"--root-ca-file=/ca"}, "a/credkeeper publishes the root CA from a file"},
		{off, []string{""}, "kcm-cp1 does not publish the root CA"},
		{"--controllers=*,-root-ca-certificate-publisher-controller", nil, "kcm-cp1 does not publish the root CA"},
		{"--controllers deployment", nil, "kcm-cp1 does not publish the root CA"},
	} {
		if got := fmt.Sprintln(sourceOf(test.kcm, test.daemons...)); !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
	source, err := sourceOf(off, "--root-ca-configmap=a/b --root-ca-configmap-key=bundle.pem")
	expect.NoError(t, err)
	expect.Equal(t, "key", source.key, "bundle.pem")
}
