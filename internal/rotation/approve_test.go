package rotation

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

const (
	clientSigner  = certificatesv1.KubeAPIServerClientKubeletSignerName
	servingSigner = certificatesv1.KubeletServingSignerName
)

func worker() *Node {
	return &Node{Node: &inventory.Node{Name: "w1", Addresses: []string{"w1", "192.0.2.1"}}}
}

// csrOf returns a CSR of w1's step. Its subject is the node's own, unless the request has one.
func csrOf(t *testing.T, signer string, request x509.CertificateRequest) *certificatesv1.CertificateSigningRequest {
	if request.Subject.CommonName == "" {
		request.Subject = pkix.Name{CommonName: "system:node:w1", Organization: []string{"system:nodes"}}
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &request, testcert.NewCA(t, "any").TLS().PrivateKey)
	expect.NoError(t, err)
	return &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{nodestep.CSRLabel: "abc"}},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Username: "system:node:w1", SignerName: signer,
			Request: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
		},
	}
}

func TestCheckRequest(t *testing.T) {
	type request = x509.CertificateRequest
	own := request{DNSNames: []string{"w1"}, IPAddresses: []net.IP{net.IPv4(192, 0, 2, 1)}}
	expect.NoError(t, checkRequest(csrOf(t, servingSigner, own), worker()))
	expect.NoError(t, checkRequest(csrOf(t, clientSigner, request{}), worker()))

	subject := func(name string, groups ...string) request {
		return request{Subject: pkix.Name{CommonName: name, Organization: groups}}
	}
	for want, csr := range map[string]*certificatesv1.CertificateSigningRequest{
		"holds no request":  {},
		"CN=system:node:w2": csrOf(t, clientSigner, subject("system:node:w2", "system:nodes")),
		"O=system:masters":  csrOf(t, clientSigner, subject("system:node:w1", "system:nodes", "system:masters")),
		"for the signer":    csrOf(t, certificatesv1.KubeAPIServerClientSignerName, request{}),
		"names w1":          csrOf(t, clientSigner, own),
		"names kubernetes":  csrOf(t, servingSigner, request{DNSNames: []string{"w1", "kubernetes"}}),
		"names 192.0.2.2":   csrOf(t, servingSigner, request{IPAddresses: []net.IP{net.IPv4(192, 0, 2, 2)}}),
		"names a@b":         csrOf(t, servingSigner, request{EmailAddresses: []string{"a@b"}}),
		"names spiffe://w1": csrOf(t, servingSigner, request{URIs: []*url.URL{{Scheme: "spiffe", Host: "w1"}}}),
	} {
		expect.Error(t, checkRequest(csr, worker()), want)
	}
}

func TestOnlyTheStepsOwnRequestsAreApproved(t *testing.T) {
	withCluster(t, func(t *testing.T, api *fakeapi.Server, c Cluster) {
		type csr = certificatesv1.CertificateSigningRequest
		for name, change := range map[string]func(*csr){
			"own":              func(*csr) {},
			"unlabelled":       func(r *csr) { r.Labels = nil },
			"another-rotation": func(r *csr) { r.Labels[nodestep.CSRLabel] = "def" },
			"another-caller":   func(r *csr) { r.Spec.Username = "system:node:w2" },
			"another-signer":   func(r *csr) { r.Spec.SignerName = "example.com/signer" },
			"denied": func(r *csr) {
				r.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateDenied}}
			},
		} {
			request := csrOf(t, servingSigner, x509.CertificateRequest{})
			request.Name = name
			change(request)
			api.Put(request)
		}
		var said []string
		runner := &Runner{cluster: c, record: &Record{ID: "abc"}}
		runner.Say = func(line string) { said = append(said, line) }
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		runner.approveRequests(ctx, worker())

		approved := sets.New[string]()
		for _, request := range api.Requests("certificatesigningrequests/approval", "update") {
			approved.Insert(request.Name)
		}
		expect.Equal(t, "approved", sets.List(approved), []string{"own"})
		if len(said) != 1 || !strings.HasSuffix(said[0], "kubectl certificate approve another-signer") {
			t.Errorf("said %q", said)
		}
	})
}
