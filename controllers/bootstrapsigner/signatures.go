package bootstrapsigner

import (
	"context"
	"fmt"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/bootstraptoken"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// signature is valid for one version of a token and one kubeconfig.
type signature struct{ tokenVersion, kubeconfig, value string }

// signTokens returns the tokens that are usable at the server's time now, each with its signature of kubeconfig.
// It reads a token's Secret only if the token or the kubeconfig has changed since the last signature.
func (s *signer) signTokens(
	ctx context.Context, state *signerState, kubeconfig string, now time.Time,
) ([]signedToken, error) {
	maps.DeleteFunc(state.signatures, func(name cache.ObjectName, _ signature) bool { return !s.tokens.Has(name) })
	var signed []signedToken
	for _, name := range s.tokens.Names() {
		token, _, err := s.tokens.Get(ctx, name)
		if err != nil {
			return nil, loop.Classify(err)
		}
		if !token.Usable(now) {
			continue
		}
		if known := state.signatures[name]; known.tokenVersion != token.version || known.kubeconfig != kubeconfig {
			value, err := s.signWith(ctx, name, kubeconfig)
			if err != nil {
				return nil, err
			}
			state.signatures[name] = signature{tokenVersion: token.version, kubeconfig: kubeconfig, value: value}
		}
		signed = append(signed, signedToken{token: token, signature: state.signatures[name].value})
	}
	return signed, nil
}

// signWith reads a token's Secret and signs kubeconfig with it. It returns "" if the token has meanwhile been deleted
// or may no longer sign. The watch then causes another sync.
func (s *signer) signWith(ctx context.Context, name cache.ObjectName, kubeconfig string) (string, error) {
	secret, err := s.client.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("reading the token %s: %w", name, loop.Classify(err))
	}
	if _, signs := bootstraptoken.SigningID(secret); !signs {
		return "", nil
	}
	return bootstraptoken.Sign(secret, kubeconfig)
}
