package clusterca

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// This file has the driver's own credentials, and the admin.conf that it keeps working for the operator.

// The files that the cluster's CA adds to its kind.Dir.
const (
	oldAdminFile = "old-admin.pem"
	newAdminFile = "new-admin.pem"
	adminFile    = "admin.conf"
)

// issue returns the driver's credentials for a rotation, by the names of their files.
func (a *Access) issue(oldCA *x509.Certificate, next *kind.Next, now time.Time) (map[string][]byte, error) {
	if existing := a.kubeconfigs(); len(existing) > 0 {
		return nil, fmt.Errorf("%s exists, and would be overwritten: name an empty directory as --dir", existing[0])
	}
	// The driver stays the same user if it can, so that it keeps its permissions and its name in the audit log.
	admin := kubeadmAdmin(oldCA)
	var oldAdmin []byte
	if own := bundle.Read(string(a.config.CertData)); own != nil && certfacts.Signed(oldCA, own.Certificates[0]) {
		admin = own.Certificates[0]
		oldAdmin = slices.Concat(pki.Encode(admin), a.config.KeyData)
	}
	certificate, key, err := pki.Authority{Certificate: next.Certificate, Key: next.Key}.Reissue(admin, now)
	return map[string][]byte{oldAdminFile: oldAdmin, newAdminFile: slices.Concat(certificate, key)}, err
}

// kubeadmAdmin returns a certificate like the one in kubeadm's admin.conf, for Reissue to go by.
func kubeadmAdmin(ca *x509.Certificate) *x509.Certificate {
	return &x509.Certificate{
		Subject:     pkix.Name{CommonName: "kubernetes-admin", Organization: []string{"kubeadm:cluster-admins"}},
		PublicKey:   ca.PublicKey,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
}

// writeAdmin writes admin.conf. With no credential it removes that file, which could not work.
func (a *Access) writeAdmin(trusted, credential []byte) error {
	const name = "kubernetes"
	operator := a.config
	if len(credential) == 0 {
		return a.dir.Write(adminFile, nil)
	}
	certificate, key := splitCredential(credential)
	server := &api.Cluster{Server: operator.Host, TLSServerName: operator.ServerName, CertificateAuthorityData: trusted}
	if operator.Proxy != nil {
		if proxy, _ := operator.Proxy(&http.Request{}); proxy != nil {
			server.ProxyURL = proxy.String()
		}
	}
	content, err := clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{name: server},
		AuthInfos:      map[string]*api.AuthInfo{"admin": {ClientCertificateData: certificate, ClientKeyData: key}},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: "admin"}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	return a.dir.Write(adminFile, content)
}

// splitCredential parts a certificate from the key that follows it.
func splitCredential(credential []byte) (certificate, key []byte) {
	_, key = pem.Decode(credential)
	return credential[:len(credential)-len(key)], key
}

// kubeconfigs returns the path of admin.conf, if there is one.
func (a *Access) kubeconfigs() []string {
	if _, err := os.Stat(a.dir.File(adminFile)); err != nil {
		return nil
	}
	return []string{a.dir.File(adminFile)}
}
