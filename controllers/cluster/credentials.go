package cluster

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/controllers/cluster/internal/connection"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
)

// UpdateCredentials switches every client to config's credentials and CA, once
// the server has accepted them. If only the credentials work, or only the CA, the
// part that works is put to use, and the error is about the other part.
func (c *Cluster) UpdateCredentials(ctx context.Context, config *rest.Config) error {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return err
	}
	if server.String() != c.connection.Server().String() {
		return errors.New("it names another server, which may be another cluster: restart to switch")
	}
	ca, err := trustedCA(config)
	if err == nil {
		err = c.connection.Update(ctx, config)
	}
	if connection.IsOutage(err) {
		err = errors.Join(files.ErrUndecided, err)
	}
	if err != nil {
		return fmt.Errorf("its new credentials do not work: %w", err)
	}
	// A pod's CA file is a copy of its namespace's ConfigMap. Handing its
	// changes to the publisher would spread an edit there to all namespaces.
	if config.CAFile == kubeconfig.PodCAFile {
		return nil
	}
	if previous := c.ca.Swap(&ca); *previous != ca {
		c.caChanged.notify()
	}
	return nil
}

func trustedCA(config *rest.Config) (string, error) {
	if len(config.CAData) > 0 || config.CAFile == "" {
		return string(config.CAData), nil
	}
	content, err := files.Read(config.CAFile, files.MaxPEM)
	return string(content), err
}

// CredentialsRejected reports whether the server's last reply was 401. Watches that are open do not notice that.
func (c *Cluster) CredentialsRejected() bool { return c.connection.Rejected() }

// CA returns the PEM by which the connection trusts the server, or "" if it
// has none of its own.
func (c *Cluster) CA() string { return *c.ca.Load() }

// OnCAChange registers a function to be told when CA has changed. It must not block.
func (c *Cluster) OnCAChange(handler func()) { c.caChanged.add(handler) }

// ServingCertificates returns the chain, leaf first and unverified, that the
// API server presents to a client that asks for serverName, or for the
// connection's own name if that is empty. It is nil for a server without TLS.
func (c *Cluster) ServingCertificates(ctx context.Context, serverName string) ([]*x509.Certificate, error) {
	return c.ServingCertificatesAt(ctx, "", serverName)
}

// ServingCertificatesAt is ServingCertificates for the server at a host:port, or
// for the connection's own if that is empty. An IP address as serverName sends no SNI.
func (c *Cluster) ServingCertificatesAt(ctx context.Context, address, serverName string) ([]*x509.Certificate, error) {
	return c.connection.ServingCertificates(ctx, address, serverName)
}
