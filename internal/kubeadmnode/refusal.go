package kubeadmnode

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file proves a drop: the node's own server must refuse a certificate from the CA that was dropped.

// trialUser is the user of that certificate, which exists only in memory. It has no permissions.
const trialUser = "credkeeper-trial"

// awaitRefusal waits for that proof. A node that no longer has the dropped CA's key cannot give it.
func (r *stepRun) awaitRefusal(ctx context.Context) error {
	replaced, _ := r.root.read(replacedFile(r.request.Rotation, r.root.target(nodestep.CAKeyFile)))
	key, err := pki.ParseKey(replaced.content)
	if err != nil || !pki.Matches(key, r.From) {
		return nil
	}
	config, err := r.ownAPIServer(r.To)
	if config == nil {
		return err
	}
	config = rest.AnonymousClientConfig(config)
	config.CertData, config.KeyData, err = pki.Authority{Certificate: r.From, Key: key}.Reissue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: trialUser},
		PublicKey:   r.From.PublicKey,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, r.now())
	if err != nil {
		return err
	}
	r.say("waiting for " + config.Host + " to refuse a certificate from " + r.From.Subject.String())
	return await(ctx, patience, func() error {
		err := r.host.get(ctx, config, "/api")
		switch {
		case apierrors.IsUnauthorized(err):
			return nil
		case err == nil || apierrors.IsForbidden(err):
			err = errors.New("it is accepted: look for another file of CAs in the server's flags")
		}
		return fmt.Errorf("%s does not refuse a certificate from the CA that was dropped: %w", config.Host, err)
	})
}
