package kubeadmnode

import (
	"context"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"slices"

	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file plans the steps in which a control plane signs with the CA that takes over: serve and sign.

func (r *stepRun) planServe(context.Context) error {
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

func (r *stepRun) planSign(context.Context) error {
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
	r.edits.write(nodestep.CAKeyFile, key, privateMode)
	err = r.edits.edit(clusterCAFile, func(bundle []byte) []byte { return pki.WithFirst(bundle, r.To) })
	if err != nil {
		return err
	}
	return r.reissueAll(authority, r.Outgoing(nodestep.Sign, r.report))
}

// authority returns the CA that takes over, and its key in PEM. The old CA's key never leaves the node, so for an undo
// it comes from the files that the rotation has replaced.
func (r *stepRun) authority() (authority pki.Authority, key []byte, err error) {
	// A node that does not trust the CA would lock out its own kubelet, and refuse its own clients.
	if lack := r.UnmetInFiles(nodestep.Trust, r.report); lack != "" {
		return authority, nil, fmt.Errorf("this node is not ready, since %s: run the step %s first",
			lack, nodestep.Trust)
	}
	present, _ := r.root.read(nodestep.CAKeyFile)
	replaced, _ := r.root.read(replacedFile(r.request.Rotation, r.root.target(nodestep.CAKeyFile)))
	unsealed, _ := nodestep.Unseal(r.root.sealingKey(), r.request.SealedKey)
	for _, candidate := range [][]byte{present.content, replaced.content, unsealed} {
		if parsed, err := pki.ParseKey(candidate); err == nil && pki.Matches(parsed, r.To) {
			return pki.Authority{Certificate: r.To, Key: parsed}, candidate, nil
		}
	}
	if len(r.request.SealedKey) > 0 {
		return authority, nil, errors.New("the CA's key is sealed to another key than this node has: " +
			"run the driver again, which seals it anew")
	}
	return authority, nil, fmt.Errorf("this node has never had the key of %s, since it joined in mid-rotation: "+
		"reset the node, or copy the other control planes' %s to it", r.To.Subject,
		replacedFile(r.request.Rotation, nodestep.CAKeyFile))
}

// sealingKey returns the node's private sealing key, or nothing.
func (r rootDir) sealingKey() []byte {
	text, _ := r.read(sealingKeyFile)
	key, _ := hex.DecodeString(string(text.content))
	return key
}

func (r *stepRun) reissueAll(authority pki.Authority, outgoing []nodereport.File) error {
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
func (r *stepRun) certificateIn(file nodereport.File) *x509.Certificate {
	at := slices.IndexFunc(r.found.files, func(found *credentialFile) bool {
		return found.path == file.Path && found.role == file.Role
	})
	return r.found.files[at].chain[0]
}

// writePair plans a certificate and its key, which may share a file.
func (r *stepRun) writePair(certificateFile string, certificate []byte, keyFile string, key []byte) {
	if r.root.target(certificateFile) == r.root.target(keyFile) {
		r.edits.write(keyFile, slices.Concat(certificate, key), privateMode)
		return
	}
	r.edits.write(keyFile, key, privateMode)
	r.edits.write(certificateFile, certificate, publicMode)
}

// putCredential gives a kubeconfig another client certificate, in the files that it refers to or else embedded.
func (r *stepRun) putCredential(name string, certificate, key []byte) error {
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
