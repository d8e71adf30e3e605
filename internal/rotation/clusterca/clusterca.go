// Package clusterca is the rotation of a kubeadm cluster's CA: its phases, what they change in the cluster's API,
// and the credentials by which the driver outlives that CA.
package clusterca

import (
	"context"
	"fmt"
	"time"

	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// Rotation implements kind.Rotation.
type Rotation struct {
	*kind.Run
	Access *Access
	// source is nil if kube-controller-manager publishes the root CA.
	source *source
}

// Check implements kind.Rotation.
func (r *Rotation) Check(ctx context.Context, kubeadm *rotation.Kubeadm) ([]string, error) {
	daemons, err := r.Cluster.Daemons(ctx)
	if err == nil {
		r.source, err = findSource(kubeadm, daemons)
	}
	return []string{fmt.Sprintf("The root CA is published by %s.", r.source)}, err
}

// Prepare implements kind.Rotation. It adds the driver's own credentials to the directory.
func (r *Rotation) Prepare(present pki.Root, given *kind.Next, now time.Time) error {
	next, err := r.NextAfter(present, given, now)
	if err != nil {
		return err
	}
	credentials, err := r.Access.issue(present.Certificate, next, now)
	if err != nil {
		return err
	}
	return r.Dir.Fill(present, next, credentials)
}

// Begin implements kind.Rotation. It gives the directory its admin.conf, if the API servers are still on the old CA.
func (r *Rotation) Begin(context.Context, []*rotation.Node) (string, error) {
	if kind.HasChangedNodes(r.Record) {
		return "", nil
	}
	return "", r.Access.writeAdmin(r.Access.trusted, r.Access.oldAdmin)
}

// Conclude implements kind.Rotation.
func (r *Rotation) Conclude(context.Context) (notes []string, err error) {
	if !r.Record.Undoing {
		notes = []string{"Use " + r.Dir.File(adminFile) + " as your kubeconfig."}
	}
	return notes, r.useCredential(true)
}

// useCredential has the driver call with the certificate from the CA that takes over, and puts that in admin.conf.
// It must not be called before all API servers accept that CA. With alone, admin.conf trusts only that CA.
func (r *Rotation) useCredential(alone bool) error {
	credential := r.Access.newAdmin
	if r.Record.Undoing {
		credential = r.Access.oldAdmin
	}
	r.Access.prefer(credential)
	trusted := r.Access.trusted
	if alone {
		trusted = pki.Without(trusted, r.From.Certificate)
	}
	return r.Access.writeAdmin(trusted, credential)
}
