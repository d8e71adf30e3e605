package kubeadmnode

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certificatesv1client "k8s.io/client-go/kubernetes/typed/certificates/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// This file brings a fixture to life: its clock runs, its kubelet starts static pods, and its cluster signs CSRs.

// machine is the host of a node in a test.
type machine struct {
	*fixture
	// kind is what is being rotated, and next takes its place. otherRoots has the kinds besides the cluster's CA.
	kind       nodestep.Kind
	next       *testcert.Pair
	otherRoots map[nodestep.Kind]*testcert.Pair
	csrAPI
	etcdCluster

	running map[string]program
	// events has each restart and each request to the node's API server, in order.
	events []string
	// writes counts the writes, and powerCutAt is the first that fails, if that is above zero.
	writes, powerCutAt int
	// ignoresTERM and staysDown each name a program.
	ignoresTERM, staysDown string
	// alsoAccepts has CAs that the node's servers trust, whatever their files say.
	alsoAccepts string
}

// program is the kubelet or a static pod.
type program struct {
	procDir string
	// loaded has the files that it has read at its start, and will not read again.
	loaded map[string]string
}

var errPowerCut = errors.New("the power is cut")

func newMachine(f *fixture, next *testcert.Pair) *machine {
	return &machine{fixture: f, next: next, running: map[string]program{}}
}

// boot starts all programs anew.
func (m *machine) boot() *machine {
	for name := range m.running {
		m.end(name)
	}
	m.supervise()
	m.events = nil
	return m
}

// clone returns a machine that has booted from a copy of this machine's disk.
func (m *machine) clone(t testing.TB) *machine {
	copied := newMachine(&fixture{t: t, dir: t.TempDir(), made: time.Now(), ca: m.ca}, m.next)
	copied.kind, copied.otherRoots, copied.etcdCluster = m.kind, m.otherRoots, m.etcdCluster
	copied.restore(m.disk())
	return copied.boot()
}

func (m *machine) node() *Node {
	node := m.open()
	node.host = m
	// A step reads the clock whenever it looks at the processes, which is the moment for the kubelet to act.
	node.now = func() time.Time {
		m.supervise()
		now := time.Now()
		m.write("/proc/uptime", fmt.Sprintf("%f 1.00\n", (uptime+now.Sub(m.made)).Seconds()))
		return now
	}
	return node
}

// supervise starts what does not run, and replaces each pod whose manifest has changed.
func (m *machine) supervise() {
	m.launch("kubelet")
	manifests, _ := os.ReadDir(m.local(manifestsDir))
	for _, entry := range manifests {
		name, manifest := strings.TrimSuffix(entry.Name(), ".yaml"), path.Join(manifestsDir, entry.Name())
		if running, runs := m.running[name]; runs && running.loaded[manifest] != m.read(manifest) {
			m.events = append(m.events, "replace "+name)
			m.end(name)
		}
		m.launch(name)
	}
}

func (m *machine) launch(name string) {
	if _, runs := m.running[name]; runs || name == m.staysDown {
		return
	}
	if name == "kubelet" {
		m.running[name] = program{m.spawn(name, "/system.slice/kubelet.service"), m.load(name)}
		return
	}
	if name == kcm && m.whyKCMCannotStart() != nil {
		return
	}
	uid := fmt.Sprintf("%032x", name)[:32]
	m.write(podLogsDir+"/kube-system_"+name+"-w1_"+uid+"/0.log", "")
	cgroup := fmt.Sprintf("/kubepods/burstable/pod%s/container%d", uid, m.lastPID)
	m.running[name] = program{m.spawn(name, cgroup), m.load(name)}
}

func (m *machine) end(name string) {
	m.remove(m.running[name].procDir)
	delete(m.running, name)
}

var readOnceFlag = regexp.MustCompile(`--(?:kubeconfig|root-ca-file|kubelet-certificate-authority|\S*trusted-ca-file|etcd-cafile|service-account-\S*file)=(\S+)`)

// load returns the files that a program reads only at its start.
func (m *machine) load(name string) map[string]string {
	names := []string{kubeletKubeconfig, currentClient, currentServer}
	if name != "kubelet" {
		names = []string{manifestFile(name)}
		for _, match := range readOnceFlag.FindAllStringSubmatch(m.read(manifestFile(name)), -1) {
			names = append(names, match[1])
		}
	}
	loaded := map[string]string{}
	for _, file := range names {
		loaded[file] = m.read(file)
	}
	return loaded
}

// outdated returns the programs that hold a file as it no longer is.
func (m *machine) outdated() (names []string) {
	for name, running := range m.running {
		if !maps.Equal(running.loaded, m.load(name)) {
			names = append(names, name)
		}
	}
	return names
}

// fileInFlag returns the content of the file that a static pod's flag names.
func (m *machine) fileInFlag(pod, flag string) string {
	return m.read(regexp.MustCompile(`--` + flag + `[=\s-]+(/\S+)`).FindStringSubmatch(m.read(manifestFile(pod)))[1])
}

func (m *machine) whyKCMCannotStart() error {
	switch {
	case strings.Count(m.fileInFlag(kcm, "cluster-signing-cert-file"), "BEGIN CERTIFICATE") != 1:
		return errors.New("kube-controller-manager has not exactly one certificate to sign with")
	case m.fileInFlag(kcm, "cluster-signing-key-file") == "" || m.fileInFlag(kcm, "root-ca-file") == "":
		return errors.New("kube-controller-manager lacks a file")
	}
	return nil
}

func (m *machine) beforeWrite() error {
	m.writes++
	if m.powerCutAt > 0 && m.writes >= m.powerCutAt {
		return errPowerCut
	}
	m.passLastStart()
	return nil
}

func (m *machine) signal(target process, signal syscall.Signal) error {
	for name, running := range m.running {
		if running.procDir != path.Join(procDir, strconv.Itoa(target.pid)) {
			continue
		}
		m.events = append(m.events, map[syscall.Signal]string{syscall.SIGTERM: "TERM ", syscall.SIGKILL: "KILL "}[signal]+name)
		if signal == syscall.SIGKILL || name != m.ignoresTERM {
			m.end(name)
		}
		return nil
	}
	return errors.New("no such process")
}

func (m *machine) systemctl(_ context.Context, args ...string) error {
	m.events = append(m.events, "systemctl "+strings.Join(args, " "))
	m.end("kubelet")
	return nil
}

// get succeeds if the node's API server runs, and has a certificate that the client accepts.
func (m *machine) get(_ context.Context, config *rest.Config, path string) error {
	m.events = append(m.events, "GET "+config.Host+path)
	if path == "/health" {
		return m.etcdHealth(config)
	}
	if _, runs := m.running[apiServer]; !runs {
		return errors.New("connection refused")
	}
	served, err := tls.X509KeyPair([]byte(m.read(apiServerCert)), []byte(m.read(apiServerKey)))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(config.CAData)
	_, err = served.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: config.ServerName})
	if client, _ := tls.X509KeyPair(config.CertData, config.KeyData); err == nil && client.Leaf != nil {
		// Only a front proxy adds a header.
		trusted := map[bool]string{false: clusterCAFile, true: pkiDir + "/front-proxy-ca.crt"}[config.WrapTransport != nil]
		return m.authenticate(client.Leaf, m.read(trusted))
	}
	return err
}

// authenticate verifies a client as the API server does.
func (m *machine) authenticate(client *x509.Certificate, trusted string) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(trusted + m.alsoAccepts))
	_, err := client.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err != nil {
		return apierrors.NewUnauthorized("")
	}
	return nil
}

func (m *machine) csrs(config *rest.Config) (certificatesv1client.CertificateSigningRequestInterface, error) {
	m.test, m.token = m.t, config.BearerToken
	return &m.csrAPI, nil
}

// csrAPI answers each CSR at once.
type csrAPI struct {
	certificatesv1client.CertificateSigningRequestInterface
	test testing.TB
	// signer is nil if nothing is signed.
	signer    *testcert.Pair
	createErr error
	verdict   []certificatesv1.CertificateSigningRequestCondition

	token    string
	received []*certificatesv1.CertificateSigningRequest
}

func (a *csrAPI) Create(
	_ context.Context, csr *certificatesv1.CertificateSigningRequest, _ metav1.CreateOptions,
) (*certificatesv1.CertificateSigningRequest, error) {
	if a.createErr != nil {
		return nil, a.createErr
	}
	csr = csr.DeepCopy()
	csr.Name = csr.GenerateName + strconv.Itoa(len(a.received))
	csr.Status.Conditions = a.verdict
	a.received = append(a.received, csr)
	if a.signer == nil {
		return csr, nil
	}
	block, _ := pem.Decode(csr.Spec.Request)
	request, err := x509.ParseCertificateRequest(block.Bytes)
	expect.NoError(a.test, err)
	template := leafTemplate(request.Subject, request.DNSNames...)
	template.IPAddresses = request.IPAddresses
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	if slices.Contains(csr.Spec.Usages, certificatesv1.UsageServerAuth) {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.signer.Certificate, request.PublicKey,
		a.signer.TLS().PrivateKey)
	csr.Status.Certificate = []byte(pemOf("CERTIFICATE", der))
	return csr, err
}

func (a *csrAPI) Get(context.Context, string, metav1.GetOptions) (*certificatesv1.CertificateSigningRequest, error) {
	return a.received[len(a.received)-1], nil
}
