package kubeadmnode

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// FuzzReport puts any content in one of the files that a report parses. The report must still be made, must have
// the kubelet's CA, and must not hold the secret that the seeds have in places where a node keeps one.
func FuzzReport(f *testing.F) {
	const secret = "S3CR3T"
	ca := testcert.NewCA(f, "kubernetes")
	seeds := []struct{ path, content string }{
		{adminConf, kubeconfigOf(embeddedCA(ca.PEM), embeddedClient(newClient(f, ca, "admin"))+", token: "+secret)},
		{kubeletKubeconfig, kubeconfigOf("certificate-authority: pki/ca.crt", referredClient(currentClient))},
		{kubeletConfigFile, kubeletConfig},
		{kubeadmFlagsFile, `KUBELET_KUBEADM_ARGS="--cert-dir /var/lib/kubelet/pki --rotate-certificates"`},
		{pkiDir + "/apiserver.crt", ca.Server(f).PEM + ca.PEM},
		{pkiDir + "/sa.key", ca.KeyPEM},
		{kubeletCert, ca.PEM},
		{manifestsDir + "/pod.yaml", manifestOf("kube-apiserver", pkiDir, "--client-ca-file=/host/ca.crt")},
		{procDir + "/1/stat", "1 (kubelet) S" + strings.Repeat(" 1", 20)},
		{procDir + "/1/cgroup", "0::/kubepods/pod" + strings.Repeat("a", 32) + "/c1\n"},
		{procDir + "/uptime", "12.50 1.00\n"},
	}
	for i, seed := range seeds {
		f.Add(uint8(i), seed.content)
	}
	f.Fuzz(func(t *testing.T, which uint8, content string) {
		node := newWorker(t)
		for _, seed := range seeds {
			node.write(seed.path, seed.content)
		}
		node.write(procDir+"/1/cmdline", "kubelet\x00")
		node.write(seeds[int(which)%len(seeds)].path, content)

		report := node.open().Report("")
		fileAt(t, report, clusterCAFile, "cluster-ca")
		for _, failure := range report.Unreadable {
			if strings.Contains(failure.Reason, secret) {
				t.Errorf("the reason for %s quotes a secret: %s", failure.Path, failure.Reason)
			}
		}
		_, err := json.Marshal(report)
		expect.NoError(t, err)
	})
}
