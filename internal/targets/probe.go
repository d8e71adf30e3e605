package targets

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

const probeTimeout = 5 * time.Second

// ProbeError says why a probe failed. It never quotes the target, whose words must not reach an Event at home.
type ProbeError struct {
	cause string
	// NeedsEdit is set if the server is there, and the Secret does not fit it.
	NeedsEdit bool
	// Unauthorized is set if the server has rejected the credential.
	Unauthorized bool
}

func (e ProbeError) Error() string { return e.cause }

// ForSpec adds to the error of a probe the cure that fits the target's Secret.
func ForSpec(err error, spec Spec) error {
	failure, _ := errors.AsType[ProbeError](err)
	if !failure.Unauthorized || !spec.Joined {
		return err
	}
	failure.cause = "it rejects the credential with 401: run `credkeeper join` again with an administrator's " +
		"kubeconfig, and add --adopt if the cluster was rebuilt"
	return failure
}

// outage is a failure that may pass by itself.
func outage(cause string) ProbeError { return ProbeError{cause: cause} }

// mismatch is a failure that lasts until someone edits the Secret or the server.
func mismatch(cause string) ProbeError { return ProbeError{cause: cause, NeedsEdit: true} }

// ClusterOptions returns options with the settings that every target of a fleet needs.
func ClusterOptions(options cluster.Options) cluster.Options {
	options.InFleet = true
	options.HostAlias = "fleet-target"
	return options
}

// Probe sends one request, which only a working API server that accepts the credential can answer.
// Whether the object exists, or may be read, plays no part.
func Probe(ctx context.Context, c *cluster.Cluster) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	config := c.Config("probe")
	namespace := cmp.Or(c.Namespace(), metav1.NamespaceSystem)
	address, err := url.JoinPath(config.Host, "api/v1/namespaces", namespace, "configmaps", bundle.ConfigMapName)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", config.UserAgent)
	request.Header.Set("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")
	response, err := config.Transport.RoundTrip(request)
	if err != nil {
		return describeFailure(err)
	}
	defer func() { _ = response.Body.Close() }()
	return judgeReply(response)
}

func judgeReply(response *http.Response) error {
	switch code := response.StatusCode; {
	case code == http.StatusTooManyRequests:
		return nil // The server is there, and the controllers back off by themselves.
	case code == http.StatusUnauthorized:
		const cause = "it rejects the credential with 401: put a valid one in the Secret"
		return ProbeError{cause: cause, NeedsEdit: true, Unauthorized: true}
	case code/100 == 3:
		return mismatch("it answers with a redirect, which is not followed: name the API server's own address")
	case code != http.StatusOK && code != http.StatusForbidden && code != http.StatusNotFound:
		return outage(fmt.Sprintf(
			"it answers with the status %d: check the API server, and what is in front of it", code))
	}
	var reply metav1.TypeMeta
	if json.NewDecoder(response.Body).Decode(&reply) != nil || reply.Kind == "" {
		return outage("its reply is not that of a Kubernetes API server: check the address")
	}
	return nil
}

func describeFailure(err error) ProbeError {
	switch {
	case errors.As(err, new(x509.HostnameError)):
		return mismatch("its certificate is not for the kubeconfig's server: set tls-server-name to one of its names")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return mismatch("its certificate has expired, or is not from the kubeconfig's CA, " +
			"so its pods may be locked out too: correct the certificate or the CA")
	case errors.As(err, new(*net.DNSError)):
		return outage("its name cannot be resolved: check the address, and DNS")
	case utilnet.IsConnectionRefused(err):
		return outage("it refuses connections: check the API server, and the address")
	case utilnet.IsTimeout(err):
		return outage(fmt.Sprintf(
			"it does not answer within %v: check the API server, its etcd, and the network", probeTimeout))
	}
	return outage("the connection fails, or is not HTTPS: check the address, and the client certificate")
}
