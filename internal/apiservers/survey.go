package apiservers

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/credkeeper/credkeeper/internal/bundle"
)

// Survey is what the API servers presented.
type Survey struct {
	// Chains has the distinct chains of each route. It is empty for a server without TLS.
	Chains []Chain
	// Failures name the servers that could not be asked.
	Failures []error
	// Addresses is how many addresses were known.
	Addresses int
	// Sampled is set if no addresses are known, so that a server may have been missed.
	Sampled bool
}

// Chain is an unverified chain, leaf first.
type Chain struct {
	// Route is the address, with any name that was asked for.
	Route        string
	Certificates []*x509.Certificate
	// Listed is set for an address that pods are known to reach.
	Listed bool
}

// String names the certificate in a message.
func (c Chain) String() string {
	return fmt.Sprintf("the API server's certificate at %s (issued by %s)", c.Route, c.Certificates[0].Issuer)
}

// IsForPods reports whether the certificate has a name that only pods use.
func (c Chain) IsForPods() bool { return c.Certificates[0].VerifyHostname(InClusterName) == nil }

func (s *Survey) add(r route, certificates []*x509.Certificate) {
	known := slices.ContainsFunc(s.Chains, func(c Chain) bool {
		return c.Route == r.label && slices.EqualFunc(c.Certificates, certificates, (*x509.Certificate).Equal)
	})
	if !known && len(certificates) > 0 {
		s.Chains = append(s.Chains, Chain{Route: r.label, Certificates: certificates, Listed: r.address != ""})
	}
}

// sort keeps messages the same from one survey to the next, with listed addresses first.
func (s *Survey) sort() {
	listedFirst := map[bool]int{true: 0, false: 1}
	slices.SortFunc(s.Chains, func(a, b Chain) int {
		return cmp.Or(
			cmp.Compare(listedFirst[a.Listed], listedFirst[b.Listed]),
			cmp.Compare(a.Route, b.Route),
			bytes.Compare(a.Certificates[0].Raw, b.Certificates[0].Raw),
		)
	})
	slices.SortFunc(s.Failures, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
}

// Unverified returns the chains that pods are likely to get and that b does not verify. It leaves out a certificate
// that a load balancer shows only to the outside, unless b verifies no chain at all.
func (s Survey) Unverified(b *bundle.Bundle, now time.Time) []Chain {
	verified := func(c Chain) bool { return b.Trust(c.Certificates, now) != bundle.Untrusted }
	failing := slices.DeleteFunc(slices.Clone(s.Chains), verified)
	if len(failing) == len(s.Chains) {
		return failing
	}
	return slices.DeleteFunc(failing, func(c Chain) bool { return !c.Listed && !c.IsForPods() })
}
