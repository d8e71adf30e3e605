// Package clitest gives the tests of subcommands their clusters, on internal/testing/fakeapi.
package clitest

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// AdminToken is the credential in the kubeconfig of every Cluster.
const AdminToken = "administrators-token"

// NewFake returns an empty API server and its clients. They use no socket, so they work under testing/synctest.
func NewFake(t *testing.T) (*fakeapi.Server, *cli.Clients) {
	t.Helper()
	api := fakeapi.New()
	clients, err := cli.Factory{Command: "test"}.NewClients(api.Config(), cluster.Options{})
	expect.NoError(t, err)
	return api, clients
}

// Publish creates each namespace, with the given content in its kube-root-ca.crt. For "" it creates no ConfigMap.
func Publish(api *fakeapi.Server, contents map[string]string) {
	for namespace, content := range contents {
		api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})
		if content != "" {
			api.Put(&corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: bundle.ConfigMapName},
				Data:       map[string]string{bundle.ConfigMapKey: content},
			})
		}
	}
}

// Cluster is an API server on a loopback port, for a test that runs a whole command.
type Cluster struct {
	*fakeapi.Server
	URL string
	// CA is the PEM of the CA that verifies the server, and Kubeconfig is the path of an administrator's kubeconfig.
	CA, Kubeconfig string
}

// StartCluster starts a Cluster that has kube-system and the given namespaces.
func StartCluster(t *testing.T, namespaces ...string) *Cluster {
	t.Helper()
	api := fakeapi.New()
	for _, name := range append(namespaces, metav1.NamespaceSystem) {
		api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	ca := testcert.NewCA(t, "cluster")
	server := httptest.NewUnstartedServer(api)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS()}}
	server.StartTLS()
	t.Cleanup(server.Close)

	kubeconfig := fmt.Sprintf(`{"current-context": "c",
		"contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority-data": %q}}],
		"users": [{"name": "u", "user": {"token": %q}}]}`,
		server.URL, base64.StdEncoding.EncodeToString([]byte(ca.PEM)), AdminToken)
	return &Cluster{Server: api, URL: server.URL, CA: ca.PEM, Kubeconfig: testcert.File(t, kubeconfig)}
}

// Execute runs a command, and returns its standard output.
func Execute(t *testing.T, command *cobra.Command, args ...string) (string, error) {
	t.Helper()
	var output strings.Builder
	command.SilenceUsage = true
	command.SetArgs(append([]string{}, args...)) // With nil, cobra would take the arguments of the test binary.
	command.SetOut(&output)
	command.SetErr(io.Discard)
	err := command.ExecuteContext(t.Context())
	return output.String(), err
}
