package kubeadmnode

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestWhichChangesTheKubeletHasMissed(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fixture)
		stale  []string
	}{
		"none": {change: func(*fixture) {}},
		"its kubeconfig": {
			change: func(f *fixture) { f.rewrite(kubeletKubeconfig) },
			stale:  []string{kubeletKubeconfig},
		},
		"its kubeconfig, with an old date as cp -p leaves it": {
			change: func(f *fixture) {
				f.rewrite(kubeletKubeconfig)
				expect.NoError(f.t, os.Chtimes(f.local(kubeletKubeconfig), time.Time{}, time.Unix(1, 0)))
			},
			stale: []string{kubeletKubeconfig},
		},
		"the CA for its clients, which it rereads": {change: func(f *fixture) { f.rewrite(clusterCAFile) }},
		"its own rotation":                         {change: func(f *fixture) { f.storeClientCertificate(f.ca) }},
		"the serving certificate that it makes up": {change: func(f *fixture) { f.rewrite(kubeletCert) }},
		"a serving certificate from someone else": {
			change: func(f *fixture) { f.write(kubeletCert, f.ca.Server(f.t).PEM) },
			stale:  []string{kubeletCert},
		},
		"a client certificate from someone else": {
			change: func(f *fixture) {
				certificate, key := newClient(f.t, f.ca, "system:node:w1")
				f.write(kubeletCertDir+"/mine.pem", certificate+key)
				f.link(currentClient, "mine.pem")
			},
			stale: []string{currentClient},
		},
		"its bootstrap": {
			change: func(f *fixture) {
				f.rewrite(kubeletKubeconfig)
				f.storeClientCertificate(f.ca)
			},
		},
		"an edit right after its bootstrap": {
			change: func(f *fixture) {
				f.storeClientCertificate(f.ca)
				f.start("sh", "/")
				f.rewrite(kubeletKubeconfig)
			},
			stale: []string{kubeletKubeconfig},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newWorker(t)
			kubelet := f.startKubelet()
			c.change(f)
			expect.Equal(t, "stale", f.report().Kubelet.Stale, c.stale)

			f.remove(kubelet)
			f.startKubelet()
			expect.Equal(t, "stale after a restart", f.report().Kubelet.Stale, nil)
		})
	}
}

func TestACAFileCountsAsPartOfTheKubeconfig(t *testing.T) {
	f := newWorker(t)
	f.write(kubeletKubeconfig, kubeconfigOf("certificate-authority: "+clusterCAFile, referredClient(currentClient)))
	f.startKubelet()
	f.rewrite(clusterCAFile)
	expect.Equal(t, "stale", f.report().Kubelet.Stale, []string{kubeletKubeconfig})
}

func TestTheKubeletOfAClusterInsideAPodIsNotTheNodes(t *testing.T) {
	f := newWorker(t)
	f.write(f.startKubelet()+"/status", "Name:\tkubelet\nNSpid:\t4711\t12\n")
	expect.Equal(t, "started", f.report().Kubelet.Started, time.Time{})
}

func TestTheKubeletsSettingsSayWhichFilesItUses(t *testing.T) {
	const requested = kubeletCertDir + "/kubelet-server-current.pem"
	for name, c := range map[string]struct {
		configure func(*fixture)
		serving   string
	}{
		"a flag": {func(f *fixture) { f.startKubelet("--tls-cert-file", "/srv/tls.crt") }, "/srv/tls.crt"},
		"a flag for its next start": {
			func(f *fixture) { f.write("/etc/default/kubelet", `KUBELET_EXTRA_ARGS="--tls-cert-file=/srv/tls.crt"`) },
			"/srv/tls.crt",
		},
		"a relative path": {
			func(f *fixture) { f.write(kubeletConfigFile, kubeletConfig+"tlsCertFile: ../../../srv/tls.crt") },
			"/srv/tls.crt",
		},
		"a drop-in": {
			func(f *fixture) {
				f.write("/etc/kubelet.d/10.conf", "kind: KubeletConfiguration\nserverTLSBootstrap: true")
				f.startKubelet("--config-dir=/etc/kubelet.d")
			},
			requested,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newWorker(t)
			f.write("/srv/tls.crt", f.ca.Server(t).PEM)
			f.write(requested, f.ca.Server(t).PEM)
			c.configure(f)
			fileAt(t, f.report(), c.serving, nodereport.KubeletServing)
		})
	}
}

func TestAnUnapprovedServingCertificateIsExplained(t *testing.T) {
	f := newWorker(t)
	f.write(kubeletConfigFile, kubeletConfig+"serverTLSBootstrap: true")
	failures := f.open().Report("").Unreadable
	if len(failures) != 1 || !strings.Contains(failures[0].Reason, "kubectl get csr") {
		t.Errorf("got %+v, want the advice to approve the request", failures)
	}
}

func TestAKubeletThatDoesNotRotateUsesItsEmbeddedCertificate(t *testing.T) {
	f := newWorker(t)
	client := embeddedClient(newClient(t, testcert.NewCA(t, "older"), "system:node:embedded"))
	f.write(kubeletKubeconfig, kubeconfigOf(embeddedCA(f.ca.PEM), client))
	expect.Equal(t, "name while it rotates", f.report().Node, "w1")

	f.startKubelet("--rotate-certificates=false")
	report := f.report()
	expect.Equal(t, "name", report.Node, "embedded")
	expect.Equal(t, "signers", fileAt(t, report, kubeletKubeconfig, nodereport.KubeletClient).Certificate.SignedBy, nil)
}
