package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// daemonCommand makes this program run the daemon, so that each scrape has a process of its own.
const daemonCommand = "daemon"

const longAgo = "2000-01-01T00:00:00Z"

// scrapeBothModes runs the daemon against an API server in memory: once for one cluster with every controller on,
// and once for a fleet.
func scrapeBothModes(ctx context.Context) (ofCluster, ofFleet families, err error) {
	api := fakeapi.New()
	server := httptest.NewUnstartedServer(api)
	// The guard hangs up after each handshake, which the server would log.
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()

	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	// The fleet exports a credential's times only if the credential has them.
	token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"iat": 1, "exp": 4000000000}`)) + ".e30"
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "fake",
		Contexts:       map[string]*clientcmdapi.Context{"fake": {Cluster: "fake", AuthInfo: "fake"}},
		Clusters:       map[string]*clientcmdapi.Cluster{"fake": {Server: server.URL, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"fake": {Token: token}},
	})
	if err != nil {
		return nil, nil, err
	}
	api.Put(
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}},
		target("edge", kubeconfig),
		target("edited", bytes.Replace(kubeconfig, []byte(token), []byte("edited"), 1)),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			Namespace: "fleet", Name: "new-kubeconfig",
			Labels: map[string]string{"cluster.x-k8s.io/cluster-name": "new"},
		}},
		// Some series exist only for a paused target, or for a request that is not fresh.
		marked("fleet", "credkeeper.dev/fleet-target", "credkeeper.dev/paused", "true"),
		marked("default", "credkeeper.dev/token-request", tokenrequest.ExpiresAtAnnotation, longAgo),
		marked("default", "credkeeper.dev/kubeconfig-request", tokenrequest.ExpiresAtAnnotation, longAgo),
	)

	dir, err := os.MkdirTemp("", "manual")
	if err != nil {
		return nil, nil, err
	}
	defer os.RemoveAll(dir)
	kubeconfigFile, caFile := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "ca.crt")
	err = errors.Join(os.WriteFile(kubeconfigFile, kubeconfig, 0o600), os.WriteFile(caFile, ca, 0o600))
	if err != nil {
		return nil, nil, err
	}
	securePort, err := freePort()
	if err != nil {
		return nil, nil, err
	}

	ofCluster, err = scrapeDaemon(ctx,
		[]string{
			"credkeeper_root_ca_certificate_expiry_timestamp_seconds", "leader_election_master_status",
			"credkeeper_token_requestor_unhealthy_expiry_timestamp_seconds",
			"credkeeper_kubeconfig_issuer_unhealthy_expiry_timestamp_seconds",
		},
		"--kubeconfig="+kubeconfigFile, "--root-ca-file="+caFile,
		"--controllers=*,token-requestor,bootstrapsigner,kubeconfig-issuer",
		"--token-requestor-namespaces=default", "--kubeconfig-issuer-namespaces=default",
		"--prometheus-url="+server.URL, "--prometheus-ca-file="+caFile, "--prometheus-gateway",
		"--bind-address=127.0.0.1", "--secure-port="+securePort)
	if err != nil {
		return nil, nil, err
	}
	// One series exists only once a target's Secret has been edited badly.
	var edit sync.Once
	api.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
		if r.Token == "edited" && r.Resource == "namespaces" {
			edit.Do(func() { api.Put(target("edited", []byte("a typo"))) })
		}
		return nil, nil
	})
	ofFleet, err = scrapeDaemon(ctx,
		[]string{
			"credkeeper_fleet_target_only_in_memory",
			"credkeeper_fleet_target_credential_expiry_timestamp_seconds",
			"credkeeper_fleet_target_up", "credkeeper_fleet_target_paused", "credkeeper_fleet_target_building",
		},
		"--kubeconfig="+kubeconfigFile, "--fleet-namespaces=fleet", "--fleet-source=secrets,cluster-api",
		"--controllers=*,kubeconfig-issuer,kubeconfig-template", "--kubeconfig-issuer-namespaces=fleet",
		"--secure-port=0")
	return ofCluster, ofFleet, err
}

func target(name string, kubeconfig []byte) *corev1.Secret {
	labels := map[string]string{"credkeeper.dev/fleet-target": "true"}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: name, Labels: labels},
		Data:       map[string][]byte{"kubeconfig": kubeconfig},
	}
}

// marked returns an empty Secret that has one label, after which it is named, and one annotation.
func marked(namespace, label, annotation, value string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace:   namespace,
		Name:        path.Base(label),
		Labels:      map[string]string{label: "true"},
		Annotations: map[string]string{annotation: value},
	}}
}

// scrapeDaemon starts the daemon, and returns its metrics once those that appear last are there.
func scrapeDaemon(ctx context.Context, lastToAppear []string, flags ...string) (families, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	address := "127.0.0.1:" + port
	var daemonLog bytes.Buffer
	daemon := exec.Command(self, append([]string{daemonCommand, "--metrics-bind-address=" + address}, flags...)...)
	// With no environment, the daemon cannot find the machine's kubeconfig or a pod's API server.
	daemon.Env = []string{}
	daemon.Stderr = &daemonLog
	if err := daemon.Start(); err != nil {
		return nil, err
	}
	var scraped families
	complete := func(context.Context) (bool, error) {
		scraped = scrape("http://" + address + "/metrics")
		return !slices.ContainsFunc(lastToAppear, func(name string) bool { return scraped[name] == nil }), nil
	}
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, time.Minute, true, complete)
	// Wait only reports the kill.
	_ = daemon.Process.Kill()
	_ = daemon.Wait()
	if err != nil {
		return nil, fmt.Errorf("waiting for %v: %w\n%s", lastToAppear, err, &daemonLog)
	}
	return scraped, nil
}

// scrape returns nothing while the daemon does not answer.
func scrape(url string) families {
	response, err := http.Get(url)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	scraped, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return nil
	}
	return scraped
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}
