package app

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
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

func TestReleasedFlags(t *testing.T) {
	var lines []string
	daemon := NewCommand()
	for _, command := range append(daemon.Commands(), daemon) {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			lines = append(lines, fmt.Sprintf("%s --%s %s = %q", command.CommandPath(), flag.Name, flag.Value.Type(), flag.DefValue))
			if flag.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s -%s is --%s", command.CommandPath(), flag.Shorthand, flag.Name))
			}
		})
	}
	released.ExpectKept(t, "flags", lines)
}

func TestReleasedMetrics(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	api, ca := fakeapi.New(), testcert.NewCA(t, "root")
	api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}})
	apiServer, prometheus := httptest.NewServer(api), httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(apiServer.Close)
	t.Cleanup(prometheus.Close)

	serving, plainPort := ca.Server(t), freePort(t)
	daemon := NewCommand()
	daemon.SetArgs([]string{
		"--kubeconfig=" + testcert.File(t, `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
			"clusters": [{"name": "c", "cluster": {"server": "`+apiServer.URL+`"}}]}`),
		"--controllers=*,token-requestor", "--token-requestor-namespaces=default", "--root-ca-file=" + testcert.File(t, ca.PEM),
		"--prometheus-url=" + prometheus.URL, "--prometheus-allow-http", "--prometheus-gateway",
		"--prometheus-token-file=" + testcert.File(t, "token"), "--prometheus-ca-file=" + testcert.File(t, ca.PEM),
		"--tls-cert-file=" + testcert.File(t, serving.PEM), "--tls-private-key-file=" + testcert.File(t, serving.KeyPEM),
		"--bind-address=127.0.0.1", "--secure-port=" + freePort(t), "--metrics-bind-address=127.0.0.1:" + plainPort,
	})
	expect.Running(t, func(ctx context.Context) {
		if err := daemon.ExecuteContext(ctx); err != nil {
			t.Error(err)
		}
	})

	// Some series appear only once the daemon leads and has published.
	var series []string
	_ = wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, 20*time.Second, true, func(context.Context) (bool, error) {
		series = scrape("http://127.0.0.1:" + plainPort + "/metrics")
		return len(released.Missing(t, "metrics", series)) == 0, nil
	})
	released.ExpectKept(t, "metrics", series)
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
	seriesLine = regexp.MustCompile(`(?m)^(?:# TYPE )?(?:credkeeper|root_ca|workqueue|rest_client|leader_election)_.*$`)
	// varyingLabel has a value that depends on the run.
	varyingLabel = regexp.MustCompile(`\b(host|le|fingerprint|subject|verb|method)="[^"]*"`)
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
