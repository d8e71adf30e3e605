package kubeconfigissuer

import (
	"cmp"
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
)

// credentialFor returns a request's credential without its token.
func (i *issuer) credentialFor(name cache.ObjectName, r request, ca string) (issued.Credential, error) {
	c := issued.Credential{Name: name.Name, CA: ca, OtherAddress: true}
	if target, inFleet := renewal.ParseName(r.target); inFleet {
		c.Name = target.Name
	}
	server, err := kubeconfig.ParseServer(cmp.Or(r.server, i.cluster.Server()))
	if err != nil {
		return c, err
	}
	// A client that dials the same host as we do needs our TLS server name, path and proxy too.
	if own, err := kubeconfig.ParseServer(i.cluster.Server()); err == nil && own.Host == server.Host {
		c.OtherAddress = false
		c.ServerName = i.cluster.ServerName()
		c.ProxyURL = i.proxyFor(name, r)
		server.Path = cmp.Or(server.Path, own.Path)
	}
	c.Server = server.String()
	return c, nil
}

// targetHasMoved reports whether a request is the target's own Secret, and names another address than this issuer uses.
func (i *issuer) targetHasMoved(r request) bool {
	wanted, wantedErr := kubeconfig.ParseServer(r.joinedAt)
	inUse, inUseErr := kubeconfig.ParseServer(i.cluster.Server())
	return wantedErr == nil && (inUseErr != nil || wanted.Host != inUse.Host || wanted.Path != inUse.Path)
}

// proxyFor returns the target's proxy, or "". Only the target's own Secret gets the proxy's user and password.
func (i *issuer) proxyFor(name cache.ObjectName, r request) string {
	proxy := i.cluster.ProxyURL()
	if proxy == nil {
		return ""
	}
	address := *proxy
	if r.target != name.String() {
		address.User = nil
	}
	return address.String()
}

// caFor returns the PEM that a request's credential should trust.
func (i *issuer) caFor(ctx context.Context, state *issuerState, name cache.ObjectName, r request) (string, error) {
	ca := state.ca.Load()
	if ca == nil {
		i.caChecks.AddAll() // The check queues every request again.
		return "", postponed{}
	}
	if !ca.unchecked || r.anchor == "" {
		return ca.pem, nil
	}
	// The CA in the Secret may have the next CA already, so it stays for as long as it verifies the server.
	secret, err := i.requests.renewer.Reader.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("reading the request: %w", err)
	}
	_, pem, _ := r.layout.Read(secret) // A credential that cannot be read has no CA to keep.
	inPlace := bundle.Read(pem)
	if inPlace == nil || pem == ca.pem {
		return ca.pem, nil
	}
	verified, err := i.verifiesServer(ctx, inPlace, 1)
	if !verified {
		return ca.pem, i.targetFailure(ctx, "checking the request's CA against the server", err)
	}
	return pem, nil
}
