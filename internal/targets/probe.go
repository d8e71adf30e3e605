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

// ProbeError is why a probe failed, in our own words, since the target's may not go into an Event at home.
type ProbeError struct {
	cause string
	// NeedsEdit is set if the server is there, and the Secret does not fit it.
	NeedsEdit bool
}

func (u ProbeError) Error() string { return u.cause }

// ClusterOptions adds what every target of a fleet needs.
func ClusterOptions(options cluster.Options) cluster.Options {
	options.InFleet, options.HostAlias = true, "fleet-target"
	return options
}

// Probe sends one request, which only a working API server that accepts the credential can answer.
// Whether the object exists, or may be read, plays no part.
func Probe(ctx context.Context, c *cluster.Cluster) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	config := c.Config("probe")
	address, err := url.JoinPath(config.Host, "api/v1/namespaces", cmp.Or(c.Namespace(), metav1.NamespaceSystem), "configmaps", bundle.ConfigMapName)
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
		return nil // It is there, and its clients back off.
	case code == http.StatusUnauthorized:
		return ProbeError{"it rejects the credential with 401: put a valid one in the Secret", true}
	case code/100 == 3:
		return ProbeError{"it answers with a redirect, which is not followed: name the API server's own address", true}
	case code != http.StatusOK && code != http.StatusForbidden && code != http.StatusNotFound:
		return ProbeError{cause: fmt.Sprintf("it answers with the status %d: check the API server, and what is in front of it", code)}
	}
	var reply metav1.TypeMeta
	if json.NewDecoder(response.Body).Decode(&reply) != nil || reply.Kind == "" {
		return ProbeError{cause: "its reply is not that of a Kubernetes API server: check the address"}
	}
	return nil
}

func describeFailure(err error) ProbeError {
	switch {
	case errors.As(err, new(x509.HostnameError)):
		return ProbeError{"its certificate is not for the kubeconfig's server: set tls-server-name to one of its names", true}
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return ProbeError{"its certificate has expired, or is not from the kubeconfig's CA, so its pods may be locked out too: correct the certificate or the CA", true}
	case errors.As(err, new(*net.DNSError)):
		return ProbeError{cause: "its name cannot be resolved: check the address, and DNS"}
	case utilnet.IsConnectionRefused(err):
		return ProbeError{cause: "it refuses connections: check the API server, and the address"}
	case utilnet.IsTimeout(err):
		return ProbeError{cause: fmt.Sprintf("it does not answer within %v: check the API server, its etcd, and the network", probeTimeout)}
	}
	return ProbeError{cause: "the connection fails, or is not HTTPS: check the address, and the client certificate"}
}
