package inventory

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

const (
	ownAddress = "https://own.invalid"
	ownKeyID   = "own-key"
	// accountUser is the user of the one ServiceAccount that a fixture has.
	accountUser = "system:serviceaccount:apps:ci"
)

// fixture is a cluster with one CA, one service-account key and one ServiceAccount.
type fixture struct {
	t           testing.TB
	api         *fakeapi.Server
	ca, serving *testcert.Pair
	accountUID  types.UID
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{t: t, api: fakeapi.New(), ca: testcert.NewCA(t, "kubernetes")}
	f.serving = f.ca.Server(t, apiservers.InClusterName)
	f.api.SetKeys(ownKeyID, ownKeyID)
	account := &corev1.ServiceAccount{ObjectMeta: inApps("ci")}
	f.api.Put(account, publishedCAs(f.ca.PEM))
	f.accountUID = fakeapi.Get(f.api, account).UID
	return f
}

// Config, Server and ServingCertificatesAt implement apiservers.Cluster.
func (f *fixture) Config(string) *rest.Config { return f.api.Config() }
func (f *fixture) Server() string             { return ownAddress }
func (f *fixture) ServingCertificatesAt(context.Context, string, string) ([]*x509.Certificate, error) {
	return []*x509.Certificate{f.serving.Certificate}, nil
}

func (f *fixture) clients() Clients {
	config := f.api.Config()
	prober, err := apiservers.NewProber(f, "", false)
	expect.NoError(f.t, err)
	return Clients{
		Config:   config,
		Core:     corev1client.NewForConfigOrDie(config),
		Metadata: metadata.NewForConfigOrDie(config),
		Servers:  prober,
		Address:  ownAddress,
	}
}

// read fails the test unless every source can be read.
func (f *fixture) read(options Options, sources ...Source) *Inventory {
	f.t.Helper()
	inv := New(f.clients(), options)
	expect.NoError(f.t, inv.Read(f.t.Context(), sources...))
	return inv
}

// forbid refuses every request for some resources.
func (f *fixture) forbid(resources ...string) {
	f.api.Intercept(func(request fakeapi.Request) (runtime.Object, error) {
		if slices.Contains(resources, request.Resource) {
			return nil, apierrors.NewForbidden(corev1.Resource(request.Resource), "", errors.New("no"))
		}
		return nil, nil
	})
}

// boundToken returns a token of the fixture's account. binding is more JSON for the claim kubernetes.io.
func (f *fixture) boundToken(id, binding string) string {
	return tokenOf(ownKeyID, fmt.Sprintf(`{"exp": 4000000000, "jti": %q, "kubernetes.io": `+
		`{"namespace": "apps", "serviceaccount": {"name": "ci", "uid": %q} %s}}`, id, f.accountUID, binding))
}

func (f *fixture) legacyToken(secret string) string {
	return tokenOf(ownKeyID, fmt.Sprintf(`{"%[1]snamespace": "apps", "%[1]ssecret.name": %[2]q, `+
		`"%[1]sservice-account.name": "ci", "%[1]sservice-account.uid": %[3]q}`,
		"kubernetes.io/serviceaccount/", secret, f.accountUID))
}

func (f *fixture) legacySecret(name string) *corev1.Secret {
	secret := secretWith(name, "token", f.legacyToken(name), "ca.crt", f.ca.PEM)
	secret.Type = corev1.SecretTypeServiceAccountToken
	secret.Annotations = map[string]string{corev1.ServiceAccountNameKey: "ci"}
	return secret
}

func tokenOf(keyID, claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode(fmt.Appendf(nil, `{"kid":%q}`, keyID)) + "." + encode([]byte(claims)) + ".c2lnbmF0dXJl"
}

func inApps(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "apps", Name: name} }

func secretWith(name string, keysAndValues ...string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: inApps(name), Data: map[string][]byte{}}
	for pair := range slices.Chunk(keysAndValues, 2) {
		secret.Data[pair[0]] = []byte(pair[1])
	}
	return secret
}

func publishedCAs(pem string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: bundle.ConfigMapName},
		Data:       map[string]string{bundle.ConfigMapKey: pem},
	}
}

func base64Of(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// kubeconfigOf returns a kubeconfig whose user has a certificate, a token, or both.
func kubeconfigOf(server, ca, certificate, token string) string {
	return fmt.Sprintf(`current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}, {name: again, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: u, user: {client-certificate-data: %q, token: %q}}]
`, server, base64Of(ca), base64Of(certificate), token)
}

// rowsOf returns "KIND at LOCATION" for each credential but the cluster's CAs, in the order of the alphabet.
func rowsOf(credentials []*Credential) (rows []string) {
	for _, credential := range credentials {
		if credential.Source != CAs {
			rows = append(rows, fmt.Sprintf("%s at %s", credential.Kind, credential.Location))
		}
	}
	slices.Sort(rows)
	return rows
}

// at returns the first credential at a location.
func at(t testing.TB, inv *Inventory, location string) *Credential {
	t.Helper()
	credentials := inv.List()
	index := slices.IndexFunc(credentials, func(c *Credential) bool { return c.Location == location })
	if index < 0 {
		t.Fatalf("nothing is at %s among %q", location, rowsOf(credentials))
	}
	return credentials[index]
}

// expectGap fails the test unless the gaps of an inventory mention each of parts.
func expectGap(t testing.TB, inv *Inventory, parts ...string) {
	t.Helper()
	expect.Error(t, errors.New(fmt.Sprint(inv.Unknown)), parts...)
}
