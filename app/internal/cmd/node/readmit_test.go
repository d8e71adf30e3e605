package node

import (
	"encoding/base64"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

const token = "abcdef.0123456789abcdef"

func TestReadmitNamesBadFlagsAndNeverTheToken(t *testing.T) {
	readmit := func(args ...string) error {
		_, err := clitest.Execute(t, NewCommand("test"), append([]string{"readmit", "--root=" + t.TempDir()}, args...)...)
		return err
	}
	expect.Error(t, readmit(), "--token", "--discovery-token-ca-cert-hash")
	err := readmit("--token="+token+"0", "--discovery-token-ca-cert-hash=sha256:12")
	expect.Error(t, err, "--token", "--discovery-token-ca-cert-hash")
	expect.Unreachable(t, err.Error(), token)
	err = readmit("--token="+token+"\n", "--discovery-token-ca-cert-hash=SHA256:"+strings.Repeat("AB", 32))
	expect.Error(t, err, "is not the root of a kubeadm node")
}

func TestDiscoveryTrustsOnlyAServerThatTheHashVerifies(t *testing.T) {
	c, other := clitest.StartCluster(t), testcert.NewCA(t, "other")
	kubeconfig := `{"clusters": [{"name": "", "cluster": {"certificate-authority-data": "` +
		base64.StdEncoding.EncodeToString([]byte(other.PEM+c.CA)) + `"}}]}`
	c.Put(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: clusterinfo.Namespace, Name: clusterinfo.Name},
		Data:       map[string]string{clusterinfo.Key: kubeconfig},
	})
	kubelet := &rest.Config{Host: c.URL, BearerToken: "the kubelet's"}
	factory := cli.Factory{Command: "test"}
	withHash := func(hash string) *readmitOptions { return &readmitOptions{token: token, hashes: []string{hash}} }

	_, err := withHash(strings.Repeat("0", 64)).discover(t.Context(), factory, kubelet)
	expect.Error(t, err, "publishes no CA with that hash")
	_, err = withHash(certfacts.Key(other.Certificate)).discover(t.Context(), factory, kubelet)
	expect.Error(t, err, "unknown authority")

	admission, err := withHash(certfacts.Key(bundle.Read(c.CA).Certificates[0])).discover(t.Context(), factory, kubelet)
	expect.NoError(t, err)
	expect.Equal(t, "CAs", string(pki.Encode(admission.CAs...)), other.PEM+c.CA)
	expect.Equal(t, "verifies the server", !admission.Config.Insecure && string(admission.Config.CAData) == c.CA, true)
	expect.Equal(t, "token", admission.Config.BearerToken, token)
	for _, request := range c.Requests("configmaps", "get") {
		expect.Equal(t, "the token of a discovery", request.Token, "")
	}
}
