package jwt

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Object is an object that a token's claims name.
type Object struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// AccountToken is what a service-account token says about itself. It holds nothing from which to rebuild the token.
type AccountToken struct {
	KeyID string
	// ID is the JTI, by which the audit log knows the token. Older tokens have none.
	ID string
	// Legacy is set for a token that kube-controller-manager has put in a Secret.
	Legacy    bool
	Namespace string
	Account   Object
	// Secret and Pod are zero unless the token is bound to such an object.
	Secret, Pod Object
	// Expires is zero for never.
	Expires time.Time
}

// User returns the name under which the token authenticates.
func (t AccountToken) User() string {
	return "system:serviceaccount:" + t.Namespace + ":" + t.Account.Name
}

// accountClaims has the claims of both kinds of token.
type accountClaims struct {
	times
	ID    string `json:"jti"`
	Bound struct {
		Namespace string `json:"namespace"`
		Account   Object `json:"serviceaccount"`
		Secret    Object `json:"secret"`
		Pod       Object `json:"pod"`
	} `json:"kubernetes.io"`
	LegacyNamespace  string    `json:"kubernetes.io/serviceaccount/namespace"`
	LegacySecret     string    `json:"kubernetes.io/serviceaccount/secret.name"`
	LegacyAccount    string    `json:"kubernetes.io/serviceaccount/service-account.name"`
	LegacyAccountUID types.UID `json:"kubernetes.io/serviceaccount/service-account.uid"`
}

// AccountTokensIn returns the service-account tokens anywhere in a text. It checks no signature, but leaves out a
// token whose names Kubernetes would not accept, so that the names are safe in a command.
func AccountTokensIn(text []byte) (tokens []AccountToken) {
	for _, parts := range signedToken.FindAllSubmatch(text, -1) {
		var header struct {
			KeyID string `json:"kid"`
		}
		var claims accountClaims
		if !decodePart(parts[1], &header) || !decodePart(parts[2], &claims) {
			continue
		}
		token := claims.token()
		token.KeyID = header.KeyID
		if token.isWellFormed() {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

func (c accountClaims) token() AccountToken {
	if c.LegacyAccount != "" {
		return AccountToken{
			Legacy:    true,
			Namespace: c.LegacyNamespace,
			Account:   Object{Name: c.LegacyAccount, UID: c.LegacyAccountUID},
			Secret:    Object{Name: c.LegacySecret},
		}
	}
	return AccountToken{
		ID:        c.ID,
		Namespace: c.Bound.Namespace,
		Account:   c.Bound.Account,
		Secret:    c.Bound.Secret,
		Pod:       c.Bound.Pod,
		Expires:   timeOf(c.Expiry),
	}
}

func (t AccountToken) isWellFormed() bool {
	isName := func(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }
	isOptionalName := func(name string) bool { return name == "" || isName(name) }
	return len(t.KeyID) <= maxKeyID && len(t.ID) <= maxKeyID &&
		isName(t.Namespace) && isName(t.Account.Name) && isOptionalName(t.Secret.Name) && isOptionalName(t.Pod.Name)
}
