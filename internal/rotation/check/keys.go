package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/jwt"
	"github.com/credkeeper/credkeeper/internal/tokentrial"
)

// This file asks each API server which service-account keys it accepts, and with which key it signs.

// serverKeys is what the API servers' JWKS show.
type serverKeys struct {
	// outgoing has Question.OldKey, or else each key but the new one that any server accepts.
	outgoing sets.Set[string]
	items    []Item
	err      error
}

// readKeys reads the JWKS at its first call.
func (i *inspection) readKeys(ctx context.Context) *serverKeys {
	if i.keys != nil {
		return i.keys
	}
	i.keys = &serverKeys{outgoing: sets.New[string]()}
	if i.OldKey != "" {
		i.keys.outgoing.Insert(i.OldKey)
	}
	i.keys.items, i.keys.err = i.askEachServer(ctx, func(ctx context.Context, config *rest.Config) (Item, error) {
		keys, err := tokentrial.ReadKeys(ctx, config)
		if errors.Is(err, tokentrial.ErrNoKeys) {
			return Item{}, errNoJWKS
		} else if err != nil {
			return Item{}, err
		}
		if i.OldKey == "" {
			i.keys.outgoing.Insert(keys.IDs()...).Delete(i.NewKey)
		}
		return i.checkKeySet(keys.IDs()), nil
	})
	return i.keys
}

var errNoJWKS = errors.New("/openid/v1/jwks is forbidden, or is not served since the issuer is no https URL")

// checkKeySet judges the keys of one server. The item has no Problem if nothing is wrong.
func (i *inspection) checkKeySet(ids []string) Item {
	if !slices.Contains(ids, i.NewKey) {
		return Item{
			Problem: "does not accept the new key, " + i.NewKey,
			Fix:     "add its public key to --service-account-key-file, and restart the API server",
		}
	}
	if at := slices.IndexFunc(ids, i.keys.outgoing.Has); at >= 0 && i.Before == Finish {
		return Item{
			Problem: "still accepts the key " + ids[at],
			Fix:     "remove that key from --service-account-key-file, and restart the API server",
		}
	}
	return Item{}
}

func (i *inspection) checkKeys(ctx context.Context) ([]Item, error) {
	keys := i.readKeys(ctx)
	if i.Before == Drop && keys.outgoing.Has(i.clients.OwnKey) {
		i.warn("The token with which this command runs is from the old key. Replace it first.")
	}
	if i.Before == Finish {
		// The switch has needed the issuer, and this is only a reminder.
		if issuer, err := Issuer(ctx, i.clients.Config); err == nil && !IsDefaultIssuer(issuer) {
			i.warn(fmt.Sprintf("Outsiders who verify the tokens of %s accept the old key for as long as they have it. "+
				"If you publish the keys elsewhere, put /openid/v1/jwks there anew now.", issuer))
		}
	}
	return keys.items, keys.err
}

// checkSigners has each API server issue a token, since nothing else tells which key signs.
func (i *inspection) checkSigners(ctx context.Context) ([]Item, error) {
	return i.askEachServer(ctx, func(ctx context.Context, config *rest.Config) (Item, error) {
		signer, err := signerOf(ctx, config)
		if err != nil || signer == i.NewKey {
			return Item{}, err
		}
		return Item{
			Problem: "signs with the key " + signer + ", and not with the new key",
			Fix: "give the new key to its --service-account-signing-key-file, and to kube-controller-manager's " +
				"--service-account-private-key-file, and restart both",
		}, nil
	})
}

// signerOf requests a token that opens nothing: no server has its audience, and it is the shortest that can be had.
func signerOf(ctx context.Context, config *rest.Config) (keyID string, err error) {
	const shortestSeconds = 600
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return "", err
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences:         []string{"credkeeper-check-rotation"},
		ExpirationSeconds: new(int64(shortestSeconds)),
	}}
	accounts := client.ServiceAccounts(metav1.NamespaceSystem)
	reply, err := accounts.CreateToken(ctx, "default", request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("requesting a token for kube-system/default: %w", err)
	}
	if keyID = jwt.OriginIn([]byte(reply.Status.Token)).KeyID; keyID == "" {
		return "", errors.New("its token names no key")
	}
	return keyID, nil
}

// checkJWKSSettle waits for the copies of the keys that outsiders may have cached, such as a cloud's IAM.
func (i *inspection) checkJWKSSettle(ctx context.Context) ([]Item, error) {
	issuer, err := Issuer(ctx, i.clients.Config)
	if err != nil || IsDefaultIssuer(issuer) {
		return nil, err
	}
	i.warn(fmt.Sprintf("The issuer is %s, so outsiders may hold a copy of the keys. "+
		"If you publish them elsewhere, such as in a bucket, put /openid/v1/jwks there anew.", issuer))
	if i.JWKSSettle == 0 {
		return nil, nil
	}
	// A server reads its keys only at its start.
	start := i.readLastStart(ctx)
	if start.err != nil {
		return nil, start.err
	}
	const problem = "may still be known to outsiders without the new key, for up to --jwks-settle"
	return i.waitUntil(start.at.Add(i.JWKSSettle), "the issuer "+issuer, problem), nil
}

// Issuer returns the issuer that the API server puts into its tokens.
func Issuer(ctx context.Context, config *rest.Config) (string, error) {
	const path = "/.well-known/openid-configuration"
	var discovery struct{ Issuer string }
	content, err := getRaw(ctx, config, path)
	if err == nil && (json.Unmarshal(content, &discovery) != nil || discovery.Issuer == "") {
		err = tokentrial.ErrNoKeys
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return discovery.Issuer, nil
}

// IsDefaultIssuer reports whether an issuer is a name that only the cluster's own pods can resolve.
func IsDefaultIssuer(issuer string) bool {
	domain, isInCluster := strings.CutPrefix(issuer, "https://"+apiservers.InClusterName)
	return isInCluster && (domain == "" || strings.HasPrefix(domain, "."))
}
