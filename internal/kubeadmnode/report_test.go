package kubeadmnode

import (
	"crypto/sha256"
	"encoding/base64"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestOpenRefusesWhatIsNoNode(t *testing.T) {
	_, err := Open(t.TempDir())
	expect.Error(t, err, "is not the root of a kubeadm node", "--root")
}

func TestReportOfAWorker(t *testing.T) {
	f := newWorker(t)
	report := f.report()

	expect.Equal(t, "name", report.Node, "w1")
	expect.Equal(t, "files", rolesIn(report), []string{
		kubeletKubeconfig + " kubeconfig",
		clusterCAFile + " cluster-ca",
		currentClient + " kubelet-client",
		kubeletCert + " kubelet-serving",
	})
	client := fileAt(t, report, currentClient, nodereport.KubeletClient).Certificate
	expect.Equal(t, "subject", client.Subject, "CN=system:node:w1")
	expect.Equal(t, "issuer", client.Issuer, "CN=kubernetes")
	expect.Equal(t, "expiry", client.Expires.Format(time.DateOnly), "2099-01-01")
	expect.Equal(t, "kubelet", report.Kubelet, nodereport.Process{Name: "kubelet"})
	expect.Equal(t, "a given name", f.open().Report("other").Node, "other")
}

func TestTwoCAsOfOneNameAreToldApart(t *testing.T) {
	f := newWorker(t)
	next := testcert.NewCA(t, "kubernetes")
	oldKey := certfacts.Key(f.ca.Certificate)
	newKey := certfacts.Key(next.Certificate)
	f.write(clusterCAFile, next.PEM+f.ca.PEM)
	f.write(adminConf, kubeconfigOf("certificate-authority: pki/ca.crt", embeddedClient(newClient(t, next, "admin"))))
	report := f.report()

	keysOf := func(file nodereport.File) (keys []string) {
		for _, ca := range file.CAs {
			keys = append(keys, ca.Key)
		}
		return keys
	}
	admin := fileAt(t, report, adminConf, nodereport.Kubeconfig)
	expect.Equal(t, "admin's CAs", keysOf(admin), []string{newKey, oldKey})
	expect.Equal(t, "admin's signer", admin.Certificate.SignedBy, []string{newKey})
	kubelet := fileAt(t, report, kubeletKubeconfig, nodereport.Kubeconfig)
	expect.Equal(t, "the kubelet's CAs", keysOf(kubelet), []string{oldKey})
	expect.Equal(t, "the kubelet's signer", kubelet.Certificate.SignedBy, []string{oldKey})
}

func TestServiceAccountKeysHaveTheIDsOfTokens(t *testing.T) {
	f := newWorker(t)
	pair := testcert.NewCA(t, "only its key matters")
	public := pair.Certificate.RawSubjectPublicKeyInfo
	digest := sha256.Sum256(public)
	id := base64.RawURLEncoding.EncodeToString(digest[:])
	other := pemOf("PUBLIC KEY", f.ca.Certificate.RawSubjectPublicKeyInfo)
	f.write(pkiDir+"/sa.key", pair.KeyPEM)
	f.write(pkiDir+"/sa.pub", pemOf("PUBLIC KEY", public)+other)
	report := f.report()

	expect.Equal(t, "sa.key", fileAt(t, report, pkiDir+"/sa.key", nodereport.ServiceAccountKey).KeyIDs, []string{id})
	ids := fileAt(t, report, pkiDir+"/sa.pub", nodereport.ServiceAccountKey).KeyIDs
	expect.Equal(t, "keys in sa.pub", len(ids), 2)
	expect.Equal(t, "the first of them", ids[0], id)
}

func TestFilesThatHoldNoCredentialArePassedOver(t *testing.T) {
	f := newWorker(t)
	before := rolesIn(f.report())
	f.write(kubernetesDir+"/cloud.conf", "[Global]\npassword = hunter2\n")
	f.write(kubernetesDir+"/kubeadm.conf", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n")
	f.write(kubernetesDir+"/directory.conf/file", "")
	f.write(pkiDir+"/ca.key", f.ca.KeyPEM)
	f.write(pkiDir+"/key.pem", f.ca.KeyPEM)
	f.write(pkiDir+"/ca.srl", "01\n")
	f.link(pkiDir+"/loop", ".")
	f.write(manifestsDir+"/.next", "half a manifest")
	expect.Equal(t, "files", rolesIn(f.report()), before)

	f.write(kubernetesDir+"/backup.conf", kubeconfigOf(embeddedCA(f.ca.PEM), "token: abc"))
	f.write(pkiDir+"/etcd/ca.crt", testcert.NewCA(t, "etcd").PEM)
	report := f.report()
	fileAt(t, report, kubernetesDir+"/backup.conf", nodereport.Kubeconfig)
	etcd := fileAt(t, report, pkiDir+"/etcd/ca.crt", nodereport.OtherPKI)
	expect.Equal(t, "etcd's CA", etcd.CAs[0].Subject, "CN=etcd")
}

func TestWhatCannotBeReadIsListedAndNotQuoted(t *testing.T) {
	const secret = "s3cr3t-that-must-not-appear"
	ca := testcert.NewCA(t, "other").PEM
	for name, c := range map[string]struct{ path, content, reason string }{
		"an empty kubeconfig":   {adminConf, "", "empty"},
		"a broken kubeconfig":   {kubernetesDir + "/x.conf", "contexts: [\n" + secret, "it "},
		"a key in a CA's place": {adminConf, kubeconfigOf("certificate-authority: "+secret, ""), "its CA: no such"},
		"a cut bundle":          {pkiDir + "/bundle.crt", ca + ca[:200], "cut or corrupt"},
		"no certificate":        {pkiDir + "/apiserver.crt", secret, "no certificate"},
		"no key":                {pkiDir + "/sa.key", secret, "no RSA or ECDSA key"},
		"a broken manifest":     {manifestsDir + "/x.yaml", "kind: [" + secret, "not a valid manifest"},
		"a broken config":       {kubeletConfigFile, "kind: [" + secret, "not a valid KubeletConfiguration"},
		"a broken uptime":       {procDir + "/uptime", secret, "mount the node's own /proc"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newWorker(t)
			f.write(c.path, c.content)
			report := f.open().Report("")

			expect.Equal(t, "failures", len(report.Unreadable), 1)
			failure := report.Unreadable[0]
			if !strings.HasPrefix(c.path, failure.Path) || !strings.Contains(failure.Reason, c.reason) {
				t.Errorf("got %+v, want %q about %s", failure, c.reason, c.path)
			}
			if strings.Contains(failure.Reason, secret) {
				t.Errorf("the reason quotes the file: %s", failure.Reason)
			}
			fileAt(t, report, currentClient, nodereport.KubeletClient)
		})
	}
}

func TestAReportHoldsNoSecret(t *testing.T) {
	f := newWorker(t)
	certificate, key := newClient(t, f.ca, "admin")
	f.write(adminConf, kubeconfigOf(embeddedCA(f.ca.PEM), embeddedClient(certificate, key)+", token: t0ken-of-admin"))
	f.write(pkiDir+"/sa.key", key)
	f.write(pkiDir+"/combined.pem", certificate+key)
	f.addPod("vip", adminConf, "--password=passw0rd")
	f.startContainer("vip", "vip")
	encoded, err := f.report().Encode()
	expect.NoError(t, err)

	for _, secret := range []string{strings.Split(key, "\n")[1], encode(key), "t0ken-of-admin", "passw0rd"} {
		if strings.Contains(encoded, secret) {
			t.Errorf("the report holds %q", secret)
		}
	}
}

func TestLinksAreFollowedBelowTheRoot(t *testing.T) {
	f := newWorker(t)
	outside := testcert.File(t, testcert.NewCA(t, "outside").PEM)
	f.write(outside, testcert.NewCA(t, "inside").PEM)
	f.link(pkiDir+"/absolute.crt", outside)
	f.link(pkiDir+"/relative.crt", strings.Repeat("../", 20)+outside)
	report := f.report()
	for _, name := range []string{pkiDir + "/absolute.crt", pkiDir + "/relative.crt"} {
		expect.Equal(t, name, fileAt(t, report, name, nodereport.OtherPKI).CAs[0].Subject, "CN=inside")
	}

	f.link(pkiDir+"/loop.crt", "loop.crt")
	expect.Equal(t, "unreadable", f.open().Report("").Unreadable, []nodereport.Failure{
		{Path: pkiDir + "/loop.crt", Reason: "its symbolic links form a loop"},
	})
}

func TestKubeletClientUsesTheCurrentCertificate(t *testing.T) {
	f := newWorker(t)
	f.write(kubeletKubeconfig, kubeconfigOf(embeddedCA(f.ca.PEM), embeddedClient(newClient(t, f.ca, "the first"))))
	config, err := f.open().KubeletClient()
	expect.NoError(t, err)
	current, err := os.Readlink(f.local(currentClient))
	expect.NoError(t, err)
	want, err := os.ReadFile(f.local(current))
	expect.NoError(t, err)
	if config.CertFile != f.local(current) && string(config.CertData) != string(want) {
		t.Errorf("the client does not use %s", current)
	}

	f.write(kubeletKubeconfig, kubeconfigOf("certificate-authority: /gone.crt", ""))
	_, err = f.open().KubeletClient()
	expect.Error(t, err, kubeletKubeconfig, "its CA", "no such file")
}
