package kubeadmnode

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func forBothRoles(t *testing.T, test func(*testing.T, *machine)) {
	t.Helper()
	layouts := map[string]func(testing.TB) *machine{"control plane": controlPlaneLayout, "worker": workerLayout}
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, layout(t).boot())
		})
	}
}

// The shape covers modes, names in certificates, keys that match, manifests byte by byte, and files left behind.
func TestRotationChangesNothingButTheCA(t *testing.T) {
	forBothRoles(t, func(t *testing.T, m *machine) {
		before, disk := m.shape(), m.disk()
		m.drive(forward, nodestep.CleanUp)
		expect.Equal(t, "the node", m.shape(), onNewCA(before))
		for name, entry := range m.disk() {
			if strings.Contains(entry.Content, m.ca.KeyPEM) {
				t.Errorf("%s still has the old CA's key", name)
			}
		}
		for _, name := range []string{apiServerKey, pkiDir + "/apiserver-kubelet-client.key"} {
			if m.isControlPlane() && m.read(name) == disk[name].Content {
				t.Errorf("%s is not a new key", name)
			}
		}
		if _, err := os.Stat(m.local(stateDir)); err == nil {
			t.Error(stateDir + " is left")
		}
	})
}

func TestEachStepOfAControlPlane(t *testing.T) {
	m := controlPlaneLayout(t).boot()
	type state struct{ ClusterCA, Published, Signer, Serves, Admin, Kubelet string }
	issuer := func(name string) string {
		_, signer, _ := strings.Cut(m.meaningOf(name), " from ")
		return strings.TrimSuffix(signer, " with its key")
	}
	const both, signsOld, signsNew = "<old> <new>", "<old> with its key", "<new> with its key"
	for at, want := range []state{
		{both + " with its key", both, signsOld, "<old>", "<old>", "<old>"},
		{both + " with its key", both, signsOld, "<new>", "<old>", "<old>"},
		{"<new> <old> with its key", both, signsNew, "<new>", "<new>", "<old>"},
		{"<new> <old> with its key", both, signsNew, "<new>", "<new>", "<new>"},
		{signsNew, "<new>", signsNew, "<new>", "<new>", "<new>"},
		{signsNew, "<new>", signsNew, "<new>", "<new>", "<new>"},
	} {
		m.run(forward, m.steps()[at])
		expect.Equal(t, "after "+string(m.steps()[at]), state{
			ClusterCA: m.meaningOf(clusterCAFile),
			Published: m.describe(m.fileInFlag(kcm, "root-ca-file"), ""),
			Signer: m.describe(m.fileInFlag(kcm, "cluster-signing-cert-file"),
				m.fileInFlag(kcm, "cluster-signing-key-file")),
			Serves:  issuer(apiServerCert),
			Admin:   issuer(adminConf),
			Kubelet: issuer(currentClient),
		}, want)
	}
}

func TestDropIsDoneOnlyOnceTheOldCAIsRefused(t *testing.T) {
	m := controlPlaneLayout(t).boot().drive(forward, nodestep.Renew)
	m.alsoAccepts = m.ca.PEM
	expect.Error(t, m.try(forward, nodestep.Drop), "does not refuse a certificate from the CA that was dropped")
	m.alsoAccepts = ""
	m.run(forward, nodestep.Drop)
}

func TestKeysStayPrivate(t *testing.T) {
	forBothRoles(t, func(t *testing.T, m *machine) {
		before := m.disk()
		for _, step := range m.steps() {
			m.run(forward, step)
			report, err := m.node().Report("").Encode()
			expect.NoError(t, err)
			if sealingKey := m.read(sealingKeyFile); m.holdsCAKey(report) || (sealingKey != "" && strings.Contains(report, sealingKey)) {
				t.Errorf("after %s, the report has a private key", step)
			}
			for name, entry := range m.disk() {
				if !m.isControlPlane() && (m.holdsCAKey(entry.Content) || name == sealingKeyFile) {
					t.Errorf("after %s, a worker has a key in %s", step, name)
				}
				_, isOld := before[name]
				isSecret := strings.Contains(entry.Content, "PRIVATE KEY") || within(stateDir, name)
				if isSecret && !isOld && entry.Mode != privateMode {
					t.Errorf("after %s, %s has the mode %v", step, name, entry.Mode)
				}
			}
		}
	})
}

func TestRunningAnyEarlierStepAgainChangesNothing(t *testing.T) {
	forBothRoles(t, func(t *testing.T, m *machine) {
		for at, step := range m.steps() {
			m.run(forward, step)
			before, processes := m.disk(), m.lastPID
			for _, earlier := range m.steps()[:at+1] {
				m.run(forward, earlier)
				what := fmt.Sprintf("%s after %s", earlier, step)
				expect.Equal(t, what, m.disk(), before)
				expect.Equal(t, "the processes started by "+what, m.lastPID-processes, 0)
			}
		}
	})
}

func TestUndoFromEachPhaseAndForwardAgain(t *testing.T) {
	forBothRoles(t, func(t *testing.T, m *machine) {
		before := m.shape()
		for _, step := range m.steps()[:len(m.steps())-1] {
			m.run(forward, step)
			expect.Equal(t, "undone after "+string(step), m.clone(t).drive(back, nodestep.CleanUp).shape(), before)
			again := m.clone(t).drive(back, nodestep.Drop).drive(forward, nodestep.CleanUp)
			expect.Equal(t, "undone after "+string(step)+", and done again", again.shape(), onNewCA(before))
		}
	})
}

func TestStepOutOfOrderIsRefused(t *testing.T) {
	for _, test := range []struct {
		done      nodestep.Step
		direction direction
		step      nodestep.Step
		first     string
	}{
		{nodestep.Report, forward, nodestep.Serve, "trust"},
		{nodestep.Report, forward, nodestep.Sign, "trust"},
		{nodestep.Report, forward, nodestep.Renew, "trust"},
		{nodestep.Report, forward, nodestep.Drop, "trust"},
		{nodestep.Report, forward, nodestep.CleanUp, "drop"},
		{nodestep.Trust, forward, nodestep.Drop, "serve"},
		{nodestep.Serve, forward, nodestep.Drop, "sign"},
		{nodestep.Sign, forward, nodestep.Drop, "renew"},
		{nodestep.Renew, forward, nodestep.CleanUp, "drop"},
		{nodestep.Serve, back, nodestep.Drop, "serve"},
		{nodestep.Drop, back, nodestep.Serve, "trust"},
		{nodestep.Drop, back, nodestep.Drop, "trust"},
		{nodestep.Drop, back, nodestep.CleanUp, "drop"},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			t.Parallel()
			m := controlPlaneLayout(t).boot().drive(forward, test.done)
			expect.Error(t, m.try(test.direction, test.step), "run the step "+test.first+" first")
			expect.Equal(t, "writes", m.writes, 0)
		})
	}
}

func TestStepRefusesBeforeAnyChange(t *testing.T) {
	for name, test := range map[string]struct {
		done, step nodestep.Step
		spoil      func(*machine, *nodestep.Request)
		want       string
	}{
		"another cluster": {step: nodestep.Trust, want: "a node of another cluster",
			spoil: func(m *machine, r *nodestep.Request) { r.From = testcert.NewCA(m.t, "kubernetes").Certificate.Raw }},
		"the request of a report": {step: nodestep.Trust, want: "not for this step",
			spoil: func(_ *machine, r *nodestep.Request) { *r = nodestep.Request{Node: "w1"} }},
		"a damaged journal": {step: nodestep.Trust, want: journalFile + " cannot be read",
			spoil: func(m *machine, _ *nodestep.Request) { m.write(journalFile, "[{") }},
		"a step that is running": {step: nodestep.Trust, want: "another step is running",
			spoil: func(m *machine, _ *nodestep.Request) {
				unlock, err := m.node().lock()
				expect.NoError(m.t, err)
				m.t.Cleanup(unlock)
			}},
		"a flag in two words": {step: nodestep.Trust, want: "in a form that cannot be edited",
			spoil: func(m *machine, _ *nodestep.Request) {
				m.write(manifestFile(kcm), strings.Replace(m.read(manifestFile(kcm)), "cert-file=", "cert-file\n    - ", 1))
			}},
		"a key that is sealed to another node": {done: nodestep.Trust, step: nodestep.Serve, want: "sealed to another key",
			spoil: func(m *machine, _ *nodestep.Request) { m.write(sealingKeyFile, strings.Repeat("ab", 32)) }},
		"the key of another CA": {done: nodestep.Trust, step: nodestep.Sign, want: "sealed to another key",
			spoil: func(m *machine, r *nodestep.Request) {
				r.SealedKey = m.seal(testcert.NewCA(m.t, "next"))
			}},
		"no flag for a key": {done: nodestep.Trust, step: nodestep.Serve, want: "no flag names the key of " + apiServerCert,
			spoil: func(m *machine, _ *nodestep.Request) {
				m.write(manifestFile(apiServer), strings.Replace(m.read(manifestFile(apiServer)), "tls-private-key", "x", 1))
			}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := controlPlaneLayout(t).boot().drive(forward, test.done)
			request := m.requestFor(forward, test.step)
			test.spoil(m, &request)
			expect.Error(t, m.tryRequest(test.step, request), test.want)
			expect.Equal(t, "writes", m.writes, 0)
		})
	}
}

func TestCheckName(t *testing.T) {
	node := workerLayout(t).boot().node()
	expect.NoError(t, node.CheckName("w1"))
	expect.Error(t, node.CheckName("w2"), "for the node w2, and this is w1")
}

func TestOtherPeoplesFilesStayAsTheyAre(t *testing.T) {
	m := controlPlaneLayout(t)
	// Every kubeadm cluster's CA has this name.
	other := testcert.NewCA(t, "kubernetes")
	credential := embeddedClient(m.leaf(other, "system:masters/admin"))
	theirs := map[string]string{
		kubernetesDir + "/other.conf":        kubeconfigOf(embeddedCA(other.PEM), credential),
		kubernetesDir + "/behind-proxy.conf": kubeconfigOf("", embeddedClient(m.leaf(testcert.NewCA(t, "kubernetes"), "me"))),
		kubernetesDir + "/admin.conf.bak":    m.read(adminConf),
		pkiDir + "/backup/ca.crt":            m.ca.PEM,
		pkiDir + "/backup/apiserver.crt":     m.read(apiServerCert),
		pkiDir + "/backup/kubelet.pem":       m.read(currentClient),
	}
	for _, name := range []string{"sa.key", "etcd/ca.crt", "etcd/peer.crt", "front-proxy-client.key"} {
		theirs[pkiDir+"/"+name] = m.read(pkiDir + "/" + name)
	}
	for name, content := range theirs {
		m.write(name, content)
	}
	m.boot().drive(forward, nodestep.CleanUp)
	for name := range theirs {
		expect.Equal(t, name, m.read(name), theirs[name])
	}
}

func TestLinksAndReferencesAreKept(t *testing.T) {
	m := controlPlaneLayout(t)
	m.write("/secrets/ca.key", m.ca.KeyPEM)
	m.link(nodestep.CAKeyFile, "/secrets/ca.key")
	m.write("/secrets/trusted.crt", m.ca.PEM)
	m.writeLeaf("/secrets/backup", m.ca, "backup")
	m.write("/secrets/monitor.pem", m.pair(m.ca, "monitor"))
	m.write(kubernetesDir+"/backup.conf", kubeconfigOf("certificate-authority: /secrets/trusted.crt",
		"client-certificate: /secrets/backup.crt, client-key: /secrets/backup.key"))
	m.write(kubernetesDir+"/monitor.conf",
		kubeconfigOf("certificate-authority: pki/ca.crt", referredClient("/secrets/monitor.pem")))
	before := m.boot().shape()
	m.drive(forward, nodestep.Drop)
	expect.Equal(t, "undone", m.clone(t).drive(back, nodestep.CleanUp).shape(), before)
	expect.Equal(t, "rotated", m.drive(forward, nodestep.CleanUp).shape(), onNewCA(before))
}

func TestControlPlaneThatJoinsInMidRotation(t *testing.T) {
	for name, join := range map[string]func(*machine) *machine{
		"before sign": func(m *machine) *machine { return m.joinedLayout(m.ca, m.ca.PEM+m.next.PEM) },
		"after sign":  func(m *machine) *machine { return m.joinedLayout(m.next, m.next.PEM+m.ca.PEM) },
		"with no stand-ins in kubeadm-config": func(m *machine) *machine {
			m.write(clusterCAFile, m.ca.PEM+m.next.PEM)
			return m
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := controlPlaneLayout(t)
			usual := m.shape()
			join(m).boot()
			expect.Error(t, m.whyKCMCannotStart())
			m.drive(forward, nodestep.Trust)
			expect.NoError(t, m.whyKCMCannotStart())
			expect.Equal(t, "what it publishes", m.fileInFlag(kcm, "root-ca-file"), m.ca.PEM+m.next.PEM)
			expect.Equal(t, "rotated", m.drive(forward, nodestep.CleanUp).shape(), onNewCA(usual))
		})
	}
}

func TestUndoOnAControlPlaneThatNeverHadTheOldKey(t *testing.T) {
	m := controlPlaneLayout(t)
	usual := m.shape()
	m.joinedLayout(m.next, m.next.PEM+m.ca.PEM).boot().drive(back, nodestep.Trust)
	kept := replacedFile(rotationID, nodestep.CAKeyFile)
	expect.Error(t, m.try(back, nodestep.Serve), "joined in mid-rotation", kept)
	m.write(kept, m.ca.KeyPEM)
	expect.Equal(t, "undone", m.drive(back, nodestep.CleanUp).shape(), usual)
}
