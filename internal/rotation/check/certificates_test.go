package check

import (
	"fmt"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// beforeDrop publishes both CAs, and has the API servers accept clients of both.
func (f *fixture) beforeDrop() {
	f.verifyClientsBy(f.both())
	f.publishBoth()
	f.question.Before = Drop
}

func csr(name string, certificate *testcert.Pair) *certificatesv1.CertificateSigningRequest {
	return &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status:     certificatesv1.CertificateSigningRequestStatus{Certificate: []byte(certificate.PEM)},
	}
}

// auditLog is a log to which a test adds calls.
type auditLog struct {
	f     *fixture
	lines string
	// agent is the user agent of the calls that follow.
	agent string
}

// call logs a call from an address, and lets a minute pass.
func (l *auditLog) call(client *testcert.Pair, address string) {
	id := fmt.Sprintf(`{"authentication.kubernetes.io/credential-id": ["X509SHA256=%s"]}`, bundle.Fingerprint(client.Certificate))
	l.add(client.Certificate.Subject.CommonName, id, address)
}

func (l *auditLog) add(user, extra, address string) {
	l.lines += fmt.Sprintf(`{"kind": "Event", "apiVersion": "audit.k8s.io/v1", "user": {"username": %q, "extra": %s}, `+
		`"sourceIPs": [%q], "userAgent": %q, "requestReceivedTimestamp": %q}`+"\n",
		user, extra, address, l.agent, time.Now().UTC().Format(metav1.RFC3339Micro))
	l.f.question.AuditLogs = &auditlog.Logs{Paths: []string{testcert.File(l.f.t, l.lines)}}
	time.Sleep(time.Minute)
}

func TestKubeletsNeedCertificatesFromTheNewCA(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.beforeDrop()
		serving := func(name string, signer *testcert.Pair) *corev1.Node {
			report := f.report(name, f.both(), f.new)
			file := nodereport.File{Path: "/serving.pem", Role: nodereport.KubeletServing, Certificate: f.facts(signer.Server(t))}
			report.Files = append(report.Files, file)
			return f.reporting(report)
		}
		f.Put(down(f.reporting(f.report("off", f.both(), f.old))), serving("old", f.old), serving("new", f.new),
			serving("self-signed", testcert.NewCA(t, "self-signed")))
		report := f.expect("client-certificates blocked: off, /client.pem", "serving-certificates blocked: old, /serving.pem")
		f.expectText(report, "client-certificates", "system:node:off is from the old CA, and off is down", "renew it")

		f.Put(serving("off", f.new), serving("old", f.new))
		f.expect()
	})
}

func TestTheAnnotationSaysNothingOfCertificates(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.beforeDrop()
		f.Put(node("w1", bundle.Fingerprint(f.new.Certificate)))
		f.expect("client-certificates unknown: w1", "serving-certificates unknown: w1")

		// This API server does not verify kubelets.
		controlPlane := f.reporting(f.report("cp1", f.both(), f.new))
		controlPlane.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		f.Put(controlPlane)
		f.expect("client-certificates unknown: w1")

		f.question.Ignore = append(f.question.Ignore, "nodes")
		f.expect()
	})
}

func TestKeptCertificatesMustBeFromTheNewCA(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.beforeDrop()
		keep := func(signer *testcert.Pair) string {
			path := testcert.File(t, kubeconfigFor(ownAddress, f.both(), signer.Client(t, "admin").PEM))
			f.question.KubeconfigFiles = []string{path}
			f.Put(secret("deployer", "config", kubeconfigFor(ownAddress, f.both(), signer.Client(t, "deployer").PEM)))
			f.Put(secret("webhook", "tls.crt", signer.Server(t).PEM))
			return path
		}
		path := keep(f.old)
		f.expect("client-certificates blocked: "+path+" a/deployer, config", "serving-certificates blocked: a/webhook, tls.crt")
		keep(f.new)
		f.expect()
	})
}

func TestASeparateClientCAIsNoOffender(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		clientCA := testcert.NewCA(t, "k3s-client-ca")
		f.verifyClientsBy(clientCA.PEM)
		f.publish(f.new.PEM, "kube-system", "a")
		time.Sleep(time.Hour)
		f.Put(secret("deployer", "config", kubeconfigFor(ownAddress, f.new.PEM, clientCA.Client(t, "deployer").PEM)))
		(&auditLog{f: f}).call(clientCA.Client(t, "admin"), "192.0.2.1")
		f.question.Before = Finish
		f.expectWarning(f.expect(), "a CA of their own")
	})
}

func TestACSRCountsUntilItsHolderHasAnother(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.beforeDrop()
		old, renewed := f.old.Client(t, "robot"), f.new.Client(t, "robot")
		f.Put(csr("robot", old), csr("gone", f.old.Client(t, "system:node:gone")), csr("w1", f.old.Client(t, "system:node:w1")))
		time.Sleep(time.Minute)
		f.Put(f.reporting(f.report("w1", f.both(), f.new)))
		f.expect("client-certificates blocked: csr/robot")
		f.Put(csr("robot-2", renewed))
		f.expect()

		log := &auditLog{f: f}
		log.call(old, "192.0.2.1")
		f.expectText(f.expect("client-certificates blocked: csr/robot"), "client-certificates", "1m0s ago by 192.0.2.1", "")
		log.call(renewed, "192.0.2.1")
		f.expect()
	})
}

func TestACertificateThatCalledBeforeTheNewCASignedIsOld(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.beforeDrop()
		name := func(client *testcert.Pair) string {
			return fmt.Sprintf("%s (SHA-256 %.12s)", client.Certificate.Subject.CommonName, bundle.Fingerprint(client.Certificate))
		}
		log := &auditLog{f: f}
		laptop := f.old.Client(t, "admin")
		log.call(laptop, "192.0.2.1")
		log.call(f.old.Client(t, "admin"), "192.0.2.9")
		log.call(f.old.Client(t, "system:node:cp1"), "192.0.2.200")

		// The node's own admin.conf is renewed, and its copy on the laptop is not.
		report := f.report("cp1", f.both(), f.new)
		report.Files[0].Certificate, report.Files[0].Changed = f.facts(f.new.Client(t, "admin")), time.Now()
		cp1 := f.reporting(report)
		cp1.Status.Addresses = []corev1.NodeAddress{{Address: "192.0.2.9"}}
		f.Put(cp1)
		f.expect("client-certificates blocked: " + name(laptop))

		log.call(f.new.Client(t, "admin"), "192.0.2.1")
		f.expectWarning(f.expect(), "taken to be from the new CA")

		stranger := f.new.Client(t, "stranger")
		log.call(stranger, "192.0.2.2")
		f.expect("client-certificates unknown: " + name(stranger))
		f.question.KubeconfigFiles = []string{testcert.File(t, kubeconfigFor(ownAddress, f.both(), stranger.PEM))}
		f.expect()
	})
}

func TestKubeadmInitsCallThroughALoadBalancerIsFromItsNode(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		const user, loadBalancer = "kubernetes-super-admin", "192.0.2.254"
		f.beforeDrop()
		old := f.old.Client(t, user)
		log := &auditLog{f: f, agent: "kubeadm/v1.34.3 (linux/amd64)"}
		log.call(old, loadBalancer)
		renew := func() {
			report := f.report("cp1", f.both(), f.new)
			report.Files[0].Certificate = f.facts(f.new.Client(t, user))
			report.Files[0].Changed = time.Now()
			f.Put(f.reporting(report))
		}
		renew()
		f.expect()

		// Any other program may have called with a copy.
		log.agent = "kubectl/v1.34.3"
		log.call(old, loadBalancer)
		renew()
		f.expect(fmt.Sprintf("client-certificates blocked: %s (SHA-256 %.12s)", user, bundle.Fingerprint(old.Certificate)))
	})
}

func TestALogWithoutFingerprintsIsNoEvidence(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.beforeDrop()
		(&auditLog{f: f}).add("admin", "{}", "192.0.2.1")
		f.expect("client-certificates unknown: --audit-log")
	})
}
