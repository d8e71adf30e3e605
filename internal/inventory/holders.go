package inventory

import (
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// This file decides which findings in a Secret or a ConfigMap belong to this cluster.

// TrustStore is a set of CAs by which some client verifies a server.
type TrustStore struct {
	Source   Source
	Location string
	// Trusts is nil if the store holds no certificate.
	Trusts *bundle.Bundle
	// Object, Key and Changed are set for a value of a Secret or a ConfigMap. Changed is a time by which the value was
	// there, or zero if the object's managedFields do not tell.
	Object  cache.ObjectName
	Key     string
	Changed time.Time
	// Legacy is set for the ca.crt of a legacy token's Secret, and Issued for a kubeconfig that credkeeper fills.
	Legacy, Issued bool
}

// holder is a Secret or a ConfigMap, reduced to its findings.
type holder struct {
	source   Source
	name     cache.ObjectName
	uid      types.UID
	findings []finding
	// changed has, for each key with a token or with CAs to trust, a time by which the key had its value.
	changed map[string]time.Time
	// signingCAs are the CAs whose private key the object holds.
	signingCAs []*x509.Certificate
	// requested and issued are set if credkeeper's token requestor or kubeconfig issuer fills the object.
	requested, issued bool
	// target is the target of a fleet from which the issuer fills the object.
	target string
}

func (s *scanner) holderOf(source Source, object metav1.Object, values map[string][]byte) holder {
	isFilled := object.GetAnnotations()[issued.AnchorAnnotation] != ""
	h := holder{
		source:    source,
		name:      cache.MetaObjectToName(object),
		uid:       object.GetUID(),
		target:    tokenrequest.Annotation(object, issued.TargetAnnotation, tokenrequest.MaxValue),
		requested: tokenrequest.Asks(object, tokenrequest.Label),
		issued:    tokenrequest.Asks(object, issued.RequestLabel) && isFilled,
		changed:   map[string]time.Time{},
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		h.findings = append(h.findings, s.scan(key, values[key])...)
	}
	for _, found := range h.findings {
		if found.trusts != nil || len(found.tokens) > 0 {
			h.changed[found.key] = bundle.ChangeTime(object, found.key)
		}
	}
	h.signingCAs = casWithKeys(h.findings, values)
	return h
}

// location names a value, or with no key the whole object.
func (h holder) location(key string) string {
	location := h.name.String()
	switch h.source {
	case Home:
		location += " at home"
	case ConfigMaps:
		location += " (ConfigMap)"
	}
	if key != "" {
		location += ", " + key
	}
	return location
}

// addHolder adds those of a holder's credentials and trust stores that are for this cluster.
func (inv *Inventory) addHolder(ctx context.Context, h holder) {
	var stores []finding
	// A bare CA counts only beside a bare credential. Elsewhere it is as likely a copy that nobody verifies with.
	hasLooseCredential := false
	var held []*Credential
	for _, found := range h.findings {
		credentials := inv.credentialsIn(ctx, found, h)
		for _, credential := range credentials {
			hasLooseCredential = hasLooseCredential || (found.loose && credential.Kind != ServingCertificate)
			credential.Location = h.location(found.key)
			if credential.Certificate == nil && !inv.options.SkipTrustStores {
				credential.Stored = &StoredToken{
					Object: h.name, Key: found.key, Changed: h.changed[found.key], Renewed: h.requested || h.issued,
				}
			}
			held = append(held, credential)
		}
		if inv.trustsCluster(found, len(credentials) > 0) {
			stores = append(stores, found)
			if found.opaque {
				inv.opaque = append(inv.opaque, h.location(found.key))
			}
		}
	}
	for _, credential := range distinct(held) {
		inv.add(h.source, credential.Location, credential)
	}
	for _, found := range stores {
		if (!found.loose || hasLooseCredential || inv.options.BareCAs) && !inv.options.SkipTrustStores {
			inv.TrustStores = append(inv.TrustStores, TrustStore{
				Source:   h.source,
				Location: h.location(found.key),
				Trusts:   found.trusts,
				Object:   h.name,
				Key:      found.key,
				Changed:  h.changed[found.key],
				Issued:   h.issued,
			})
		}
	}
	for _, ca := range h.signingCAs {
		if inv.CAs.ownKeys.Has(certfacts.Key(ca)) {
			certificate, _ := inv.judgeChain([]*x509.Certificate{ca})
			inv.add(h.source, h.location("with its private key"), certificateCredential(certificate))
		}
	}
}

// noteOpaqueTokens adds one gap for the kubeconfigs whose token could not be judged.
func (inv *Inventory) noteOpaqueTokens() {
	if len(inv.opaque) > 0 {
		inv.note("tokens of other kinds", "a kubeconfig for this cluster has a token that is not a ServiceAccount's, "+
			"so its owner and its expiry cannot be told, in "+eachOf(slices.Compact(inv.opaque)))
	}
	inv.opaque = nil
}

// distinct leaves out repeats, since several contexts of a kubeconfig may have the same user.
func distinct(credentials []*Credential) []*Credential {
	seen := sets.New[[4]string]()
	return slices.DeleteFunc(credentials, func(c *Credential) bool {
		identity := [4]string{c.Location, c.Identity, c.caller.ID, c.Expires.String()}
		isRepeat := seen.Has(identity)
		seen.Insert(identity)
		return isRepeat
	})
}

// credentialsIn returns the credentials of a finding that are for this cluster.
func (inv *Inventory) credentialsIn(ctx context.Context, found finding, h holder) (credentials []*Credential) {
	for _, token := range found.tokens {
		// The requestor fills only Secrets of its own cluster.
		isRequested := h.requested && h.source == Secrets
		if isRequested || inv.accepts(ctx, token) {
			credentials = append(credentials, inv.heldToken(token, h))
		}
	}
	if len(found.chain) > 0 {
		if certificate, isOwn := inv.judgeChain(found.chain); isOwn {
			credentials = append(credentials, certificateCredential(certificate))
		}
	}
	return credentials
}

func (inv *Inventory) heldToken(token jwt.AccountToken, h holder) *Credential {
	credential := h.tokenCredential(token)
	if token.Secret.Name != "" {
		inv.secretIndex().bind(credential, token)
	}
	return credential
}

func (h holder) tokenCredential(token jwt.AccountToken) *Credential {
	credential := tokenCredential(token)
	if h.issued {
		// Deleting the anchor would revoke it too, but would lock credkeeper out if this is a target's own credential.
		credential.Revoke = reissueCommand(h.name)
	}
	return credential
}

func reissueCommand(request cache.ObjectName) string {
	return fmt.Sprintf(`kubectl --namespace %s annotate --overwrite secret %s %s="$(date +%%s)" # at home`,
		shellWord(request.Namespace), shellWord(request.Name), issued.ReissueAnnotation)
}

// trustsCluster reports whether a finding's CAs are there to verify this cluster. Two clusters may have one CA,
// so a kubeconfig with another cluster's credential and another address does not count.
func (inv *Inventory) trustsCluster(found finding, hasOwnCredential bool) bool {
	if found.trusts == nil || !inv.holdsOwnCA(found.trusts) {
		return false
	}
	hasCredential := len(found.tokens) > 0 || len(found.chain) > 0
	return hasOwnCredential || !hasCredential || inv.IsOwnAddress(found.server)
}

func (inv *Inventory) holdsOwnCA(trusted *bundle.Bundle) bool {
	return slices.ContainsFunc(trusted.Certificates, func(ca *x509.Certificate) bool {
		return inv.CAs.ownKeys.Has(certfacts.Key(ca))
	})
}

// IsOwnAddress reports whether a kubeconfig's server is the address by which the inventory reaches the cluster.
func (inv *Inventory) IsOwnAddress(server string) bool {
	return strings.TrimRight(server, "/") == strings.TrimRight(inv.clients.Address, "/")
}
