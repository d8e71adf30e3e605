package harness

import (
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// Several control planes may be starting on two cores.
const startTimeout = 2 * time.Minute

// ClusterOptions changes a control plane from the default.
type ClusterOptions struct {
	// APIServerFlags, each --name=value, add to or replace the harness's own.
	APIServerFlags []string
	// DisableAudit spares the server the cost of the audit log.
	DisableAudit bool
}

// Cluster is an etcd and a kube-apiserver with RBAC, bootstrap tokens and
// service accounts. No controller runs in it unless one is started.
type Cluster struct {
	// Client may do anything, and keeps working when the CA is swapped.
	Client kubernetes.Interface
	// URL is the API server's address.
	URL string
	// CA signed the serving certificate.
	CA *CA
	// APIServer and Etcd can be killed and started again.
	APIServer, Etcd *Server
	// EtcdDir is etcd's data, which may be copied or replaced while it is killed.
	EtcdDir string

	env *envtest.Environment
	dir string
	// signing guards envtest's client CA, which counts its serial numbers.
	signing sync.Mutex
}

// StartCluster starts a new control plane. It never uses an existing one.
func StartCluster(t T, options ClusterOptions) *Cluster {
	t.Helper()
	ctrllog.SetLogger(logr.Discard()) // With none set, envtest prints a stack trace after 30 s.
	c := &Cluster{dir: t.TempDir(), EtcdDir: t.TempDir(), CA: NewCA(t, "kubernetes")}
	c.writeServingCertificate(t)

	etcd := &envtest.Etcd{URL: &url.URL{Scheme: "http", Host: FreeAddress(t)}, DataDir: c.EtcdDir}
	etcd.Configure().Set("listen-peer-urls", "http://"+FreeAddress(t))
	etcd.Configure().Set("quota-backend-bytes", "8000000000") // The benchmark writes more than the default of 2 GB.
	c.Etcd = newServer(t, "etcd", etcd.Start)
	etcd.Path, etcd.Out, etcd.Err = c.Etcd.launcher, c.Etcd.log, c.Etcd.log

	apiServer := c.configureAPIServer(t, options)
	c.APIServer = newServer(t, "kube-apiserver", apiServer.Start)
	apiServer.Path, apiServer.Out, apiServer.Err = c.APIServer.launcher, c.APIServer.log, c.APIServer.log

	c.env = &envtest.Environment{
		UseExistingCluster:       new(false),
		ControlPlane:             envtest.ControlPlane{Etcd: etcd, APIServer: apiServer},
		ControlPlaneStartTimeout: startTimeout,
	}
	admin, err := c.env.Start()
	Check(t, err)
	c.URL = strings.TrimSuffix(admin.Host, "/")

	admin = rest.CopyConfig(admin)
	admin.CAData, admin.Insecure = nil, true
	admin.QPS, admin.UserAgent = -1, "harness"
	c.Client, err = kubernetes.NewForConfig(admin)
	Check(t, err)
	EventuallyWithin(t, startTimeout, "the system namespaces", func() error {
		namespaces, err := c.Client.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		return AtLeast(len(namespaces.Items), 4)
	})
	return c
}

func (c *Cluster) configureAPIServer(t T, options ClusterOptions) *envtest.APIServer {
	t.Helper()
	host, port, err := net.SplitHostPort(FreeAddress(t))
	Check(t, err)
	server := &envtest.APIServer{CertDir: c.dir}
	server.Address, server.Port, server.CA = host, port, c.CA.PEM

	signingKey := WriteFile(t, "service-accounts.key", encodeKey(t, newKey(t)))
	flags := []string{
		"--advertise-address=" + host,
		"--endpoint-reconciler-type=none", // Endpoints may not hold a loopback address.
		"--enable-bootstrap-token-auth=true",
		"--service-account-key-file=" + signingKey,
		"--service-account-signing-key-file=" + signingKey,
		"--tls-cert-file=" + c.servingFile(),
		"--tls-private-key-file=" + c.servingFile(),
	}
	if !options.DisableAudit {
		flags = append(flags, c.auditFlags(t)...)
	}
	setFlags(t, server.Configure().Disable("disable-admission-plugins"), append(flags, options.APIServerFlags...))
	return server
}

// RestartAPIServer kills the server, and starts it with flags in place of those of the same name.
func (c *Cluster) RestartAPIServer(t T, flags ...string) {
	t.Helper()
	c.APIServer.Kill(t)
	setFlags(t, c.env.ControlPlane.APIServer.Configure(), flags)
	c.APIServer.Start(t)
}

func setFlags(t T, args *envtest.Arguments, flags []string) {
	t.Helper()
	for _, flag := range flags {
		name, value, ok := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		if !ok {
			t.Fatalf("write the API server flag %s as --name=value", flag)
		}
		args.Set(name, value)
	}
}

// servingFile holds certificate and key, so that one rename swaps both. While
// a file of this name exists, envtest makes no certificate of its own.
func (c *Cluster) servingFile() string { return filepath.Join(c.dir, "apiserver.crt") }

func (c *Cluster) writeServingCertificate(t T) {
	t.Helper()
	certificate, key := c.CA.Issue(t, "kubernetes.default.svc")
	ReplaceFile(t, c.servingFile(), slices.Concat(certificate, key))
}

// SwapCA has the running server present a certificate from ca. Connections
// that are already open stay open.
func (c *Cluster) SwapCA(t T, ca *CA) {
	t.Helper()
	c.CA = ca
	c.writeServingCertificate(t)
	client, err := kubernetes.NewForConfig(c.Admin(t))
	Check(t, err)
	// The server rereads the file once a minute if it misses the rename.
	EventuallyWithin(t, startTimeout, "the new serving certificate", func() error {
		_, err := client.Discovery().ServerVersion()
		return err
	})
}

// Namespace creates a namespace with a name of its own, and returns the name.
func (c *Cluster) Namespace(t T) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "tenant-"}}
	namespace, err := c.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	Check(t, err)
	return namespace.Name
}

// StartKCM runs kube-controller-manager with the controllers that args choose.
func (c *Cluster) StartKCM(t T, args ...string) *Process {
	t.Helper()
	defaults := []string{"--kubeconfig=" + Kubeconfig(t, c.Admin(t)), "--leader-elect=false", "--secure-port=0"}
	return StartProcess(t, Program(t, "kube-controller-manager"), append(defaults, args...), nil)
}
