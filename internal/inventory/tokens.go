package inventory

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/paging"
	"github.com/credkeeper/credkeeper/internal/tokentrial"
)

// This file decides whether a token that was found in some value opens this cluster. It never uses the token, since
// that would hand another cluster's token to this one, and would count as a use of a legacy token.

// tokenSigners is what tells this cluster's tokens from others. Either part is nil if it could not be read.
type tokenSigners struct {
	keyIDs   sets.Set[string]
	accounts sets.Set[types.UID]
}

// accepts reports whether one of the cluster's keys has signed a token, for an account that still exists.
// If only one of the two can be told, that decides.
func (inv *Inventory) accepts(ctx context.Context, token jwt.AccountToken) bool {
	if inv.signers == nil {
		inv.signers = inv.readSigners(ctx)
	}
	keyIDs, accounts := inv.signers.keyIDs, inv.signers.accounts
	knowsKey := keyIDs != nil && token.KeyID != ""
	knowsAccount := accounts != nil && inv.covers(token.Namespace)
	if knowsKey && !keyIDs.Has(token.KeyID) {
		return false
	}
	if knowsAccount {
		return accounts.Has(token.Account.UID)
	}
	return knowsKey
}

func (inv *Inventory) covers(namespace string) bool {
	return inv.clients.Namespace == "" || inv.clients.Namespace == namespace
}

func (inv *Inventory) readSigners(ctx context.Context) *tokenSigners {
	signers := &tokenSigners{}
	keys, keysErr := tokentrial.ReadKeys(ctx, inv.clients.Config)
	if keysErr == nil {
		signers.keyIDs = sets.New(keys.IDs()...).Insert(inv.options.KeyIDs...)
	}
	accounts := sets.New[types.UID]()
	client := inv.clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("serviceaccounts"))
	_, accountsErr := paging.Each(ctx, client.Namespace(inv.clients.Namespace).List, metav1.ListOptions{},
		func(account *metav1.PartialObjectMetadata) { accounts.Insert(account.UID) })
	if accountsErr == nil {
		signers.accounts = accounts
	} else if keysErr != nil {
		inv.Unknown = append(inv.Unknown,
			Unreadable("tokens in Secrets, ConfigMaps and files", errors.Join(accountsErr, keysErr)))
	}
	return signers
}

// secretIndex tells which tokens have died with the Secret that they were bound to.
type secretIndex struct {
	// uids has every Secret, and legacy those that hold a legacy token. Both are nil until all have been read.
	uids   sets.Set[types.UID]
	legacy sets.Set[cache.ObjectName]
	// bindings has the Secret of each token that was found in some value.
	bindings map[*Credential]binding
}

// binding names the Secret of a token. A legacy token does not have its Secret's UID.
type binding struct {
	secret cache.ObjectName
	uid    types.UID
}

func (inv *Inventory) secretIndex() *secretIndex {
	if inv.secrets == nil {
		inv.secrets = &secretIndex{bindings: map[*Credential]binding{}}
	}
	return inv.secrets
}

func (x *secretIndex) bind(credential *Credential, token jwt.AccountToken) {
	x.bindings[credential] = binding{cache.NewObjectName(token.Namespace, token.Secret.Name), token.Secret.UID}
}

// withoutRevokedTokens leaves out each token whose Secret is known to be gone.
func (inv *Inventory) withoutRevokedTokens(credentials []*Credential) []*Credential {
	index := inv.secretIndex()
	return slices.DeleteFunc(credentials, func(credential *Credential) bool {
		bound, isBound := index.bindings[credential]
		switch {
		case !isBound || index.uids == nil || !inv.covers(bound.secret.Namespace):
			return false
		case credential.Kind == LegacyToken:
			return !index.legacy.Has(bound.secret)
		}
		return !index.uids.Has(bound.uid)
	})
}

// unseenIssuedTokens returns a credential for each anchor whose token is in no Secret that has been read.
func (inv *Inventory) unseenIssuedTokens() (credentials []*Credential) {
	seen := sets.New[cache.ObjectName]()
	for _, bound := range inv.secretIndex().bindings {
		seen.Insert(bound.secret)
	}
	for _, anchor := range inv.Anchors {
		name := anchor.Name()
		if seen.Has(name) {
			continue
		}
		credential := tokenCredential(jwt.AccountToken{
			Namespace: name.Namespace,
			Account:   jwt.Object{Name: anchor.Account.Name},
			Secret:    jwt.Object{Name: name.Name},
		})
		credential.Source = Secrets
		credential.Location = anchor.Request.String() + " at home, by its anchor " + name.String()
		credential.Expires.Unknown = true
		if anchor.IsOwn() {
			credential.Revoke += " # locks credkeeper out of this cluster"
		}
		credentials = append(credentials, credential)
	}
	return credentials
}

// List returns the credentials that have been found, in no order. Call it once all sources have been read.
func (inv *Inventory) List() []*Credential {
	return append(inv.withoutRevokedTokens(inv.withoutPublicRoots()), inv.unseenIssuedTokens()...)
}
