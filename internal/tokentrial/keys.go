package tokentrial

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	jose "gopkg.in/go-jose/go-jose.v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	authenticationv1client "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/rest"
)

// maxKeySet is room for a hundred RSA keys.
const maxKeySet = 128 << 10

// ErrNoKeys means that a server does not show its keys to us. By default it shows them only to ServiceAccounts.
var ErrNoKeys = errors.New("the server's keys cannot be read")

// Keys are the public keys by which an API server verifies service-account tokens. They do not tell which key signs.
type Keys struct{ set jose.JSONWebKeySet }

// ReadKeys gets a server's JWKS.
func ReadKeys(ctx context.Context, config *rest.Config) (Keys, error) {
	client, err := authenticationv1client.NewForConfig(config)
	if err != nil {
		return Keys{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	content, err := client.RESTClient().Get().AbsPath("/openid/v1/jwks").SetHeader("Accept", "*/*").DoRaw(ctx)
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return Keys{}, ErrNoKeys
	}
	if err != nil {
		return Keys{}, unanswered("reading the server's keys", err)
	}
	var keys Keys
	if len(content) > maxKeySet || json.Unmarshal(content, &keys.set) != nil || len(keys.set.Keys) == 0 {
		return Keys{}, ErrNoKeys
	}
	return keys, nil
}

// Only returns the ID of the server's key, or "" if it has several.
func (k Keys) Only() string {
	if len(k.set.Keys) != 1 {
		return ""
	}
	return k.set.Keys[0].KeyID
}

// IDs returns the ID of each key.
func (k Keys) IDs() (ids []string) {
	for _, key := range k.set.Keys {
		ids = append(ids, key.KeyID)
	}
	return ids
}

// Verify checks that one of the keys has signed a token. It is for tokens that the API server itself does not take.
func (k Keys) Verify(token string) error {
	signed, err := jose.ParseSigned(token)
	if err != nil {
		return fmt.Errorf("%w: it is not a signed JWT", ErrRejected)
	}
	for _, key := range k.set.Keys {
		if _, err := signed.Verify(key); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%w: none of the server's keys has signed it", ErrRejected)
}
