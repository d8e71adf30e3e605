package kubeconfigissuer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/loop"
)

var errNoHomeID = errors.New("home has no namespace kube-system, whose UID would mark its anchors")

func (i *issuer) renew(ctx context.Context, term *renewal.Term, name cache.ObjectName) (loop.Result, error) {
	r := i.requests.caches.Cached(name)
	if !i.serves(r) {
		r = request{}
	}
	return term.Sync(name, r.Secret, r.account, func(c *renewal.Sync) (loop.Result, error) { return i.keepFresh(ctx, c, r) })
}

func (i *issuer) keepFresh(ctx context.Context, c *renewal.Sync, r request) (loop.Result, error) {
	namespace := r.account.Namespace
	if i.accounts.Of(namespace) == nil {
		c.Refuse(ctx, "TokenRequestInvalid", renewal.TokenStays+fmt.Sprintf(
			"credentials in the namespace %s are neither issued nor revoked: add it to the target's %s, or to the issuer's account namespaces", namespace, issued.IssueFromAnnotation))
		return loop.Result{}, nil
	}
	if !i.accounts.Synced(namespace) || !i.anchors.Synced(namespace) {
		return loop.Result{RequeueAfter: time.Second}, nil // Readiness tells why, if this lasts.
	}
	owner, _, err := i.accounts.Of(namespace).Get(ctx, r.account)
	if err == nil && owner.isCut() {
		owner, err = i.readAccount(ctx, r.account)
	}
	if err != nil {
		return loop.Result{}, i.inTarget(ctx, "reading the account", err)
	}
	// The message is the same for an account that is missing, which is none of the asker's business.
	if !owner.consents(c.Name) {
		c.Refuse(ctx, "ConsentMissing", fmt.Sprintf("No credential of the ServiceAccount %s is issued or stays valid: it must exist in the target, "+
			"with %s or %s/* in its annotation %s.", r.account, c.Name, c.Name.Namespace, issued.ConsentAnnotation))
		return loop.Result{}, nil
	}
	ca := i.ca.Load()
	if ca == nil {
		i.caChecks.AddAll() // That has the requests synced again.
		return loop.Result{}, nil
	}
	// The CA in place may be the better one, so only a renewal that is due goes on with an unchecked one.
	if left := r.RenewAt.Sub(i.requests.home.Clock.Now()); ca.unchecked && left > 0 {
		return loop.Result{RequeueAfter: left}, nil
	}
	g := &grant{issuer: i, request: r, anchor: r.wantedAnchor(i.requests.homeID(), c.Name), accountUID: owner.uid}
	if g.anchor.Home == "" {
		return loop.Result{}, errNoHomeID
	}
	if g.credential, err = i.credentialFor(c.Name, r, ca.pem); err != nil {
		c.Refuse(ctx, "TokenRequestInvalid", renewal.TokenStays+"the target's own address is not HTTPS: set "+issued.ServerAnnotation)
		return loop.Result{}, nil
	}
	existing, _, err := i.anchors.Of(namespace).Get(ctx, g.anchor.Name())
	if err != nil {
		return loop.Result{}, i.inTarget(ctx, "reading the anchor", err)
	}
	if existing.Anchor == g.anchor {
		g.anchorUID = existing.uid
	}
	return i.requests.renewer.KeepFresh(ctx, c, g)
}

// credentialFor returns all but the token.
func (i *issuer) credentialFor(name cache.ObjectName, r request, ca string) (issued.Credential, error) {
	c := issued.Credential{Name: name.Name, CA: ca}
	if target, inFleet := parseName(r.target); inFleet {
		c.Name = target.Name
	}
	server, err := kubeconfig.ParseServer(cmp.Or(r.server, i.cluster.Server()))
	if err != nil {
		return c, err
	}
	// On a Secret that is also the target, the annotation names the address that we dial, under the same name.
	if own, err := kubeconfig.ParseServer(i.cluster.Server()); err == nil && own.Host == server.Host {
		c.ServerName, server.Path = i.cluster.ServerName(), cmp.Or(server.Path, own.Path)
	}
	c.Server = server.String()
	return c, nil
}

// readAccount asks the server, and returns the zero account for one that is missing.
func (i *issuer) readAccount(ctx context.Context, name cache.ObjectName) (account, error) {
	live, err := i.client.ServiceAccounts(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if isGone(err) {
		return account{}, nil
	} else if err != nil {
		return account{}, err
	}
	return account{uid: live.UID, issueTo: live.Annotations[issued.ConsentAnnotation]}, nil
}
