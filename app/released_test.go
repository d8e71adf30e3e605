package app

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/released"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// asDaemonVariable, when set in the environment, makes the test binary run the daemon instead of the tests.
// Each daemon needs a process of its own, since logging and the metrics of queues and clients are global.
const asDaemonVariable = "CREDKEEPER_TEST_AS_DAEMON"

func TestMain(m *testing.M) {
	if os.Getenv(asDaemonVariable) == "" {
		m.Run()
		return
	}
	// Standard input closes when the test is done, and also when the test's process dies.
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	if NewCommand().ExecuteContext(ctx) != nil {
		os.Exit(1)
	}
}

func TestReleasedSubcommands(t *testing.T) {
	var paths []string
	for _, command := range NewCommand().Commands() {
		paths = append(paths, command.CommandPath())
	}
	released.ExpectKept(t, "subcommands", paths)
}

func TestReleasedFlags(t *testing.T) {
	var lines []string
	daemon := NewCommand()
	for _, command := range append(daemon.Commands(), daemon) {
		path := command.CommandPath()
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			lines = append(lines, fmt.Sprintf("%s --%s %s = %q", path, flag.Name, flag.Value.Type(), flag.DefValue))
			if flag.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s -%s is --%s", path, flag.Shorthand, flag.Name))
			}
		})
	}
	released.ExpectKept(t, "flags", lines)
}

// optionalControllers turns on the controllers that are off by default.
var optionalControllers = []string{
	"--controllers=token-requestor,bootstrapsigner,kubeconfig-issuer",
	"--token-requestor-namespaces=default", "--kubeconfig-issuer-namespaces=default",
}

func TestReleasedMetrics(t *testing.T) {
	t.Parallel()
	ca := testcert.NewCA(t, "root")
	_, kubeconfig := startAPIServer(t, ca)
	prometheus := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(prometheus.Close)

	serving, caFile := ca.Server(t), testcert.File(t, ca.PEM)
	expectMetricsKept(t, "metrics", startDaemon(t, kubeconfig, append([]string{
		"--controllers=*", // A second --controllers adds to the first.
		"--root-ca-file=" + caFile, "--root-ca-cluster-info", "--root-ca-cluster-trust-bundle=root-ca",
		"--prometheus-url=" + prometheus.URL, "--prometheus-allow-http", "--prometheus-gateway",
		"--prometheus-token-file=" + testcert.File(t, "token"), "--prometheus-ca-file=" + caFile,
		"--tls-cert-file=" + testcert.File(t, serving.PEM),
		"--tls-private-key-file=" + testcert.File(t, serving.KeyPEM),
		"--bind-address=127.0.0.1", "--secure-port=" + freePort(t),
	}, optionalControllers...)...))
}

func TestReleasedMetricsOfAFleet(t *testing.T) {
	t.Parallel()
	ca := testcert.NewCA(t, "root")
	startFleet := func(flags ...string) string {
		home, homeKubeconfig := startAPIServer(t, ca)
		_, targetKubeconfig := startAPIServer(t, ca)
		home.Put(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "fleet", Name: "edge", Labels: map[string]string{"credkeeper.dev/fleet-target": "true"},
			},
			Data: map[string][]byte{"kubeconfig": []byte(targetKubeconfig), "root-ca.crt": []byte(ca.PEM)},
		})
		return startDaemon(t, homeKubeconfig, append(flags, "--fleet-namespaces=fleet")...)
	}
	// A target shows a limited number of series, and all controllers together have more.
	expectMetricsKept(t, "fleet-metrics",
		startFleet("--root-ca-cluster-info", "--root-ca-cluster-trust-bundle=root-ca"),
		startFleet(optionalControllers...))
}

// expectMetricsKept waits for the pinned series, since some appear only once a daemon leads and has published.
func expectMetricsKept(t *testing.T, kind string, urls ...string) {
	t.Helper()
	var series []string
	complete := func(context.Context) (bool, error) {
		series = nil
		for _, url := range urls {
			series = append(series, scrape(url)...)
		}
		return len(released.Missing(t, kind, series)) == 0, nil
	}
	// After a time-out, ExpectKept names what is missing.
	_ = wait.PollUntilContextTimeout(t.Context(), 200*time.Millisecond, time.Minute, true, complete)
	released.ExpectKept(t, kind, series)
}

// startAPIServer serves a fake API server on loopback, and returns a kubeconfig for it whose token has an expiry.
func startAPIServer(t *testing.T, ca *testcert.Pair) (api *fakeapi.Server, kubeconfig string) {
	t.Helper()
	api = fakeapi.New()
	api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}})
	routes := http.NewServeMux()
	routes.Handle("/", api)
	routes.Handle("/apis", http.NotFoundHandler()) // The fake has no discovery of groups.
	server := httptest.NewUnstartedServer(routes)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS()}}
	server.StartTLS()
	t.Cleanup(server.Close)

	token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp": 4102444800}`)) + ".c2lnbmF0dXJl"
	return api, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority-data": %q}}],
		"users": [{"name": "u", "user": {"token": %q}}]}`,
		server.URL, base64.StdEncoding.EncodeToString([]byte(ca.PEM)), token)
}

// startDaemon runs a daemon until the test ends, and returns the URL of its metrics.
func startDaemon(t *testing.T, kubeconfig string, flags ...string) (metricsURL string) {
	t.Helper()
	self, err := os.Executable()
	expect.NoError(t, err)
	address := "127.0.0.1:" + freePort(t)
	daemon := exec.Command(self, append([]string{
		"--kubeconfig=" + testcert.File(t, kubeconfig), "--metrics-bind-address=" + address, "--secure-port=0",
	}, flags...)...)
	daemon.Env = append(os.Environ(), asDaemonVariable+"=1", "KUBERNETES_SERVICE_HOST=")
	var log strings.Builder
	daemon.Stderr = &log
	stdin, err := daemon.StdinPipe()
	expect.NoError(t, err)
	expect.NoError(t, daemon.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		if err := daemon.Wait(); err != nil || t.Failed() {
			t.Errorf("the daemon's exit error is %v, and its log is:\n%s", err, &log)
		}
	})
	return "http://" + address + "/metrics"
}

func freePort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	expect.NoError(t, err)
	return port
}

var (
	seriesLine = regexp.MustCompile(`(?m)^(# TYPE )?(credkeeper|root_ca|workqueue|rest_client|leader_election)_.*$`)
	// varyingLabel has a value that depends on the run.
	varyingLabel = regexp.MustCompile(`\b(host|le|fingerprint|subject|verb|method|version|go_version)="[^"]*"`)
)

// scrape returns each metric's type, and each series without its value. It returns nothing on a failure.
func scrape(url string) (lines []string) {
	response, err := http.Get(url)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	for _, line := range seriesLine.FindAllString(string(page), -1) {
		if !strings.HasPrefix(line, "#") {
			line = line[:strings.LastIndexByte(line, ' ')]
		}
		lines = append(lines, varyingLabel.ReplaceAllString(line, "$1"))
	}
	return lines
}
