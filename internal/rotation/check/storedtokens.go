package check

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/jwt"
)

// This file finds the tokens of the old service-account key in Secrets, ConfigMaps and the operator's files.

// isOldToken reports whether a credential is a token that works now, and would be refused after the drop.
// A token from before Kubernetes named its keys has no ID, and is older than any rotation.
func (i *inspection) isOldToken(ctx context.Context, credential *inventory.Credential) bool {
	isToken := credential.Kind == inventory.LegacyToken || credential.Kind == inventory.BoundToken
	isSeen := credential.Stored != nil || credential.Source == inventory.Files
	isOld := credential.Signer == "" || i.readKeys(ctx).outgoing.Has(credential.Signer)
	return isToken && isSeen && isOld && !credential.Expires.Before(i.now)
}

// readTokens reads all places that may hold a token.
func (i *inspection) readTokens(ctx context.Context) ([]*inventory.Credential, error) {
	err := errors.Join(i.readStored(ctx), i.inventory.Read(ctx, inventory.Files), i.outgoingKeysErr(ctx))
	// The logs only add the last use here. checkTokenCallers reports a failure.
	_ = i.inventory.Read(ctx, inventory.AuditLogs)
	return i.inventory.List(), err
}

// outgoingKeysErr is set if the old key may be one that has not been seen.
func (i *inspection) outgoingKeysErr(ctx context.Context) error {
	keys := i.readKeys(ctx)
	if i.OldKey == "" && (keys.err != nil || statusOf(keys.items) == Unknown) {
		return errors.New("which keys are old, since not every API server has shown its keys")
	}
	return nil
}

func (i *inspection) describeOldToken(credential *inventory.Credential) string {
	problem := fmt.Sprintf("the token of %s is from the old key", credential.Identity)
	switch {
	case credential.Use != nil:
		problem += i.lastUse(credential)
	case credential.LastUsed != "":
		problem += ", and was last used on " + credential.LastUsed
	}
	return problem
}

// checkLegacyTokens names each Secret whose legacy token is old.
// kube-controller-manager never signs one again by itself.
func (i *inspection) checkLegacyTokens(ctx context.Context) (items []Item, err error) {
	credentials, err := i.readTokens(ctx)
	for _, credential := range credentials {
		if credential.Stored == nil || !credential.Stored.Legacy || !i.isOldToken(ctx, credential) {
			continue
		}
		item := Item{
			Name:    credential.Location,
			Problem: i.describeOldToken(credential),
			Fix: "delete the Secret, or remove its data.token, as `rotate --refill-legacy-tokens` does. " +
				"kube-controller-manager then signs a new token, and all copies of this one stop working",
			Refill: &credential.Stored.Object,
		}
		if credential.Signer == "" {
			item.Problem = "has not been filled, or has a token that names no key"
		}
		items = append(items, item)
	}
	return items, err
}

// checkStoredTokens names every other place that has an old token.
func (i *inspection) checkStoredTokens(ctx context.Context) (items []Item, err error) {
	credentials, err := i.readTokens(ctx)
	for _, credential := range credentials {
		stored := credential.Stored
		if (stored != nil && stored.Legacy) || !i.isOldToken(ctx, credential) {
			continue
		}
		fix := "replace it with a new token, and restart what reads it"
		if stored != nil && stored.Renewed {
			fix = awaitRenewal
		}
		items = append(items, Item{Name: credential.Location, Problem: i.describeOldToken(credential), Fix: fix})
	}
	return items, err
}

const awaitRenewal = "wait a few minutes for credkeeper to replace it, and then read the Secret's Events"

// checkIssuedToken checks the token of a kubeconfig that credkeeper has issued.
// The item has no Problem if nothing is wrong.
func (i *inspection) checkIssuedToken(ctx context.Context, name string, request *corev1.Secret) Item {
	for _, value := range request.Data {
		if i.readKeys(ctx).outgoing.Has(jwt.OriginIn(value).KeyID) {
			return Item{Name: name, Problem: "has a token from the old key", Fix: awaitRenewal}
		}
	}
	return Item{}
}
