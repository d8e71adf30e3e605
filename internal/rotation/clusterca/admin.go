package clusterca

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/http"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// This file has the driver's own credentials, and the admin.conf that it keeps working for the operator.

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
func (d *Dir) writeAdmin(operator *rest.Config, trusted, credential []byte) error {
	const name = "kubernetes"
	if len(credential) == 0 {
		return d.write(adminFile, nil)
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
	return d.write(adminFile, content)
}

// splitCredential parts a certificate from the key that follows it.
func splitCredential(credential []byte) (certificate, key []byte) {
	_, key = pem.Decode(credential)
	return credential[:len(credential)-len(key)], key
}

// kubeconfigs returns the path of admin.conf, if there is one.
func (d *Dir) kubeconfigs() []string {
	if _, err := os.Stat(d.AdminFile()); err != nil {
		return nil
	}
	return []string{d.AdminFile()}
}
