package kubeadmnode

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// This file has the nodes that the tests of a rotation begin with. None has booted yet.

const (
	apiServer = "kube-apiserver"
	kcm       = "kube-controller-manager"
	scheduler = "kube-scheduler"

	apiServerCert = pkiDir + "/apiserver.crt"
	apiServerKey  = pkiDir + "/apiserver.key"
	etcdCAFile    = pkiDir + "/etcd/ca.crt"
	currentServer = kubeletCertDir + "/kubelet-server-current.pem"
)

// workerLayout is a worker with serverTLSBootstrap, whose kubelet also trusts a company's CA.
func workerLayout(t testing.TB) *machine {
	m := newMachine(newWorker(t), testcert.NewCA(t, "next"))
	m.write(kubeletConfigFile, kubeletConfig+"serverTLSBootstrap: true\n")
	company := testcert.NewCA(t, "company")
	m.write(kubeletKubeconfig, kubeconfigOf(embeddedCA(company.PEM+m.ca.PEM), referredClient(currentClient)))
	m.chmod(clusterCAFile, 0o644)
	m.remove(kubeletCertDir)
	m.write(kubeletCert, testcert.NewCA(t, "w1-ca@1700000000").Server(t).PEM)
	m.storeKubeletCertificates(m.ca)
	return m
}

func (m *machine) storeKubeletCertificates(ca *testcert.Pair) {
	m.write(kubeletCertDir+"/kubelet-client-2020-01-01-00-00-00.pem", m.pair(ca, "system:nodes/system:node:w1"))
	m.link(currentClient, kubeletCertDir+"/kubelet-client-2020-01-01-00-00-00.pem")
	m.write(kubeletCertDir+"/kubelet-server-2020-01-01-00-00-00.pem", m.pair(ca, "system:nodes/system:node:w1", "w1"))
	m.link(currentServer, kubeletCertDir+"/kubelet-server-2020-01-01-00-00-00.pem")
}

// controlPlaneLayout has --kubelet-certificate-authority, and a static pod that reads admin.conf once.
func controlPlaneLayout(t testing.TB) *machine {
	m := workerLayout(t)
	m.issueControlPlane(m.ca)
	m.chmod(apiServerCert, 0o644)
	m.chmod(apiServerKey, 0o640)
	m.chmod(adminConf, 0o640)
	m.issueOtherRoots()

	m.addKubeadmPod("etcd", []string{pkiDir + "/etcd"}, "--advertise-client-urls="+ownEtcdURL,
		"--trusted-ca-file="+etcdCAFile, "--peer-trusted-ca-file="+etcdCAFile,
		"--cert-file="+pkiDir+"/etcd/server.crt", "--key-file="+pkiDir+"/etcd/server.key",
		"--peer-cert-file="+pkiDir+"/etcd/peer.crt", "--peer-key-file="+pkiDir+"/etcd/peer.key")
	m.addKubeadmPod(apiServer, []string{pkiDir},
		"--advertise-address=127.0.0.1", "--secure-port=1",
		"--client-ca-file="+clusterCAFile, "--kubelet-certificate-authority="+clusterCAFile,
		"--tls-cert-file="+apiServerCert, "--tls-private-key-file="+apiServerKey,
		"--kubelet-client-certificate="+pkiDir+"/apiserver-kubelet-client.crt",
		"--kubelet-client-key="+pkiDir+"/apiserver-kubelet-client.key",
		"--etcd-cafile="+etcdCAFile, "--etcd-certfile="+pkiDir+"/apiserver-etcd-client.crt",
		"--etcd-keyfile="+pkiDir+"/apiserver-etcd-client.key",
		"--requestheader-client-ca-file="+pkiDir+"/front-proxy-ca.crt",
		"--proxy-client-cert-file="+pkiDir+"/front-proxy-client.crt",
		"--proxy-client-key-file="+pkiDir+"/front-proxy-client.key",
		"--service-account-key-file="+pkiDir+"/sa.pub", "--service-account-signing-key-file="+pkiDir+"/sa.key")
	m.addKCM(clusterCAFile, nodestep.CAKeyFile, clusterCAFile)
	m.addKubeadmPod(scheduler, []string{kubernetesDir + "/scheduler.conf"},
		"--kubeconfig="+kubernetesDir+"/scheduler.conf")
	m.addKubeadmPod("kube-vip", []string{adminConf}, "--kubeconfig="+adminConf)
	return m
}

// issueOtherRoots writes the root credentials besides the cluster's CA, and what kubeadm makes from them.
func (m *machine) issueOtherRoots() {
	m.otherRoots = map[nodestep.Kind]*testcert.Pair{}
	for kind, leaves := range map[nodestep.Kind][]string{
		nodestep.EtcdCA:       {"etcd/server", "etcd/peer", "etcd/healthcheck-client", "apiserver-etcd-client"},
		nodestep.FrontProxyCA: {"front-proxy-client"},
		nodestep.AccountKey:   nil,
	} {
		root := testcert.NewCA(m.t, string(kind))
		m.otherRoots[kind] = root
		publicFile, keyFile := kind.Files()
		m.write(publicFile, root.PEM)
		m.write(keyFile, root.KeyPEM)
		for _, leaf := range leaves {
			m.writeLeaf(pkiDir+"/"+leaf, root, path.Base(leaf))
		}
	}
	m.write(pkiDir+"/sa.pub", string(pki.RootOfKey(m.otherRoots[nodestep.AccountKey].Certificate.PublicKey).PEM()))
}

// issueControlPlane writes what kubeadm makes from a CA.
func (m *machine) issueControlPlane(ca *testcert.Pair) {
	m.write(nodestep.CAKeyFile, ca.KeyPEM)
	m.writeLeaf(pkiDir+"/apiserver", ca, apiServer, "kubernetes.default.svc", "w1")
	m.writeLeaf(pkiDir+"/apiserver-kubelet-client", ca, "kubeadm:cluster-admins/kube-apiserver-kubelet-client")
	for name, user := range map[string]string{
		"admin":              "kubeadm:cluster-admins/kubernetes-admin",
		"controller-manager": "system:kube-controller-manager",
		"scheduler":          "system:kube-scheduler",
	} {
		m.write(kubernetesDir+"/"+name+".conf", kubeconfigOf(embeddedCA(ca.PEM), embeddedClient(m.leaf(ca, user))))
	}
}

// joinedLayout is a control plane that has joined in mid-rotation, while ca.key was that of signer. It has got ca.crt
// from the others, and its manifest from kubeadm-config, and none of the stand-ins that the manifest names.
func (m *machine) joinedLayout(signer *testcert.Pair, clusterCAs string) *machine {
	m.issueControlPlane(signer)
	m.storeKubeletCertificates(signer)
	m.write(clusterCAFile, clusterCAs)
	m.addKCM(nodestep.SignerFile, nodestep.SignerKeyFile, nodestep.RootCAFile)
	return m
}

func (m *machine) addKCM(signer, signerKey, rootCA string) {
	conf := kubernetesDir + "/controller-manager.conf"
	m.addKubeadmPod(kcm, []string{pkiDir, conf}, "--kubeconfig="+conf, "--client-ca-file="+clusterCAFile,
		"--cluster-signing-cert-file="+signer, "--cluster-signing-key-file="+signerKey, "--root-ca-file="+rootCA,
		"--service-account-private-key-file="+pkiDir+"/sa.key")
}

func manifestFile(pod string) string { return path.Join(manifestsDir, pod+".yaml") }

// addKubeadmPod writes a static pod that mounts each path under its own name.
func (m *machine) addKubeadmPod(name string, mounted []string, args ...string) {
	var mounts, volumes string
	for at, each := range mounted {
		mounts += fmt.Sprintf("    - {name: v%d, mountPath: %s}\n", at, each)
		volumes += fmt.Sprintf("  - {name: v%d, hostPath: {path: %s}}\n", at, each)
	}
	m.write(manifestFile(name), fmt.Sprintf(`# A comment, which no step may lose.
kind: Pod
metadata: {name: %[1]s,   namespace: kube-system}
spec:
  containers:
  - name: %[1]s
    args:
    - %s
    volumeMounts:
%s  volumes:
%s`, name, strings.Join(args, "\n    - "), mounts, volumes))
}

func (m *machine) chmod(name string, mode os.FileMode) {
	expect.NoError(m.t, os.Chmod(m.local(name), mode))
}

func (m *machine) writeLeaf(name string, ca *testcert.Pair, user string, hosts ...string) {
	certificate, key := m.leaf(ca, user, hosts...)
	m.write(name+".crt", certificate)
	m.write(name+".key", key)
}

func (m *machine) pair(ca *testcert.Pair, user string, hosts ...string) string {
	certificate, key := m.leaf(ca, user, hosts...)
	return certificate + key
}

// leaf returns a certificate and its key for a user, which may be GROUP/NAME. With hosts it is a serving certificate.
func (m *machine) leaf(ca *testcert.Pair, user string, hosts ...string) (certificate, key string) {
	subject := pkix.Name{CommonName: user}
	if group, name, hasGroup := strings.Cut(user, "/"); hasGroup {
		subject = pkix.Name{CommonName: name, Organization: []string{group}}
	}
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	expect.NoError(m.t, err)
	der, err := x509.CreateCertificate(rand.Reader, leafTemplate(subject, hosts...), ca.Certificate, private.Public(),
		ca.TLS().PrivateKey)
	expect.NoError(m.t, err)
	keyDER, err := x509.MarshalECPrivateKey(private)
	expect.NoError(m.t, err)
	return pemOf("CERTIFICATE", der), pemOf("EC PRIVATE KEY", keyDER)
}

func leafTemplate(subject pkix.Name, hosts ...string) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     subject,
		NotAfter:    time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if len(hosts) > 0 {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		template.DNSNames = hosts
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	}
	return template
}
