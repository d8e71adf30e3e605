// Command caller keeps calling the API server from a pod, on a new connection
// each time, and appends the outcome of each call to a file.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"sigs.k8s.io/yaml"
)

// client holds what a call needs.
type client struct {
	server       string
	ca, token    []byte
	certificates []tls.Certificate
}

func main() {
	account := flag.String("account", "/var/run/secrets/kubernetes.io/serviceaccount", "The directory with ca.crt and token.")
	readsTokenOnce := flag.Bool("read-token-once", false, "Read the account's token only at the start.")
	rereads := flag.Bool("reread", false, "Read the account's CA for each call, and not only at the start.")
	kubeconfig := flag.String("kubeconfig", "", "A kubeconfig of kubeadm's to read once, in place of the account.")
	resource := flag.String("path", "/api", "What to get.")
	written := flag.String("written", "", "Create a ConfigMap in each call, and append to this file those that were acknowledged.")
	interval := flag.Duration("interval", 250*time.Millisecond, "The pause between two calls.")
	path := flag.String("log", "", "The file for the outcomes.")
	flag.Parse()
	out, err := openLog(*path)
	if err != nil {
		log.Fatal(err)
	}
	c := client{server: "https://" + net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))}
	call := func() error { return c.call(http.MethodGet, *resource, "") }
	if *written != "" {
		names, err := openLog(*written)
		if err != nil {
			log.Fatal(err)
		}
		call = c.writer(names)
	}
	if *kubeconfig != "" {
		if err := c.readKubeconfig(*kubeconfig); err != nil {
			log.Fatal(err)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	for ; ctx.Err() == nil; time.Sleep(*interval) {
		if c.ca == nil || *rereads {
			c.ca = reread(filepath.Join(*account, "ca.crt"), c.ca)
		}
		if c.token == nil || !*readsTokenOnce {
			c.token = reread(filepath.Join(*account, "token"), c.token)
		}
		outcome := "ok"
		if err := call(); err != nil {
			outcome = fmt.Sprint("failed ", time.Now().Format(time.TimeOnly), " ", err)
		}
		_, _ = fmt.Fprintln(out, outcome)
	}
}

func openLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
}

// writer returns a call that creates a ConfigMap, and notes its name once the API server has acknowledged it.
func (c *client) writer(written *os.File) func() error {
	return func() error {
		name := fmt.Sprint("write-", time.Now().UnixNano())
		err := c.call(http.MethodPost, "/api/v1/namespaces/default/configmaps", `{"metadata": {"name": "`+name+`"}}`)
		if err == nil {
			_, err = fmt.Fprintln(written, name)
		}
		return err
	}
}

// reread keeps the last content on a failure, as client-go does. A read can meet the kubelet's swap of the volume.
func reread(path string, last []byte) []byte {
	content, err := os.ReadFile(path)
	if err != nil {
		return last
	}
	return content
}

// readKubeconfig takes the server, the CA and the client certificate from a kubeconfig that embeds one of each.
// It does without client-go, to keep small an image that every node imports.
func (c *client) readKubeconfig(path string) error {
	var config struct {
		Clusters [1]struct {
			Cluster struct {
				Server string
				CA     []byte `json:"certificate-authority-data"`
			}
		}
		Users [1]struct {
			User struct {
				Certificate []byte `json:"client-certificate-data"`
				Key         []byte `json:"client-key-data"`
			}
		}
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := yaml.Unmarshal(content, &config); err != nil {
		return err
	}
	certificate, err := tls.X509KeyPair(config.Users[0].User.Certificate, config.Users[0].User.Key)
	c.server = config.Clusters[0].Cluster.Server
	c.ca = config.Clusters[0].Cluster.CA
	c.certificates = []tls.Certificate{certificate}
	return err
}

func (c *client) call(method, path, body string) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.ca)
	request, err := http.NewRequest(method, c.server+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.token != nil {
		request.Header.Set("Authorization", "Bearer "+string(c.token))
	}
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: c.certificates}}
	response, err := (&http.Client{Timeout: 30 * time.Second, Transport: transport}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusCreated {
		return errors.New(response.Status)
	}
	return nil
}
