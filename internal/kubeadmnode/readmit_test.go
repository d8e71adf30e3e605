package kubeadmnode

import (
	"crypto/x509"
	"errors"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func (m *machine) readmit() (asksToServe bool, err error) {
	m.writes, m.events, m.signer = 0, nil, m.next
	admission := Admission{Config: &rest.Config{BearerToken: "bootstrap"}, CAs: []*x509.Certificate{m.next.Certificate}}
	return m.node().Readmit(m.impatient(), admission, func(string) {})
}

// absentLayout is a worker that trusts the old CA alone, and the shape that it has once it is back in its cluster.
func absentLayout(t testing.TB) (m *machine, readmitted map[string]string) {
	m = workerLayout(t)
	m.write(kubeletKubeconfig, kubeconfigOf(embeddedCA(m.ca.PEM), referredClient(currentClient)))
	readmitted = onNewCA(m.shape())
	delete(readmitted, currentServer)
	return m.boot(), readmitted
}

func TestReadmit(t *testing.T) {
	for _, lastStep := range []nodestep.Step{nodestep.Report, nodestep.Trust} {
		m, want := absentLayout(t)
		asksToServe, err := m.drive(forward, lastStep).readmit()
		expect.NoError(t, err)
		expect.Equal(t, "asks to serve", asksToServe, true)
		expect.Equal(t, "the node", m.shape(), want)
		expect.Equal(t, "events", m.events, []string{"TERM kubelet"})
		expect.Equal(t, "the token", m.token, "bootstrap")
		expect.Equal(t, "the CSR's labels", m.received[0].Labels, nil)
	}
}

func TestReadmitKeepsAServingCertificateFromTheNewCA(t *testing.T) {
	m, _ := absentLayout(t)
	serving := m.drive(forward, nodestep.Renew).read(currentServer)
	asksToServe, err := m.readmit()
	expect.NoError(t, err)
	expect.Equal(t, "asks to serve", asksToServe, false)
	expect.Equal(t, "the serving certificate", m.read(currentServer), serving)
}

func TestReadmitGoesOnAfterAnyWrite(t *testing.T) {
	for write := 1; ; write++ {
		m, want := absentLayout(t)
		m.powerCutAt = write
		if _, err := m.readmit(); !errors.Is(err, errPowerCut) {
			expect.NoError(t, err)
			expect.Equal(t, "there was a write to cut", write > 1, true)
			return
		}
		m.powerCutAt = 0
		asksToServe, err := m.readmit()
		expect.NoError(t, err)
		expect.Equal(t, "asks to serve", asksToServe, true)
		expect.Equal(t, "the node", m.shape(), want)
		expect.Equal(t, "outdated", m.outdated(), nil)
	}
}

func TestReadmitRefuses(t *testing.T) {
	neverJoined, refused := workerLayout(t), workerLayout(t)
	neverJoined.remove(currentClient)
	refused.createErr = errors.New("connection refused")
	for want, m := range map[string]*machine{
		"this is a control plane": controlPlaneLayout(t),
		"run kubeadm join":        neverJoined,
		"connection refused":      refused,
	} {
		_, err := m.boot().readmit()
		expect.Error(t, err, want)
		expect.Equal(t, "writes", m.writes, 0)
	}
}
