package kubeadmnode

import (
	"errors"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

const nodeUser = "system:nodes/system:node:w1"

func TestRenewAsksAsTheKubeletDoes(t *testing.T) {
	m := workerLayout(t).boot().drive(forward, nodestep.Renew)
	var signers []string
	for _, csr := range m.received {
		signers = append(signers, csr.Spec.SignerName)
		expect.Equal(t, "labels", csr.Labels, map[string]string{nodestep.CSRLabel: rotationID})
	}
	expect.Equal(t, "signers", signers,
		[]string{certificatesv1.KubeAPIServerClientKubeletSignerName, certificatesv1.KubeletServingSignerName})
}

func TestKubeletWithOtherCredentials(t *testing.T) {
	const noRotation = "kind: KubeletConfiguration\n"
	for name, arrange := range map[string]func(*machine){
		"embedded": func(m *machine) {
			m.write(kubeletConfigFile, noRotation)
			m.write(kubeletKubeconfig, kubeconfigOf(embeddedCA(m.ca.PEM), embeddedClient(m.leaf(m.ca, nodeUser))))
			m.remove(currentClient)
		},
		"in files of its own": func(m *machine) {
			m.write(kubeletConfigFile, noRotation)
			m.writeLeaf(pkiDir+"/node", m.ca, nodeUser)
			m.write(kubeletKubeconfig, kubeconfigOf("certificate-authority: pki/ca.crt",
				"client-certificate: pki/node.crt, client-key: pki/node.key"))
			m.remove(currentClient)
		},
		"shared with another kubeconfig": func(m *machine) {
			m.write(kubeletConfigFile, kubeletConfig)
			m.write(kubernetesDir+"/cni.conf", m.read(kubeletKubeconfig))
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := workerLayout(t)
			m.remove(currentServer)
			arrange(m)
			before := m.boot().shape()
			m.drive(forward, nodestep.Drop)
			expect.Equal(t, "CSRs", len(m.received), 1)
			expect.Equal(t, "undone", m.clone(t).drive(back, nodestep.CleanUp).shape(), before)
			expect.Equal(t, "rotated", m.drive(forward, nodestep.CleanUp).shape(), onNewCA(before))
		})
	}
}

func TestFirstCertificateLeavesTheKubeconfigOfAKubeletThatRotates(t *testing.T) {
	m := workerLayout(t)
	m.write(kubeletKubeconfig, kubeconfigOf(embeddedCA(m.ca.PEM), referredClient(currentClient)))
	want := onNewCA(m.shape())
	m.write(kubeletKubeconfig, kubeconfigOf(embeddedCA(m.ca.PEM), embeddedClient(m.leaf(m.ca, nodeUser))))
	expect.Equal(t, "rotated", m.boot().drive(forward, nodestep.CleanUp).shape(), want)
}

func TestRenewNamesACopyOfTheKubeletsCertificate(t *testing.T) {
	m := workerLayout(t)
	const copied = kubernetesDir + "/kubelet-copy.conf"
	m.write(copied, kubeconfigOf(embeddedCA(m.ca.PEM), embeddedClient(m.leaf(m.ca, nodeUser))))
	m.boot().drive(forward, nodestep.Trust)
	expect.Error(t, m.try(forward, nodestep.Renew), copied, "remove it", currentClient)
	expect.Equal(t, "CSRs", len(m.received), 0)
	m.remove(copied)
	m.run(forward, nodestep.Renew)
}

func TestRenewChangesNothingWithoutACertificateFromTheNewCA(t *testing.T) {
	forbidden := apierrors.NewForbidden(certificatesv1.Resource("certificatesigningrequests"), "", errors.New("no"))
	denied := []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateDenied, Message: "no"}}
	for want, arrange := range map[string]func(*machine){
		"run the step sign on every control plane first": func(m *machine) { m.signer = m.ca },
		"credkeeper-0 has no certificate":                func(m *machine) { m.signer = nil },
		"credkeeper-0 is Denied: no":                     func(m *machine) { m.verdict = denied },
		"the cluster refuses to take a CSR":              func(m *machine) { m.createErr = forbidden },
	} {
		m := workerLayout(t).boot().drive(forward, nodestep.Trust)
		arrange(m)
		expect.Error(t, m.tryRequest(nodestep.Renew, m.requestFor(forward, nodestep.Renew)), want)
		expect.Equal(t, "writes", m.writes, 0)
	}
}
