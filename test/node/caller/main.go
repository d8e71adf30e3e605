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
	"syscall"
	"time"
)

const serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount/"

func main() {
	rereads := flag.Bool("reread", false, "Read the CA for each call, and not only at the start.")
	path := flag.String("log", "", "The file for the outcomes.")
	flag.Parse()
	out, err := os.OpenFile(*path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var ca, token []byte
	for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
		if ca == nil || *rereads {
			ca = reread("ca.crt", ca)
		}
		token = reread("token", token)
		outcome := "ok"
		if err := call(ca, token); err != nil {
			outcome = fmt.Sprint("failed ", time.Now().Format(time.TimeOnly), " ", err)
		}
		_, _ = fmt.Fprintln(out, outcome)
	}
}

// reread keeps the last content on a failure, as client-go does. A read can meet the kubelet's swap of the volume.
func reread(name string, last []byte) []byte {
	content, err := os.ReadFile(serviceAccount + name)
	if err != nil {
		return last
	}
	return content
}

func call(ca, token []byte) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	request, err := http.NewRequest(http.MethodGet, "https://"+server+"/api", nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}
