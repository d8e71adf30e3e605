package kubeadmnode

import (
	"strings"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestAnUnknownProgramMayReadOnceWhatItMounts(t *testing.T) {
	f := newWorker(t)
	f.write(adminConf, kubeconfigOf(embeddedCA(f.ca.PEM), ""))
	f.addPod("vip", adminConf)
	f.addPod("unrelated", "/var/log")
	f.startContainer("vip", "pause")
	container := f.startContainer("vip", "vip")
	f.rewrite(adminConf)
	f.rewrite(clusterCAFile)

	pods := f.report().StaticPods
	expect.Equal(t, "pods", len(pods), 1)
	expect.Equal(t, "name", pods[0].Name, "kube-system/vip")
	expect.Equal(t, "mounts", pods[0].Mounts, []string{adminConf})
	expect.Equal(t, "stale", pods[0].Stale, []string{adminConf})

	f.remove(container)
	expect.Equal(t, "started, with only the sandbox left", f.report().StaticPods[0].Started, time.Time{})

	f.startContainer("vip", "vip")
	restarted := f.report().StaticPods[0]
	expect.Equal(t, "runs", restarted.Started.After(pods[0].Started), true)
	expect.Equal(t, "stale after a restart", restarted.Stale, nil)
}

func TestTheAPIServerIsStaleOnlyForWhatItReadsOnce(t *testing.T) {
	f := newWorker(t)
	f.write(pkiDir+"/apiserver.crt", f.ca.Server(t).PEM)
	f.write(pkiDir+"/kubelets.crt", f.ca.PEM)
	f.write(pkiDir+"/tokens.key", f.ca.KeyPEM)
	f.addPod("kube-apiserver", pkiDir, "--client-ca-file=/host/ca.crt", "--tls-cert-file=/host/apiserver.crt",
		"--kubelet-certificate-authority=/host/kubelets.crt", "--service-account-key-file", "/host/tokens.key")
	f.startContainer("kube-apiserver", "kube-apiserver")
	for _, name := range []string{"ca.crt", "apiserver.crt", "kubelets.crt", "tokens.key"} {
		f.rewrite(pkiDir + "/" + name)
	}

	server := f.report().StaticPods[0]
	expect.Equal(t, "stale", server.Stale, []string{pkiDir + "/kubelets.crt", pkiDir + "/tokens.key"})
	expect.Equal(t, "the kubelets' CA", server.KubeletCA, pkiDir+"/kubelets.crt")
}

func TestAFileThatIsMountedAloneIsNotReread(t *testing.T) {
	f := newWorker(t)
	f.addPod("kube-apiserver", clusterCAFile, "--client-ca-file=/host")
	f.startContainer("kube-apiserver", "kube-apiserver")
	f.rewrite(clusterCAFile)
	expect.Equal(t, "stale", f.report().StaticPods[0].Stale, []string{clusterCAFile})
}

func TestAPodThatCannotBeFoundIsListed(t *testing.T) {
	f := newWorker(t)
	f.write(podLogsDir+"/default_other_1/0.log", "")
	f.addPod("vip", kubernetesDir)
	failures := f.open().Report("").Unreadable
	if len(failures) != 1 || !strings.Contains(failures[0].Reason, "whether its pod runs is unknown") {
		t.Errorf("got %+v, want one failure about the pod", failures)
	}
}

func TestParseCgroups(t *testing.T) {
	const uid = "0a1b2c3d-0000-1111-2222-333344445555"
	escaped := strings.ReplaceAll(uid, "-", "_")
	for cgroups, want := range map[string][2]string{
		"0::/system.slice/kubelet.service\n":                               {},
		"9:name=systemd:/\n8:pids:/kubepods/burstable/pod" + uid + "/c1\n": {uid, "c1"},
		"0::/kubepods.slice/kubepods-pod" + escaped + ".slice/c1.scope\n":  {uid, "c1.scope"},
		"0::/system.slice/kubepods-pod" + escaped + ".slice:cri:c1\n":      {uid, "cri:c1"},
		"0::/pod" + strings.Repeat("f", 32) + "/node/pod" + uid + "/c1\n":  {uid, "c1"},
	} {
		pod, container := parseCgroups(cgroups)
		expect.Equal(t, cgroups, [2]string{pod, container}, want)
	}
}

func TestParseStatTakesAnyName(t *testing.T) {
	name, sinceBoot, err := parseStat("7 (a) R (b) S" + strings.Repeat(" 1", 18) + " 250 9\n")
	expect.NoError(t, err)
	expect.Equal(t, "name", name, "a) R (b")
	expect.Equal(t, "start", sinceBoot, 2500*time.Millisecond)
}
