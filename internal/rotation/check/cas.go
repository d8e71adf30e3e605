package check

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/inventory"
)

// This file tells the new CA from the outgoing CAs, and checks that the question itself makes sense.

// rotatingCAs are the CAs of a rotation, each known by its certfacts.Key.
type rotatingCAs struct {
	// signing are the CAs of Question.NewCA that sign certificates. Any root above them may be the old CA's root too.
	signing sets.Set[string]
	// outgoing are Question.OldCA, or else the cluster's other CAs.
	outgoing sets.Set[string]
	// subjects has the subjects of both.
	subjects sets.Set[string]
	// newSince is the earliest time at which the new CA could sign.
	newSince time.Time
	// acceptsOutgoing is set unless the API servers are known to refuse clients of the outgoing CAs.
	acceptsOutgoing bool
	// hasSeparateClientCA is set if the API servers verify clients by a CA that takes no part in the rotation.
	hasSeparateClientCA bool
}

func rotatingCAsOf(question Question, cluster inventory.Authorities) rotatingCAs {
	signing := signingCAs(question.NewCA.Certificates)
	cas := rotatingCAs{signing: keysOf(signing), subjects: sets.New[string]()}
	for _, ca := range signing {
		if cas.newSince.IsZero() || ca.NotBefore.Before(cas.newSince) {
			cas.newSince = ca.NotBefore
		}
	}
	clientKeys := keysOf(cluster.Client)
	acceptsNew := clientKeys.HasAny(cas.signing.UnsortedList()...)
	if question.OldCA != nil {
		cas.outgoing = keysOf(question.OldCA.Certificates)
	} else {
		cas.outgoing = keysOf(cluster.Published).Intersection(keysOf(cluster.Own()))
		if acceptsNew {
			cas.outgoing = cas.outgoing.Union(clientKeys)
		}
	}
	cas.outgoing = cas.outgoing.Difference(keysOf(question.NewCA.Certificates))
	cas.acceptsOutgoing = clientKeys.Len() == 0 || clientKeys.HasAny(cas.outgoing.UnsortedList()...)
	cas.hasSeparateClientCA = !acceptsNew && !cas.acceptsOutgoing
	for _, ca := range cluster.Own() {
		if cas.includes(certfacts.Key(ca)) {
			cas.subjects.Insert(ca.Subject.String())
		}
	}
	return cas
}

func keysOf(cas []*x509.Certificate) sets.Set[string] {
	keys := sets.New[string]()
	for _, ca := range cas {
		keys.Insert(certfacts.Key(ca))
	}
	return keys
}

// certifies reports whether a CA has signed the certificate of another key.
func certifies(parent, child *x509.Certificate) bool {
	return !bytes.Equal(parent.RawSubjectPublicKeyInfo, child.RawSubjectPublicKeyInfo) &&
		certfacts.Signed(parent, child)
}

// signingCAs returns the lower ends of the chains in a bundle.
func signingCAs(cas []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(cas), func(ca *x509.Certificate) bool {
		return slices.ContainsFunc(cas, func(other *x509.Certificate) bool { return certifies(ca, other) })
	})
}

// rootCAs returns the upper ends of the chains in a bundle.
func rootCAs(cas []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(cas), func(ca *x509.Certificate) bool {
		return slices.ContainsFunc(cas, func(other *x509.Certificate) bool { return certifies(other, ca) })
	})
}

// includes reports whether a key is that of the new or of an outgoing CA.
func (c rotatingCAs) includes(key string) bool { return c.signing.Has(key) || c.outgoing.Has(key) }

// isNew reports whether a certificate is from the new CA.
func (c rotatingCAs) isNew(certificate certfacts.Certificate) bool {
	return c.signing.HasAny(certificate.SignedBy...)
}

// isOutgoing reports whether a certificate stops working when the outgoing CAs are dropped.
func (c rotatingCAs) isOutgoing(certificate certfacts.Certificate) bool {
	if len(certificate.SignedBy) == 0 {
		// A node that has dropped the old CA cannot verify the signature any more, which leaves the issuer's name.
		return c.subjects.Has(certificate.Issuer)
	}
	return !c.isNew(certificate) && c.outgoing.HasAny(certificate.SignedBy...)
}

// checkNewCA objects to a --new-ca that holds several CAs, since every check would take the old CA for a new one.
func (i *inspection) checkNewCA(context.Context) ([]Item, error) {
	// The command has made sure that the old CA is not among the new. But until the drop, a file that the cluster
	// does not publish is not the old CA.
	isPublished := keysOf(i.inventory.CAs.Published).HasAny(i.cas.outgoing.UnsortedList()...)
	if i.OldCA != nil && (isPublished || i.Before == Finish) {
		return nil, nil
	}
	all := i.NewCA.Certificates
	for _, ends := range [][]*x509.Certificate{rootCAs(all), signingCAs(all)} {
		if keysOf(ends).Len() == 1 {
			continue
		}
		names := sets.New[string]()
		for _, ca := range ends {
			names.Insert(inventory.NameOfCA(ca.Subject.String(), certfacts.Key(ca)))
		}
		fix := "name a file with the new CA alone, or, if all of these are new, name the old CA in --old-ca"
		if i.OldCA != nil {
			fix = "name a file with the new CA alone, or correct --old-ca, whose CA kube-system does not trust"
		}
		return []Item{{
			Name:    "--new-ca",
			Problem: "holds several CAs, so the old one may be among them: " + strings.Join(sets.List(names), ", "),
			Fix:     fix,
		}}, nil
	}
	return nil, nil
}

// warnOfCAs adds the warnings that concern the CAs themselves.
func (i *inspection) warnOfCAs() {
	cluster := i.inventory.CAs
	i.warnOfTwins(slices.Concat(i.NewCA.Certificates, cluster.Published))
	if i.cas.hasSeparateClientCA && i.Before != Switch {
		i.warn("The API servers verify clients by a CA of their own. Its certificates were not checked.")
	}
	isPublished := keysOf(cluster.Published).HasAny(i.cas.outgoing.UnsortedList()...)
	if i.OldCA != nil && i.Before == Switch && len(cluster.Published) > 0 && !isPublished {
		i.warn("kube-system does not trust the CA in --old-ca, so that may be the wrong file.")
	}
	if own := bundle.Read(string(i.clients.OwnCertificate)); own != nil && i.Before != Switch {
		if i.cas.isOutgoing(certfacts.Of(own.Certificates[0], slices.Concat(cluster.Own(), own.Certificates[1:]))) {
			i.warn("The client certificate with which this command runs is from the old CA. Renew it first.")
		}
	}
}

// warnOfTwins warns of two CAs that OpenSSL cannot tell apart. It tries only the first CA with the issuer's name.
func (i *inspection) warnOfTwins(cas []*x509.Certificate) {
	for _, ca := range cas {
		hasTwin := slices.ContainsFunc(cas, func(other *x509.Certificate) bool {
			return bytes.Equal(other.RawSubject, ca.RawSubject) && certfacts.Key(other) != certfacts.Key(ca)
		})
		if hasTwin && len(ca.SubjectKeyId) == 0 {
			i.warn(fmt.Sprintf("Two CAs have the subject %s, and not both have a key identifier, "+
				"so OpenSSL clients may try the wrong one. Give the new CA another subject.", ca.Subject))
		}
	}
}
