package checkrotation

import (
	"encoding/binary"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/released"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestReleasedJSONFields(t *testing.T) {
	released.ExpectFieldsKept[checklist](t, "check-rotation")
}

func TestReleasedCheckNames(t *testing.T) {
	released.ExpectKept(t, "checks", check.CheckNames(nodestep.ClusterCA, nodestep.AccountKey))
}

func TestEveryBadFlagIsNamed(t *testing.T) {
	_, err := clitest.Execute(t, NewCommand("test"), "--kubeconfig="+clitest.StartCluster(t).Kubeconfig,
		"--before=later", "--old-ca=absent", "--timeout=-1s", "--ignore=pod")
	expect.Error(t, err, "--before", "--timeout", `no check "pod"`, "--new-ca", "--old-ca")
}

func TestBadQuestionsAboutAKey(t *testing.T) {
	key, other := testcert.NewCA(t, "a").KeyPEM, testcert.NewCA(t, "b").PEM
	given := "--new-service-account-key=" + testcert.File(t, key)
	for flags, want := range map[string]string{
		given + " --new-ca=a": "one run checks one rotation",
		given + " --old-service-account-key=" + testcert.File(t, key): "it has the new key",
		given + " --switched-at=2030-01-31":                           "write it with its zone",
		given + " --ignore=namespaces":                                `no check "namespaces"`,
		given + " --jwks-settle=-1s":                                  "--jwks-settle: use 0 or more",
		"--new-service-account-key=" + testcert.File(t, key+other):    "holds 2 unencrypted",
		"--new-service-account-key=" + testcert.File(t, key[:80]):     "holds 0 unencrypted",
		"--new-ca=a --switched-at=2030-01-31T12:00:00Z":               "they need --new-service-account-key",
		"--new-ca=a --before=reissue":                                 "only the service-account key has that step",
	} {
		args := append([]string{"--kubeconfig=absent", "--before=drop"}, strings.Fields(flags)...)
		_, err := clitest.Execute(t, NewCommand("test"), args...)
		expect.Error(t, err, want)
		expect.Unreachable(t, err.Error(), strings.Split(key, "\n")[1])
	}
}

func TestAKeyIsTheSameHoweverItWasSaved(t *testing.T) {
	pair := testcert.NewCA(t, "a")
	root := pki.RootOfKey(pair.Certificate.PublicKey)
	public := string(root.PEM())
	for _, content := range []string{
		public, pair.KeyPEM, pair.PEM, pair.KeyPEM + public,
		"\ufeff" + strings.ReplaceAll(public, "\n", "\r\n"), testcert.UTF16(binary.LittleEndian, public),
	} {
		id, err := loadKeyID("flag", testcert.File(t, content))
		expect.NoError(t, err)
		expect.Equal(t, "the ID", id, root.KeyID())
	}
}

func TestAnExternalSignerIsRefusedByName(t *testing.T) {
	c := clitest.StartCluster(t)
	server := &corev1.Pod{}
	server.Namespace, server.Name, server.Labels = "kube-system", "server", map[string]string{"component": "kube-apiserver"}
	server.Spec.Containers = []corev1.Container{{Args: []string{"--service-account-signing-endpoint=@signer"}}}
	c.Put(server)
	_, err := clitest.Execute(t, NewCommand("test"), "--kubeconfig="+c.Kubeconfig, "--before=switch",
		"--new-service-account-key="+testcert.File(t, testcert.NewCA(t, "a").KeyPEM))
	expect.Error(t, err, "server has an external signer", "@signer")
}
