package kubeadmnode

import (
	"cmp"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file proves a drop: the node's own server must refuse a certificate from the CA that was dropped.

// trialUser is whom that certificate stands for. The certificate exists only in memory.
const trialUser = "credkeeper-trial"

// trial is a request that a server accepts if it trusts a CA.
type trial struct {
	// config is nil on a node without that server.
	config     *rest.Config
	path, name string
}

func (r caRun) trialOfCA() (trial, error) {
	if r.Kind == nodestep.EtcdCA {
		config, err := r.ownEtcd()
		return trial{config: config, path: "/health", name: trialUser}, err
	}
	config, err := r.ownAPIServer()
	if config == nil {
		return trial{}, err
	}
	found := trial{config: rest.AnonymousClientConfig(config), path: "/api", name: trialUser}
	if r.Kind == nodestep.FrontProxyCA {
		server, _ := r.found.pod(apiServerPod)
		first := func(flag, fallback string) string {
			value, _, _ := strings.Cut(server.flags.value(flag, ""), ",")
			return cmp.Or(value, fallback)
		}
		found.name = first("requestheader-allowed-names", trialUser)
		header := first("requestheader-username-headers", "X-Remote-User")
		found.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return frontProxy{next, header} })
	}
	return found, nil
}

// frontProxy names a user in a header, as an authenticating proxy does.
type frontProxy struct {
	next   http.RoundTripper
	header string
}

// RoundTrip implements http.RoundTripper.
func (p frontProxy) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set(p.header, trialUser)
	return p.next.RoundTrip(request)
}

// awaitRefusal waits for that proof. A node that does not have the dropped CA's key cannot give it.
func (r caRun) awaitRefusal(ctx context.Context) error {
	_, keyFile := r.Kind.Files()
	key, _, err := r.keyOf(pki.RootOfCA(r.From), keyFile)
	if err != nil {
		return nil
	}
	try, err := r.trialOfCA()
	if try.config == nil {
		return err
	}
	dropped := pki.Authority{Certificate: r.From, Key: key}
	try.config.CertData, try.config.KeyData, err = dropped.Reissue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: try.name},
		PublicKey:   r.From.PublicKey,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, r.now())
	if err != nil {
		return err
	}
	r.say("waiting for " + try.config.Host + " to refuse a certificate from " + r.From.Subject.String())
	return await(ctx, patience, func() error {
		err := r.host.get(ctx, try.config, try.path)
		switch {
		case err == nil || apierrors.IsForbidden(err):
			err = errors.New("it is accepted: look for another file of CAs in the server's flags")
		// The API server refuses in its answer, and etcd in the handshake.
		case apierrors.IsUnauthorized(err) || strings.Contains(err.Error(), "remote error: tls"):
			return nil
		}
		return fmt.Errorf("%s does not refuse a certificate from the CA that was dropped: %w", try.config.Host, err)
	})
}
