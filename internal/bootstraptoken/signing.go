package bootstraptoken

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"
	bootstrapsecrets "k8s.io/cluster-bootstrap/util/secrets"
)

// SigningID returns a token's ID, and reports whether the token is well formed and meant to sign cluster-info.
// It does not look at the expiration.
func SigningID(secret *corev1.Secret) (id string, signs bool) {
	get := func(key string) string { return bootstrapsecrets.GetData(secret, key) }
	id, hasTokenName := bootstrapsecrets.ParseName(secret.Name)
	wellFormed := hasTokenName &&
		secret.Type == bootstrapapi.SecretTypeBootstrapToken &&
		get(bootstrapapi.BootstrapTokenIDKey) == id &&
		get(bootstrapapi.BootstrapTokenSecretKey) != ""
	return id, wellFormed && get(bootstrapapi.BootstrapTokenUsageSigningKey) == "true"
}

// SignatureKey is the key of cluster-info that holds a token's signature.
func SignatureKey(id string) string { return bootstrapapi.JWSSignatureKeyPrefix + id }

// Sign returns a token's signature of cluster-info's kubeconfig. Every signer computes the same bytes.
func Sign(secret *corev1.Secret, kubeconfig string) (string, error) {
	id := bootstrapsecrets.GetData(secret, bootstrapapi.BootstrapTokenIDKey)
	key := bootstrapsecrets.GetData(secret, bootstrapapi.BootstrapTokenSecretKey)
	return jws.ComputeDetachedSignature(kubeconfig, id, key)
}

// Usable reports whether the API server would accept the token at the given time.
func (e Expiry) Usable(now time.Time) bool {
	return e.State == NeverExpiring || (e.State == Live && e.Time.After(now))
}
