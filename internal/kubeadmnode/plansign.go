package kubeadmnode

import (
	"crypto/x509"
	"fmt"
	"path"
	"slices"

	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file plans the steps in which a control plane signs with the CA that takes over: serve and sign.

func (r caRun) planServe() error {
	outgoing := r.Outgoing(nodestep.Serve, r.report)
	if len(outgoing) == 0 {
		return nil
	}
	authority, _, err := r.authority()
	if err != nil {
		return err
	}
	return r.reissueAll(authority, outgoing)
}

func (r caRun) planSign() error {
	if r.UnmetInFiles(nodestep.Sign, r.report) == "" {
		return nil
	}
	authority, key, err := r.authority()
	if err != nil {
		return err
	}
	for _, signer := range r.Signers(r.report) {
		keyFile, err := r.found.keyFileOf(signer.Path)
		if err != nil {
			return err
		}
		r.writePair(signer.Path, pki.Encode(r.To), keyFile, key)
	}
	// kubeadm signs with the first CA in ca.crt.
	caFile, keyFile := r.Kind.Files()
	r.edits.write(keyFile, key, privateMode)
	err = r.edits.edit(caFile, func(bundle []byte) []byte { return pki.WithFirst(bundle, r.To) })
	if err != nil {
		return err
	}
	return r.reissueAll(authority, r.Outgoing(nodestep.Sign, r.report))
}

// authority returns the CA that takes over, and its key in PEM.
func (r caRun) authority() (authority pki.Authority, key []byte, err error) {
	// A node that does not trust the CA would lock out its own kubelet, and refuse its own clients.
	if lack := r.UnmetInFiles(nodestep.Trust, r.report); lack != "" {
		return authority, nil, fmt.Errorf("this node is not ready, since %s: run the step %s first",
			lack, nodestep.Trust)
	}
	_, keyFile := r.Kind.Files()
	authority.Certificate = r.To
	authority.Key, key, err = r.keyOf(pki.RootOfCA(r.To), keyFile)
	return authority, key, err
}

func (r caRun) reissueAll(authority pki.Authority, outgoing []nodereport.File) error {
	for _, file := range outgoing {
		certificate, key, err := authority.Reissue(r.certificateIn(file), r.now())
		if err != nil {
			return fmt.Errorf("%s: %w", file.Path, err)
		}
		if file.Role == nodereport.Kubeconfig {
			err = r.putCredential(file.Path, certificate, key)
		} else {
			var keyFile string
			keyFile, err = r.found.keyFileOf(file.Path)
			r.writePair(file.Path, certificate, keyFile, key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// certificateIn returns the certificate that a file of the report has.
func (r caRun) certificateIn(file nodereport.File) *x509.Certificate {
	at := slices.IndexFunc(r.found.files, func(found *credentialFile) bool {
		return found.path == file.Path && found.role == file.Role
	})
	return r.found.files[at].chain[0]
}

// writePair plans a certificate and its key, which may share a file.
func (r caRun) writePair(certificateFile string, certificate []byte, keyFile string, key []byte) {
	if r.root.target(certificateFile) == r.root.target(keyFile) {
		r.edits.write(keyFile, slices.Concat(certificate, key), privateMode)
		return
	}
	r.edits.write(keyFile, key, privateMode)
	r.edits.write(certificateFile, certificate, publicMode)
}

// putCredential gives a kubeconfig another client certificate, in the files that it refers to or else embedded.
func (r caRun) putCredential(name string, certificate, key []byte) error {
	return r.edits.editKubeconfig(name, func(_ *api.Cluster, user *api.AuthInfo) error {
		if len(user.ClientCertificateData) == 0 && len(user.ClientKeyData) == 0 {
			dir := path.Dir(name)
			r.writePair(absolute(dir, user.ClientCertificate), certificate, absolute(dir, user.ClientKey), key)
			return nil
		}
		user.ClientCertificate, user.ClientCertificateData = "", certificate
		user.ClientKey, user.ClientKeyData = "", key
		return nil
	})
}
