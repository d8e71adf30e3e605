package inventory

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/keyutil"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
)

// This file finds credentials in the values of Secrets and ConfigMaps. It does not know which cluster they open.

// finding is a credential and the CAs that its holder trusts. Either may be absent.
type finding struct {
	// key is the key of the value in its Secret or ConfigMap.
	key    string
	server string
	trusts *bundle.Bundle
	tokens []jwt.AccountToken
	// opaque is set for a kubeconfig with a token that is not a ServiceAccount's.
	opaque bool
	// chain is a certificate, followed by any intermediates.
	chain []*x509.Certificate
	// loose is set for what stands by itself in a value, outside any kubeconfig.
	loose bool
}

// scanner finds credentials in values.
type scanner struct {
	// bundles caches parsed CAs, since thousands of Secrets may hold the same.
	bundles map[bundle.Digest]*bundle.Bundle
	// cachedBytes is the size of the PEM behind bundles.
	cachedBytes int
}

const (
	// maxCachedBytes bounds the cache where every Secret has another CA.
	maxCachedBytes = 1 << 20
	// maxIntermediates bounds the signatures that are checked for one certificate, since anyone may store hundreds.
	maxIntermediates = 8
)

func newScanner() *scanner { return &scanner{bundles: map[bundle.Digest]*bundle.Bundle{}} }

// readBundle returns nil if content holds no certificate.
func (s *scanner) readBundle(content []byte) *bundle.Bundle {
	text := string(content)
	digest := bundle.DigestOf(text)
	parsed, cached := s.bundles[digest]
	if !cached {
		if s.cachedBytes > maxCachedBytes {
			clear(s.bundles)
			s.cachedBytes = 0
		}
		s.cachedBytes += len(text)
		parsed = bundle.Read(text)
		s.bundles[digest] = parsed
	}
	return parsed
}

// scan returns what one value holds.
func (s *scanner) scan(key string, value []byte) []finding {
	text := files.Text(value)
	var findings []finding
	for _, access := range accessesIn(text) {
		findings = append(findings, s.findingOf(access))
	}
	if len(findings) == 0 {
		findings = s.scanText(text)
	} else if others := tokensBeside(findings, text); len(others) > 0 {
		findings = append(findings, finding{tokens: others, loose: true})
	}
	for i := range findings {
		findings[i].key = key
	}
	return findings
}

// tokensBeside returns the tokens in a kubeconfig that are no user's, such as one in a comment or in a plugin's
// arguments.
func tokensBeside(users []finding, text []byte) []jwt.AccountToken {
	known := sets.New[jwt.AccountToken]()
	for _, user := range users {
		known.Insert(user.tokens...)
	}
	return slices.DeleteFunc(jwt.AccountTokensIn(text), known.Has)
}

func (s *scanner) findingOf(access kubeconfig.Access) finding {
	found := finding{
		server: access.Server,
		trusts: s.readBundle(access.CA),
		tokens: jwt.AccountTokensIn([]byte(access.Token)),
	}
	found.opaque = access.Token != "" && len(found.tokens) == 0
	if chain := s.readBundle(access.Certificate); chain != nil {
		found.chain = chain.Certificates[:min(len(chain.Certificates), 1+maxIntermediates)]
	}
	return found
}

// accessesIn reads a value that is a kubeconfig, or the key config of one of Argo CD's cluster Secrets.
// It returns nothing for any other value.
func accessesIn(text []byte) []kubeconfig.Access {
	has := func(word string) bool { return bytes.Contains(text, []byte(word)) }
	if has("clusters") && has("server") {
		accesses, _ := kubeconfig.Accesses(text) // scanText gets what is no valid kubeconfig.
		return accesses
	}
	var argoCD struct {
		BearerToken     string
		TLSClientConfig *struct{ CAData, CertData []byte }
	}
	if !has("tlsClientConfig") || json.Unmarshal(text, &argoCD) != nil || argoCD.TLSClientConfig == nil {
		return nil
	}
	tls := argoCD.TLSClientConfig
	access := kubeconfig.Access{
		CA:          files.Text(tls.CAData),
		Certificate: files.Text(tls.CertData),
		Token:       argoCD.BearerToken,
	}
	return []kubeconfig.Access{access}
}

var (
	// nestedField matches a CA or a certificate of a kubeconfig that is part of another document, such as a script.
	nestedField = regexp.MustCompile(
		`(certificate-authority-data|caData|client-certificate-data|certData)[\\"']*:\s*[\\"']*([A-Za-z0-9+/=]+)`)
	indentation = regexp.MustCompile(`(?m)^[ \t]+`)
)

// scanText finds tokens and certificates anywhere in a text.
func (s *scanner) scanText(text []byte) (findings []finding) {
	has := func(word string) bool { return bytes.Contains(text, []byte(word)) }
	if tokens := jwt.AccountTokensIn(text); len(tokens) > 0 {
		findings = append(findings, finding{tokens: tokens, loose: true})
	}
	if has("-----BEGIN CERTIFICATE-----") {
		if has(" -----BEGIN") || has("\t-----BEGIN") {
			text = indentation.ReplaceAll(text, nil)
		}
		findings = append(findings, looseCertificates(s.readBundle(text))...)
	}
	if !has("-data") && !has("Data") {
		return findings
	}
	for _, field := range nestedField.FindAllSubmatch(text, -1) {
		content, _ := base64.StdEncoding.AppendDecode(nil, field[2]) // What is no base64 holds no certificate.
		access := kubeconfig.Access{Certificate: content}
		if name := string(field[1]); name == "certificate-authority-data" || name == "caData" {
			access = kubeconfig.Access{CA: content}
		}
		findings = append(findings, s.findingOf(access))
	}
	return findings
}

// looseCertificates takes PEM as CAs to trust if it has only CAs, and otherwise as certificates with their chain.
func looseCertificates(pem *bundle.Bundle) (findings []finding) {
	if pem == nil {
		return nil
	}
	isLeaf := func(certificate *x509.Certificate) bool { return !certificate.IsCA }
	if !slices.ContainsFunc(pem.Certificates, isLeaf) {
		return []finding{{trusts: pem, loose: true}}
	}
	cas := slices.DeleteFunc(slices.Clone(pem.Certificates), isLeaf)
	cas = cas[:min(len(cas), maxIntermediates)]
	for _, certificate := range pem.Certificates {
		if isLeaf(certificate) {
			findings = append(findings, finding{chain: append([]*x509.Certificate{certificate}, cas...), loose: true})
		}
	}
	return findings
}

// casWithKeys returns those CAs among an object's findings whose private key is in the object too.
func casWithKeys(findings []finding, values map[string][]byte) (cas []*x509.Certificate) {
	var candidates []*x509.Certificate
	for _, found := range findings {
		if len(found.chain) > 0 {
			return nil // The key is that certificate's, and parsing keys is slow.
		}
		if found.loose && found.trusts != nil {
			candidates = append(candidates, found.trusts.Certificates...)
		}
	}
	for _, value := range values {
		if len(candidates) == 0 || !bytes.Contains(value, []byte("PRIVATE KEY-----")) {
			continue
		}
		key, _ := keyutil.ParsePrivateKeyPEM(value)
		signer, canSign := key.(crypto.Signer)
		if !canSign {
			continue
		}
		public, _ := x509.MarshalPKIXPublicKey(signer.Public())
		at := slices.IndexFunc(candidates, func(ca *x509.Certificate) bool {
			return bytes.Equal(ca.RawSubjectPublicKeyInfo, public)
		})
		if at >= 0 {
			cas = append(cas, candidates[at])
		}
	}
	return cas
}
