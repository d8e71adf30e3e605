package inventory

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net/url"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
)

// Where the API servers publish the CAs by which they verify clients.
const (
	AuthenticationConfigMap = "extension-apiserver-authentication"
	ClientCAKey             = "client-ca-file"
	FrontProxyCAKey         = "requestheader-client-ca-file"
)

// manyCAs is the size from which a bundle is taken to include public roots, which are not the cluster's own.
const manyCAs = 10

// Authorities are the CAs that the cluster names as its own.
type Authorities struct {
	// Published is what kube-system's pods trust. Client and FrontProxy verify the API servers' clients.
	Published, Client, FrontProxy []*x509.Certificate

	// own has all of the above and Options.CAs, without public roots. ownKeys has their keys.
	own     []*x509.Certificate
	ownKeys sets.Set[string]
	// listed has the fingerprint of each CA that is among the credentials.
	listed sets.Set[string]
}

// Own returns the cluster's CAs, without any public roots that it publishes beside them.
func (a Authorities) Own() []*x509.Certificate { return a.own }

func (inv *Inventory) readCAs(ctx context.Context) error {
	cas := &inv.CAs
	cas.listed = sets.New[string]()
	publishedErr := inv.readPublished(ctx)
	clientErr := inv.readClientCAs(ctx)

	published := cas.Published
	if len(published) == 0 {
		published = inv.addConnectionCAs(ctx)
	} else if len(published) >= manyCAs {
		published = inv.signersOfServers(ctx, published)
	}
	cas.own = slices.Concat(inv.options.CAs, published, cas.Client, cas.FrontProxy)
	cas.ownKeys = sets.New[string]()
	for _, ca := range cas.own {
		cas.ownKeys.Insert(certfacts.Key(ca))
	}
	return errors.Join(publishedErr, clientErr)
}

func (inv *Inventory) readPublished(ctx context.Context) error {
	namespace := cmp.Or(inv.clients.Namespace, metav1.NamespaceSystem)
	// This is a list, and not a get, so that it needs no other permission than reading the namespaces' bundles.
	byName := metav1.ListOptions{FieldSelector: "metadata.name=" + bundle.ConfigMapName, Limit: 1}
	list, err := inv.clients.Core.ConfigMaps(namespace).List(ctx, byName)
	if err != nil || len(list.Items) == 0 {
		return err
	}
	location := namespace + "/" + bundle.ConfigMapName
	inv.CAs.Published = inv.addBundle(location, list.Items[0].Data[bundle.ConfigMapKey])
	return nil
}

func (inv *Inventory) readClientCAs(ctx context.Context) error {
	configMaps := inv.clients.Core.ConfigMaps(metav1.NamespaceSystem)
	configMap, err := configMaps.Get(ctx, AuthenticationConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	location := metav1.NamespaceSystem + "/" + AuthenticationConfigMap + ", "
	inv.CAs.Client = inv.addBundle(location+ClientCAKey, configMap.Data[ClientCAKey])
	inv.CAs.FrontProxy = inv.addBundle(location+FrontProxyCAKey, configMap.Data[FrontProxyCAKey])
	return nil
}

// addConnectionCAs lists and returns the CAs of the API servers, for a cluster whose published CAs are not to be had.
// It takes them from the connection, and leaves out the CA of a front.
func (inv *Inventory) addConnectionCAs(ctx context.Context) []*x509.Certificate {
	trusted := bundle.Read(string(inv.clients.ServerCA))
	if trusted == nil {
		return nil
	}
	signers := inv.signersOfServers(ctx, trusted.Certificates)
	inv.addCAs(CAs, "the kubeconfig for "+inv.serverHost(), factsOfCAs(signers))
	return signers
}

// serverHost leaves out the rest of the API server's URL, which may hold a password.
func (inv *Inventory) serverHost() string {
	address, err := url.Parse(inv.clients.Address)
	if err != nil || address.Host == "" {
		return "this cluster"
	}
	return address.Host
}

// addBundle lists the CAs in content, and returns them.
func (inv *Inventory) addBundle(location, content string) []*x509.Certificate {
	parsed := bundle.Read(content)
	if parsed == nil {
		return nil
	}
	inv.addCAs(CAs, location, factsOfCAs(parsed.Certificates))
	return parsed.Certificates
}

func factsOfCAs(cas []*x509.Certificate) (facts []certfacts.Certificate) {
	for _, ca := range cas {
		facts = append(facts, certfacts.Of(ca, cas))
	}
	return facts
}

// addCAs lists each CA once, at the first place that has it, since every node and namespace has a copy.
func (inv *Inventory) addCAs(source Source, location string, cas []certfacts.Certificate) {
	for _, ca := range cas {
		if inv.CAs.listed.Has(ca.SHA256) {
			continue
		}
		inv.CAs.listed.Insert(ca.SHA256)
		credential := certificateCredential(Certificate{Certificate: ca})
		credential.amongMany = len(cas) >= manyCAs
		inv.add(source, location, credential)
	}
}

// signersOfServers returns those CAs that an API server's certificate depends on.
func (inv *Inventory) signersOfServers(ctx context.Context, cas []*x509.Certificate) []*x509.Certificate {
	inv.probeServers(ctx)
	keys := sets.New[string]()
	for _, chain := range inv.Servers.Chains {
		if chain.Listed || chain.IsForPods() {
			keys.Insert(certfacts.Of(chain.Certificates[0], slices.Concat(cas, chain.Certificates[1:])).SignedBy...)
		}
	}
	return slices.DeleteFunc(slices.Clone(cas), func(ca *x509.Certificate) bool { return !keys.Has(certfacts.Key(ca)) })
}

// judgeChain summarizes the first certificate of a chain, and reports whether it is from one of the cluster's CAs.
func (inv *Inventory) judgeChain(chain []*x509.Certificate) (certificate Certificate, isOwn bool) {
	facts := certfacts.Of(chain[0], slices.Concat(inv.CAs.own, chain[1:]))
	return Certificate{Certificate: facts}, inv.CAs.ownKeys.HasAny(facts.SignedBy...)
}

// probeServers asks the API servers for their certificates, unless they have answered before.
func (inv *Inventory) probeServers(ctx context.Context) {
	if len(inv.Servers.Chains) == 0 {
		inv.Servers = inv.clients.Servers.Sample(ctx, cmp.Or(inv.options.Handshakes, apiservers.Thorough))
	}
}

func (inv *Inventory) readAPIServers(ctx context.Context) error {
	inv.probeServers(ctx)
	seen := sets.New[string]()
	for _, chain := range inv.Servers.Chains {
		certificate, _ := inv.judgeChain(chain.Certificates)
		// It was presented by a server, even if it would also do for a client.
		certificate.Usage = certfacts.Serving
		if !seen.Has(certificate.SHA256) {
			seen.Insert(certificate.SHA256)
			inv.add(APIServers, "the API server at "+chain.Route, certificateCredential(certificate))
		}
	}
	return errors.Join(inv.Servers.Failures...)
}

// withoutPublicRoots leaves out the CAs from a large bundle on which no credential depends.
func (inv *Inventory) withoutPublicRoots() []*Credential {
	needed := inv.CAs.ownKeys.Clone()
	for _, credential := range inv.Credentials {
		if credential.Kind != CA && credential.Certificate != nil {
			needed.Insert(credential.Certificate.SignedBy...)
		}
	}
	return slices.DeleteFunc(slices.Clone(inv.Credentials), func(credential *Credential) bool {
		return credential.amongMany && !needed.Has(credential.Certificate.Key)
	})
}
