package harness

import (
	"errors"
	"net"
	"net/http"

	promapi "github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// LegacySecret returns a Secret that asks KCM for a token that never expires.
func LegacySecret(namespace, name, account string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Annotations: map[string]string{corev1.ServiceAccountNameKey: account}},
		Type:       corev1.SecretTypeServiceAccountToken,
	}
}

// IssueLegacyToken creates secret, and runs KCM for as long as it takes to fill it.
func (c *Cluster) IssueLegacyToken(t T, secret *corev1.Secret) string {
	t.Helper()
	key := c.env.ControlPlane.APIServer.Configure().Get("service-account-signing-key-file").Get(nil)[0]
	defer c.StartKCM(t, "--controllers=serviceaccount-token", "--service-account-private-key-file="+key).Kill()
	return c.WaitForNewToken(t, c.PutSecret(t, secret), corev1.ServiceAccountTokenKey, "")
}

// RequestSecret returns a Secret that asks the requestor for a token at key.
func RequestSecret(namespace, name, account, key string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace:   namespace,
		Name:        name,
		Labels:      map[string]string{"credkeeper.dev/token-request": "true"},
		Annotations: map[string]string{"credkeeper.dev/service-account": account, "credkeeper.dev/token-key": key},
	}}
}

// CurrentSecret returns secret as the server has it now.
func (c *Cluster) CurrentSecret(t T, secret *corev1.Secret) *corev1.Secret {
	t.Helper()
	current, err := c.Client.CoreV1().Secrets(secret.Namespace).Get(t.Context(), secret.Name, metav1.GetOptions{})
	Check(t, err)
	return current
}

// Annotate sets one annotation of secret.
func (c *Cluster) Annotate(t T, secret *corev1.Secret, name, value string) {
	t.Helper()
	c.PatchSecret(t, secret, `{"metadata": {"annotations": {"`+name+`": "`+value+`"}}}`)
}

// PatchSecret applies a merge patch.
func (c *Cluster) PatchSecret(t T, secret *corev1.Secret, patch string) {
	t.Helper()
	_, err := c.Client.CoreV1().Secrets(secret.Namespace).Patch(t.Context(), secret.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	Check(t, err)
}

// DeleteSecret deletes secret.
func (c *Cluster) DeleteSecret(t T, secret *corev1.Secret) {
	t.Helper()
	Check(t, c.Client.CoreV1().Secrets(secret.Namespace).Delete(t.Context(), secret.Name, metav1.DeleteOptions{}))
}

// WaitForNewToken returns what a key of secret holds, once that is neither empty nor old.
func (c *Cluster) WaitForNewToken(t T, secret *corev1.Secret, key, old string) (token string) {
	t.Helper()
	Eventually(t, "a new token in "+secret.Name, func() error {
		token = string(c.CurrentSecret(t, secret).Data[key])
		if token == "" || token == old {
			return errors.New("there is none")
		}
		return nil
	})
	return token
}

// WhoIs uses token, and returns its user, or "" if the server rejects it.
func (c *Cluster) WhoIs(t T, token string) string {
	t.Helper()
	client, err := kubernetes.NewForConfig(c.WithToken(token))
	Check(t, err)
	review, err := client.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if apierrors.IsUnauthorized(err) {
		return ""
	}
	Check(t, err)
	return review.Status.UserInfo.Username
}

// WaitForRevocation waits until the server, which remembers a token for 10 s, rejects it.
func (c *Cluster) WaitForRevocation(t T, token string) {
	t.Helper()
	Eventually(t, "a token's revocation", func() error { return Equal(c.WhoIs(t, token), "") })
}

// GatewayFlags turn the gateway on at address, with a certificate from the cluster's CA.
func (c *Cluster) GatewayFlags(t T, address string) []string {
	t.Helper()
	host, port, err := net.SplitHostPort(address)
	Check(t, err)
	certificate, key := c.CA.Issue(t)
	return []string{
		"--prometheus-gateway", "--bind-address=" + host, "--secure-port=" + port,
		"--tls-cert-file=" + WriteFile(t, "tls.crt", certificate), "--tls-private-key-file=" + WriteFile(t, "tls.key", key),
	}
}

// HTTPClient presents token, and trusts the cluster's CA alone.
func (c *Cluster) HTTPClient(t T, token string) *http.Client {
	t.Helper()
	client, err := rest.HTTPClientFor(c.WithToken(token))
	Check(t, err)
	return client
}

// GatewayAPI returns client_golang's own client for the gateway at address.
func (c *Cluster) GatewayAPI(t T, address, token string) promv1.API {
	t.Helper()
	client, err := promapi.NewClient(promapi.Config{Address: "https://" + address + "/prometheus", Client: c.HTTPClient(t, token)})
	Check(t, err)
	return promv1.NewAPI(client)
}
