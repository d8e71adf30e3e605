package bootstraptoken

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"
	bootstrapsecrets "k8s.io/cluster-bootstrap/util/secrets"
)

// SigningID returns a token's ID if it is well formed and meant to sign cluster-info, whether or not it has expired.
func SigningID(secret *corev1.Secret) (id string, signs bool) {
	get := func(key string) string { return bootstrapsecrets.GetData(secret, key) }
	id, named := bootstrapsecrets.ParseName(secret.Name)
	return id, named && secret.Type == bootstrapapi.SecretTypeBootstrapToken && id == get(bootstrapapi.BootstrapTokenIDKey) &&
		get(bootstrapapi.BootstrapTokenSecretKey) != "" && get(bootstrapapi.BootstrapTokenUsageSigningKey) == "true"
}

// SignatureKey is the key of cluster-info that holds a token's signature.
func SignatureKey(id string) string { return bootstrapapi.JWSSignatureKeyPrefix + id }

// Sign returns a token's signature of cluster-info's kubeconfig. It is the same bytes whoever computes it.
func Sign(secret *corev1.Secret, kubeconfig string) (string, error) {
	get := func(key string) string { return bootstrapsecrets.GetData(secret, key) }
	return jws.ComputeDetachedSignature(kubeconfig, get(bootstrapapi.BootstrapTokenIDKey), get(bootstrapapi.BootstrapTokenSecretKey))
}

// Usable reports whether the API server would accept the token at the given time.
func (e Expiry) Usable(now time.Time) bool {
	return e.State == NeverExpiring || (e.State == Live && e.Time.After(now))
}
