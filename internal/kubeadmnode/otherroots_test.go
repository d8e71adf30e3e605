package kubeadmnode

import (
	"encoding/base64"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// This file tests the steps for the etcd CA, the front-proxy CA and the service-account key.

func rotating(t *testing.T, kind nodestep.Kind) *machine {
	m := controlPlaneLayout(t)
	m.kind, m.others = kind, "healthy healthy"
	return m.boot()
}

func forOtherKinds(t *testing.T, test func(*testing.T, *machine)) {
	for _, kind := range []nodestep.Kind{nodestep.EtcdCA, nodestep.FrontProxyCA, nodestep.AccountKey} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, rotating(t, kind))
		})
	}
}

func TestOtherRotationsChangeAndRestartOnlyWhatIsTheirs(t *testing.T) {
	forOtherKinds(t, func(t *testing.T, m *machine) {
		before, disk := m.shape(), m.disk()
		var restarts, changed []string
		for _, step := range m.steps() {
			m.run(forward, step)
			for _, event := range m.events {
				if pod, isRestart := strings.CutPrefix(event, "TERM "); isRestart {
					restarts = append(restarts, string(step)+" "+pod)
				}
			}
		}
		for name, entry := range m.disk() {
			if entry != disk[name] {
				changed = append(changed, strings.TrimPrefix(name, pkiDir+"/"))
			}
		}
		slices.Sort(changed)
		expect.Equal(t, "the node", m.shape(), onNewCA(before))
		expect.Equal(t, "changed", strings.Join(changed, " "), map[nodestep.Kind]string{
			nodestep.EtcdCA: "apiserver-etcd-client.crt apiserver-etcd-client.key etcd/ca.crt etcd/ca.key " +
				"etcd/healthcheck-client.crt etcd/healthcheck-client.key etcd/peer.crt etcd/peer.key etcd/server.crt etcd/server.key",
			nodestep.FrontProxyCA: "front-proxy-ca.crt front-proxy-ca.key front-proxy-client.crt front-proxy-client.key",
			nodestep.AccountKey:   "sa.key sa.pub",
		}[m.kind])
		expect.Equal(t, "restarts", strings.Join(restarts, ", "), map[nodestep.Kind]string{
			nodestep.EtcdCA: "trust etcd, trust kube-apiserver, trust kubelet, sign etcd, sign kube-apiserver, sign kubelet, " +
				"drop etcd, drop kube-apiserver, drop kubelet",
			nodestep.AccountKey: "trust kube-apiserver, trust kubelet, sign kube-apiserver, sign kube-controller-manager, " +
				"sign kubelet, drop kube-apiserver, drop kubelet",
		}[m.kind])
	})
}

func TestOtherRotationsGoOnOrBackAfterAnyWrite(t *testing.T) {
	forOtherKinds(t, func(t *testing.T, m *machine) {
		before := m.shape()
		for _, step := range m.steps()[:3] {
			cutAtEachWrite(t, m, forward, step, func(t *testing.T, cut *machine) {
				expect.Equal(t, "undone", cut.clone(t).drive(back, nodestep.CleanUp).shape(), before)
				expect.Equal(t, "done", cut.boot().drive(forward, nodestep.CleanUp).shape(), onNewCA(before))
			})
			m.run(forward, step)
		}
	})
}

func TestOtherStepsOutOfOrderAreRefused(t *testing.T) {
	forOtherKinds(t, func(t *testing.T, m *machine) {
		expect.Error(t, m.try(forward, nodestep.Sign), "run the step trust first")
		m.run(forward, nodestep.Trust)
		expect.Error(t, m.try(forward, nodestep.Drop), "run the step sign first")
		expect.Error(t, m.try(forward, nodestep.CleanUp), "run the step drop first")
	})
}

func TestOtherDropsAreDoneOnlyOnceTheOldCAIsRefused(t *testing.T) {
	for _, kind := range []nodestep.Kind{nodestep.EtcdCA, nodestep.FrontProxyCA} {
		m := rotating(t, kind).drive(forward, nodestep.Sign)
		m.alsoAccepts = m.otherRoots[kind].PEM
		expect.Error(t, m.try(forward, nodestep.Drop), "does not refuse a certificate from the CA that was dropped")
	}
}

func TestAnotherVerifyingKeyStays(t *testing.T) {
	m := rotating(t, nodestep.AccountKey)
	other := string(pki.RootOfKey(testcert.NewCA(t, "other").Certificate.PublicKey).PEM())
	m.write(pkiDir+"/sa.pub", other+m.read(pkiDir+"/sa.pub"))
	m.boot().drive(forward, nodestep.CleanUp)
	expect.Equal(t, "sa.pub", m.meaningOf(pkiDir+"/sa.pub"), other+"<new> ")
}

func TestASigningKeyWithAnotherUseIsNotReplaced(t *testing.T) {
	for flag, file := range map[string]string{"tls-private-key-file": apiServerKey, "service-account-key-file": pkiDir + "/sa.pub"} {
		m := rotating(t, nodestep.AccountKey)
		m.link(file, pkiDir+"/sa.key")
		expect.Error(t, m.try(forward, nodestep.Trust), "signs tokens, and --"+flag+" uses it too")
		expect.Equal(t, "writes", m.writes, 0)
	}
}

const podUID = "0a1b2c3d-0000-4000-8000-000000000001"

// putToken gives a pod a token as the kubelet does.
func (m *machine) putToken(uid, volume string, signer *testcert.Pair, boundTo string) {
	part := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	claims := fmt.Sprintf(`{"kubernetes.io": {"namespace": "a", "serviceaccount": {"name": "b"}, "pod": {"name": "web", "uid": %q}}}`, boundTo)
	dir := path.Join(kubeletRootDir, "pods", uid, "volumes/kubernetes.io~projected", volume)
	m.write(dir+"/..2030/token", part(`{"kid": "`+m.rootOf(signer).KeyID()+`"}`)+"."+part(claims)+".signature")
	m.link(dir+"/..data", "..2030")
}

func TestReissueIsDoneOnlyOnceNoRunningPodHasAnOldToken(t *testing.T) {
	m := rotating(t, nodestep.AccountKey)
	old, next := m.cas(forward)
	m.spawn("web", "/kubepods/besteffort/pod"+podUID+"/container")
	m.putToken(podUID, "access", old, podUID)
	m.putToken(podUID, "from-a-secret", old, "another pod")
	m.putToken("finished", "access", old, "finished")
	expect.Error(t, m.try(forward, nodestep.Reissue), "the kubelet has been restarted, and yet 1 of its pods", "a/web")
	expect.Equal(t, "events", m.events, []string{"TERM kubelet"})
	report, err := m.node().Report("").Encode()
	expect.NoError(t, err)
	expect.Unreachable(t, report, "signature")

	m.putToken(podUID, "access", next, podUID)
	m.run(forward, nodestep.Reissue)
	expect.Equal(t, "events", m.events, nil)
}
