package bootstrapsigner

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/bootstraptoken"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// token is all that the cache keeps of a Secret. The zero token signs nothing.
type token struct {
	bootstraptoken.Expiry
	id, version string
}

func summarize(secret *corev1.Secret) token {
	id, signs := bootstraptoken.SigningID(secret)
	if !signs {
		return token{}
	}
	return token{Expiry: bootstraptoken.ExpiryOf(secret), id: id, version: secret.ResourceVersion}
}

// signature is valid for one version of a token and one kubeconfig.
type signature struct{ tokenVersion, kubeconfig, value string }

// sign returns the signature of each usable token by its key, and how long the first of them has left, or zero.
func (s *signer) sign(ctx context.Context, t *term, kubeconfig string) (byKey map[string]string, firstExpiry time.Duration, err error) {
	now, err := s.cluster.Now(ctx)
	if err != nil {
		return nil, 0, err
	}
	if t.signatures == nil {
		t.signatures = map[cache.ObjectName]signature{}
	}
	maps.DeleteFunc(t.signatures, func(name cache.ObjectName, _ signature) bool { return !s.tokens.Has(name) })
	byKey = map[string]string{}
	for _, name := range s.tokens.Names() {
		token, _, err := s.tokens.Get(ctx, name)
		if err != nil {
			return nil, 0, loop.Classify(err)
		}
		if !token.Usable(now) {
			continue
		}
		if known := t.signatures[name]; known.tokenVersion != token.version || known.kubeconfig != kubeconfig {
			value, err := s.signWith(ctx, name, kubeconfig)
			if err != nil {
				return nil, 0, err
			}
			t.signatures[name] = signature{tokenVersion: token.version, kubeconfig: kubeconfig, value: value}
		}
		if value := t.signatures[name].value; value != "" {
			byKey[bootstraptoken.SignatureKey(token.id)] = value
		}
		// The server's time is known only to the second.
		if left := token.Time.Sub(now) + time.Second; token.State == bootstraptoken.Live && (firstExpiry == 0 || left < firstExpiry) {
			firstExpiry = left
		}
	}
	return byKey, firstExpiry, nil
}

// signWith returns "" for a token that has gone or changed its use, which the watch is about to tell.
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

// withSignatures returns cluster-info's data with exactly these signatures, and all its other keys.
func withSignatures(data, signatures map[string]string) map[string]string {
	wanted := maps.Clone(data)
	maps.DeleteFunc(wanted, func(key, _ string) bool { return strings.HasPrefix(key, bootstraptoken.SignatureKey("")) })
	maps.Copy(wanted, signatures)
	return wanted
}
