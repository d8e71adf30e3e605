package kubeadmnode

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

const (
	adminConf     = kubernetesDir + "/admin.conf"
	currentClient = kubeletCertDir + "/kubelet-client-current.pem"
	kubeletCert   = kubeletCertDir + "/kubelet.crt"
	kubeletConfig = "kind: KubeletConfiguration\nstaticPodPath: " + manifestsDir + "\nrotateCertificates: true\n" +
		"authentication: {x509: {clientCAFile: " + clusterCAFile + "}}\n"

	// uptime is how long the node has been up when its fixture is made. Its clock stands still from then on.
	uptime = 1000 * time.Second
)

// fixture is a node in a temporary directory, with a /proc of plain files.
type fixture struct {
	t       testing.TB
	dir     string
	made    time.Time
	ca      *testcert.Pair
	lastPID int
	// lastStart is zero once the file system's clock has passed it.
	lastStart time.Time
}

// newWorker returns the node w1 as `kubeadm join` leaves it, with no process running.
func newWorker(t testing.TB) *fixture {
	t.Helper()
	f := &fixture{t: t, dir: t.TempDir(), made: time.Now(), ca: testcert.NewCA(t, "kubernetes")}
	f.write("/proc/uptime", fmt.Sprintf("%.2f 1.00\n", uptime.Seconds()))
	f.write(kubeletConfigFile, kubeletConfig)
	f.write(clusterCAFile, f.ca.PEM)
	f.write(kubeletKubeconfig, kubeconfigOf(embeddedCA(f.ca.PEM), referredClient(currentClient)))
	f.write(kubeletCert, testcert.NewCA(t, "w1-ca@1700000000").Server(t).PEM)
	f.storeClientCertificate(f.ca)
	return f
}

func (f *fixture) local(name string) string { return filepath.Join(f.dir, name) }

func (f *fixture) write(name, content string) {
	f.t.Helper()
	expect.NoError(f.t, os.MkdirAll(filepath.Dir(f.local(name)), 0o700))
	expect.NoError(f.t, os.WriteFile(f.local(name), []byte(content), 0o600))
}

func (f *fixture) remove(name string) {
	f.t.Helper()
	expect.NoError(f.t, os.RemoveAll(f.local(name)))
}

func (f *fixture) link(name, destination string) {
	f.t.Helper()
	f.remove(name)
	expect.NoError(f.t, os.Symlink(destination, f.local(name)))
}

// rewrite writes a file again with the content that it has.
func (f *fixture) rewrite(name string) {
	f.t.Helper()
	content, err := os.ReadFile(f.local(name))
	expect.NoError(f.t, err)
	f.write(name, string(content))
}

// storeClientCertificate does what the kubelet does with a new certificate, and returns the path of the file.
func (f *fixture) storeClientCertificate(ca *testcert.Pair) string {
	f.t.Helper()
	name := path.Join(kubeletCertDir, time.Now().Format("kubelet-client-2006-01-02-15-04-05.pem"))
	certificate, key := newClient(f.t, ca, "system:node:w1")
	f.write(name, certificate+key)
	f.link(currentClient, name)
	return name
}

// start adds a process that starts after all writes so far, and before any later one. It returns its /proc/PID.
func (f *fixture) start(name, cgroup string, args ...string) string {
	f.t.Helper()
	dir := f.spawn(name, cgroup, args...)
	f.passLastStart()
	return dir
}

// spawn adds a process that starts after all writes so far. It returns its /proc/PID.
func (f *fixture) spawn(name, cgroup string, args ...string) string {
	f.t.Helper()
	f.lastStart = time.Now()
	sinceBoot := uptime + f.lastStart.Sub(f.made)
	f.lastPID++
	dir := path.Join(procDir, strconv.Itoa(f.lastPID))
	f.write(dir+"/stat", fmt.Sprintf("%d (%s) S%s %d 0\n", f.lastPID, name, strings.Repeat(" 0", 18), sinceBoot/tick))
	f.write(dir+"/cgroup", "0::"+cgroup+"\n")
	f.write(dir+"/cmdline", strings.Join(append([]string{name}, args...), "\x00")+"\x00")
	return dir
}

// passLastStart returns once a write counts as later than the start of every process.
func (f *fixture) passLastStart() {
	f.t.Helper()
	if f.lastStart.IsZero() {
		return
	}
	expect.Eventually(f.t, "the file system's clock has passed the start", func() bool {
		f.write("/clock", "now")
		info, err := os.Stat(f.local("/clock"))
		return err == nil && changedSince(info.ModTime(), f.lastStart)
	})
	f.lastStart = time.Time{}
}

func (f *fixture) startKubelet(args ...string) string {
	f.t.Helper()
	return f.start("kubelet", "/system.slice/kubelet.service", args...)
}

// startContainer starts a container of a static pod in kube-system.
func (f *fixture) startContainer(pod, program string) string {
	f.t.Helper()
	uid := fmt.Sprintf("%032x", pod)[:32]
	f.write(podLogsDir+"/kube-system_"+pod+"-w1_"+uid+"/0.log", "")
	return f.start(program, fmt.Sprintf("/kubepods/burstable/pod%s/container%d", uid, f.lastPID))
}

// addPod writes a static pod in kube-system, whose one container mounts a path of the node at /host.
func (f *fixture) addPod(name, mounted string, args ...string) {
	f.t.Helper()
	f.write(manifestsDir+"/"+name+".yaml", manifestOf(name, mounted, args...))
}

func manifestOf(name, mounted string, args ...string) string {
	return fmt.Sprintf(`{kind: Pod, metadata: {name: %[1]s, namespace: kube-system}, spec: {
  containers: [{name: %[1]s, args: [%[3]s], volumeMounts: [{name: files, mountPath: /host}]}],
  volumes: [{name: files, hostPath: {path: %[2]s}}]}}`, name, mounted, strings.Join(args, ", "))
}

func (f *fixture) open() *Node {
	f.t.Helper()
	node, err := Open(f.dir)
	expect.NoError(f.t, err)
	node.now = func() time.Time { return f.made }
	return node
}

// report returns the report of a node on which everything can be read.
func (f *fixture) report() *nodereport.Report {
	f.t.Helper()
	report := f.open().Report("")
	expect.Equal(f.t, "unreadable", report.Unreadable, nil)
	return report
}

func fileAt(t testing.TB, report *nodereport.Report, name string, role nodereport.Role) nodereport.File {
	t.Helper()
	for _, file := range report.Files {
		if file.Path == name && file.Role == role {
			return file
		}
	}
	t.Fatalf("the report has no %s at %s, only %v", role, name, rolesIn(report))
	return nodereport.File{}
}

func rolesIn(report *nodereport.Report) (roles []string) {
	for _, file := range report.Files {
		roles = append(roles, file.Path+" "+string(file.Role))
	}
	return roles
}

// kubeconfigOf takes the fields of the cluster and of the user, in YAML's flow style.
func kubeconfigOf(cluster, user string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: here, cluster: {server: "https://127.0.0.1:1", %s}}]
users: [{name: me, user: {%s}}]
contexts: [{name: default-context, context: {cluster: here, user: me}}]
current-context: default-context
`, cluster, user)
}

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func embeddedCA(bundle string) string { return "certificate-authority-data: " + encode(bundle) }

func embeddedClient(certificate, key string) string {
	return "client-certificate-data: " + encode(certificate) + ", client-key-data: " + encode(key)
}

func referredClient(name string) string {
	return "client-certificate: " + name + ", client-key: " + name
}

// newClient returns a client certificate and its key, in PEM.
func newClient(t testing.TB, ca *testcert.Pair, user string) (certificate, key string) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	expect.NoError(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: user},
		NotAfter:    time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Certificate, private.Public(), ca.TLS().PrivateKey)
	expect.NoError(t, err)
	keyDER, err := x509.MarshalECPrivateKey(private)
	expect.NoError(t, err)
	return pemOf("CERTIFICATE", der), pemOf("EC PRIVATE KEY", keyDER)
}

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
