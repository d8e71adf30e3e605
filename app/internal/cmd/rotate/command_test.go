package rotate

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func system(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}
}

// startKubeadm starts a cluster with one healthy control plane.
func startKubeadm(t *testing.T) *clitest.Cluster {
	c := clitest.StartCluster(t)
	node := &corev1.Node{}
	node.Name, node.Labels = "cp1", map[string]string{"node-role.kubernetes.io/control-plane": ""}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	c.Put(node, &corev1.ConfigMap{ObjectMeta: system(rotation.KubeadmConfigMap)})
	for _, component := range nodereport.ControlPlanePods {
		pod := &corev1.Pod{ObjectMeta: system(component)}
		pod.Labels = map[string]string{"tier": "control-plane", "component": component}
		pod.Spec = corev1.PodSpec{NodeName: "cp1", Containers: []corev1.Container{{}}}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		c.Put(pod)
	}
	return c
}

func rotate(t *testing.T, c *clitest.Cluster, args ...string) (string, error) {
	return clitest.Execute(t, NewCommand("test"), append(args, "--kubeconfig="+c.Kubeconfig)...)
}

func expectOutput(t *testing.T, output string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), part) {
			t.Errorf("the output lacks %q:\n%s", part, output)
		}
	}
}

func expectNoChange(t *testing.T, c *clitest.Cluster, dir string) {
	t.Helper()
	for _, resource := range []string{"pods", "leases", "configmaps"} {
		expect.Equal(t, "writes of "+resource, len(c.Requests(resource, "create", "update", "delete")), 0)
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("the directory was made")
	}
}

func TestEveryBadFlagIsNamed(t *testing.T) {
	c := clitest.StartCluster(t)
	_, err := rotate(t, c, "ca", "--parallel=0", "--settle=-1s", "--manual", "--image=a", "--ignore=pod", "--new-ca=a",
		"--audit-log=-")
	expect.Error(t, err, "--dir: name", "--parallel", "--settle", "--image: with --manual", `no check "pod"`,
		"give both", "standard input is needed")
	absent := filepath.Join(t.TempDir(), "absent")
	_, err = rotate(t, c, "ca", "--dir=~/rotation", "--new-ca="+absent, "--new-ca-key="+absent, "--dry-run")
	expect.Error(t, err, "has not expanded", "--new-ca: ")
	_, err = clitest.Execute(t, NewCommand("test"), "cq")
	expect.Error(t, err, "unknown command")
}

func TestDryRunPrintsThePlan(t *testing.T) {
	c, dir := startKubeadm(t), filepath.Join(t.TempDir(), "rotation")
	output, err := rotate(t, c, "ca", "--dir="+dir, "--dry-run")
	expect.NoError(t, err)
	expectOutput(t, output, "trust - cp1", "serve switch cp1", "drop drop cp1", "needs --image or --manual")
	expectNoChange(t, c, dir)
}

func TestAllRefusesAnExternalEtcdUnlessThatIsSkipped(t *testing.T) {
	c, dir := startKubeadm(t), filepath.Join(t.TempDir(), "rotation")
	c.Put(&corev1.ConfigMap{ObjectMeta: system(rotation.KubeadmConfigMap), Data: map[string]string{
		rotation.KubeadmConfigKey: "etcd: {external: {endpoints: [https://etcd.invalid]}}",
	}})
	_, err := rotate(t, c, "all", "--dir="+dir, "--image=a")
	expect.Error(t, err, "etcd is external, at https://etcd.invalid", "could not tell which keys")
	output, err := rotate(t, c, "all", "--dir="+dir, "--dry-run", "--skip=etcd-ca,service-account-key")
	expect.NoError(t, err)
	expectOutput(t, output, "The front-proxy CA: PHASE", "The cluster CA: PHASE")
	expectNoChange(t, c, dir)

	_, err = rotate(t, c, "all", "--dir="+dir, "--skip=etcd")
	expect.Error(t, err, `no rotation "etcd"`)
	_, err = rotate(t, c, "all", "--dir="+dir, "--skip=etcd-ca,front-proxy-ca,service-account-key,ca")
	expect.Error(t, err, "nothing to rotate")
}

func TestRefusalsComeBeforeAnyChange(t *testing.T) {
	underWay := startKubeadm(t)
	underWay.Put(&corev1.ConfigMap{ObjectMeta: system(rotation.ObjectName), Data: map[string]string{"kind": "ca", "id": "abc"}})
	ofEtcd := startKubeadm(t)
	ofEtcd.Put(&corev1.ConfigMap{ObjectMeta: system(rotation.ObjectName), Data: map[string]string{"kind": "etcd-ca"}})
	for _, test := range []struct {
		cluster    *clitest.Cluster
		flag, want string
	}{
		{clitest.StartCluster(t), "--image=a", "not a kubeadm cluster"},
		{startKubeadm(t), "--yes", "--image: no credkeeper is installed"},
		{startKubeadm(t), "--undo --manual", "holds no rotation"},
		{startKubeadm(t), "--undo --dry-run", "no rotation is under way"},
		{ofEtcd, "--image=a", "finish or undo it with `credkeeper rotate etcd-ca`"},
		{underWay, "--image=a", "another rotation is under way"},
	} {
		dir := filepath.Join(t.TempDir(), "rotation")
		_, err := rotate(t, test.cluster, append([]string{"ca", "--dir=" + dir}, strings.Fields(test.flag)...)...)
		expect.Error(t, err, test.want)
		expectNoChange(t, test.cluster, dir)
	}
}

func TestStatus(t *testing.T) {
	c := startKubeadm(t)
	output, err := rotate(t, c, "status")
	expect.NoError(t, err)
	expectOutput(t, output, "No rotation is under way.")

	record := &corev1.ConfigMap{ObjectMeta: system(rotation.ObjectName), Data: map[string]string{
		"kind": "ca", "id": "abc", "old": testcert.NewCA(t, "old").PEM, "new": testcert.NewCA(t, "new").PEM, "waiting": "trust on cp1",
	}}
	c.Put(record)
	output, err = rotate(t, c, "status")
	expect.NoError(t, err)
	expectOutput(t, output, "none is running", "trust on cp1", "cp1 pending pending", "never it has not reported")

	record.Data["kind"] = "later"
	c.Put(record)
	_, err = rotate(t, c, "status")
	expect.Error(t, err, "needs a newer credkeeper")
}

func TestOnlyYesIsYes(t *testing.T) {
	for answer, want := range map[string]bool{"y\n": true, "YES\r\n": true, "": false, "\n": false, "yikes\n": false} {
		err := prompt{in: bufio.NewReader(strings.NewReader(answer)), out: io.Discard}.confirm(t.Context(), "Go on?")
		expect.Equal(t, "the answer "+answer, err == nil, want)
	}
}
