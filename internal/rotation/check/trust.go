package check

import (
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
)

// This file judges a set of trusted CAs, wherever it is kept.

// problemWith says what is wrong with trusting content at this step, or returns "".
func (i *inspection) problemWith(content string) string {
	digest := bundle.DigestOf(content)
	problem, known := i.problems[digest]
	if !known {
		problem = i.problemWithBundle(bundle.Read(content))
		i.problems[digest] = problem
	}
	return problem
}

// problemWithBundle is problemWith for a parsed bundle, which may be nil.
func (i *inspection) problemWithBundle(trusted *bundle.Bundle) string {
	if trusted == nil {
		return i.problemWithCAs(nil)
	}
	return i.problemWithCAs(factsOf(trusted.Certificates))
}

// problemWithCAs is problemWith for CAs as a node reports them.
func (i *inspection) problemWithCAs(trusted []certfacts.Certificate) string {
	for _, wanted := range fingerprints(i.NewCA) {
		if !slices.ContainsFunc(trusted, func(ca certfacts.Certificate) bool { return ca.SHA256 == wanted }) {
			return "lacks the new CA"
		}
	}
	if i.Before == Finish {
		return i.leftoverCA(trusted)
	}
	return ""
}

// leftoverCA words the problem of a bundle that still has an old CA, or returns "".
func (i *inspection) leftoverCA(trusted []certfacts.Certificate) string {
	for _, ca := range trusted {
		if i.isOld(ca.SHA256) {
			return fmt.Sprintf("still trusts %s (SHA-256 %.12s)", ca.Subject, ca.SHA256)
		}
	}
	return ""
}

// isOld reports whether a CA must be gone before Finish.
func (i *inspection) isOld(fingerprint string) bool {
	if slices.Contains(fingerprints(i.NewCA), fingerprint) {
		return false
	}
	return i.OldCA == nil || slices.Contains(fingerprints(i.OldCA), fingerprint)
}

func factsOf(cas []*x509.Certificate) (facts []certfacts.Certificate) {
	for _, ca := range cas {
		facts = append(facts, certfacts.Of(ca, nil))
	}
	return facts
}

func fingerprints(b *bundle.Bundle) (all []string) {
	for _, certificate := range b.Certificates {
		all = append(all, bundle.Fingerprint(certificate))
	}
	return all
}

// wantedCAs names, for a message, the CAs that must be trusted at this step.
func (i *inspection) wantedCAs() string {
	if i.Before == Finish {
		return "the new CA without the old"
	}
	return "both CAs"
}
