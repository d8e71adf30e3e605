package pki

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"slices"
)

// Each edit of a bundle keeps the CAs that it is not about, and returns the bundle itself if nothing has to change.

// Encode returns certificates in PEM.
func Encode(certificates ...*x509.Certificate) (content []byte) {
	for _, certificate := range certificates {
		content = append(content, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return content
}

// has reports whether a bundle has a CA's very certificate.
func has(bundle []byte, ca *x509.Certificate) bool {
	isCA := func(block *pem.Block) bool { return bytes.Equal(block.Bytes, ca.Raw) }
	return slices.ContainsFunc(blocksOf(bundle), isCA)
}

// HasKeyOf reports whether a bundle has any certificate for a CA's key, such as one that was renewed.
func HasKeyOf(bundle []byte, ca *x509.Certificate) bool {
	return slices.ContainsFunc(blocksOf(bundle), hasKeyOf(ca))
}

// With returns a bundle that has a CA. It adds the CA at the end.
func With(bundle []byte, ca *x509.Certificate) []byte {
	if has(bundle, ca) {
		return bundle
	}
	return append(encodeBlocks(blocksOf(bundle)), Encode(ca)...)
}

// WithFirst returns a bundle that begins with a CA.
func WithFirst(bundle []byte, ca *x509.Certificate) []byte {
	blocks := blocksOf(bundle)
	isCA := func(block *pem.Block) bool { return bytes.Equal(block.Bytes, ca.Raw) }
	if len(blocks) > 0 && isCA(blocks[0]) {
		return bundle
	}
	return append(Encode(ca), encodeBlocks(slices.DeleteFunc(blocks, isCA))...)
}

// Without returns a bundle that has no certificate for a CA's key.
func Without(bundle []byte, ca *x509.Certificate) []byte {
	if !HasKeyOf(bundle, ca) {
		return bundle
	}
	return encodeBlocks(slices.DeleteFunc(blocksOf(bundle), hasKeyOf(ca)))
}

func hasKeyOf(ca *x509.Certificate) func(*pem.Block) bool {
	return func(block *pem.Block) bool {
		certificate, err := x509.ParseCertificate(block.Bytes)
		return err == nil && bytes.Equal(certificate.RawSubjectPublicKeyInfo, ca.RawSubjectPublicKeyInfo)
	}
}

func blocksOf(content []byte) (blocks []*pem.Block) {
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks
}

func encodeBlocks(blocks []*pem.Block) (content []byte) {
	for _, block := range blocks {
		content = append(content, pem.EncodeToMemory(block)...)
	}
	return content
}
