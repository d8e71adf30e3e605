package jwt

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
)

// maxKeyID bounds what a cache keeps of a token that anyone may have written. Kubernetes' IDs have 43 characters.
const maxKeyID = 128

// signedToken matches a JWT's header and claims, both of which begin with `{"`.
var signedToken = regexp.MustCompile(`(eyJ[\w-]+)\.(eyJ[\w-]+)\.`)

// Origin is all by which an API server accepts or rejects many tokens at once: the key that signed them,
// their issuer and their audiences. It is no secret. The zero value is for a text with no JWT.
type Origin struct {
	KeyID string
	// claims is a digest of the issuer and the audiences.
	claims [8]byte
}

// OriginIn returns the origin of the first JWT in a text, such as a token or a kubeconfig. It checks no signature.
func OriginIn(text []byte) Origin {
	parts := signedToken.FindSubmatch(text)
	if parts == nil {
		return Origin{}
	}
	var header struct {
		KeyID string `json:"kid"`
	}
	var claims struct {
		Issuer    string          `json:"iss"`
		Audiences json.RawMessage `json:"aud"`
	}
	if !decodePart(parts[1], &header) || !decodePart(parts[2], &claims) || len(header.KeyID) > maxKeyID {
		return Origin{}
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %s", claims.Issuer, claims.Audiences))
	return Origin{KeyID: header.KeyID, claims: [8]byte(digest[:8])}
}

func decodePart[T any](part []byte, into *T) bool {
	content, err := base64.RawURLEncoding.AppendDecode(nil, part)
	return err == nil && json.Unmarshal(content, into) == nil
}
