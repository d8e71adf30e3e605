package harness

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

// The names that Kubernetes and credkeeper give to what the controllers keep.
const (
	RootCAConfigMap    = "kube-root-ca.crt"
	TrackingConfigMap  = "kube-apiserver-legacy-service-account-token-tracking"
	PrometheusTokenKey = "prometheusAuthToken"
)

// In returns an expiration that lies d from now, to the second.
func In(d time.Duration) string { return time.Now().Add(d).UTC().Format(time.RFC3339) }

// BootstrapToken returns a token that is yet to be created. With an empty
// expiration it never expires.
func BootstrapToken(namespace, expiration string) *corev1.Secret {
	id := rand.String(6)
	token := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "bootstrap-token-" + id},
		Type:       corev1.SecretTypeBootstrapToken,
		Data: map[string][]byte{
			"token-id":                       []byte(id),
			"token-secret":                   []byte(rand.String(16)),
			"usage-bootstrap-authentication": []byte("true"),
		},
	}
	if expiration != "" {
		token.Data["expiration"] = []byte(expiration)
	}
	return token
}

// PrometheusSecret returns a Secret for --prometheus-token-secret.
func PrometheusSecret(namespace, name, token string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Data:       map[string][]byte{PrometheusTokenKey: []byte(token)},
	}
}

// PutSecret creates or replaces secret, and returns what was stored.
func (c *Cluster) PutSecret(t T, secret *corev1.Secret) *corev1.Secret {
	t.Helper()
	return put(t, c.Client.CoreV1().Secrets(secret.Namespace), secret)
}

// PutConfigMap creates or replaces configMap, and returns what was stored.
func (c *Cluster) PutConfigMap(t T, configMap *corev1.ConfigMap) *corev1.ConfigMap {
	t.Helper()
	return put(t, c.Client.CoreV1().ConfigMaps(configMap.Namespace), configMap)
}

type writer[O metav1.Object] interface {
	Create(context.Context, O, metav1.CreateOptions) (O, error)
	Update(context.Context, O, metav1.UpdateOptions) (O, error)
}

func put[O metav1.Object](t T, client writer[O], object O) O {
	t.Helper()
	object.SetResourceVersion("")
	object.SetUID("")
	stored, err := client.Create(t.Context(), object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		stored, err = client.Update(t.Context(), object, metav1.UpdateOptions{})
	}
	Check(t, err)
	return stored
}

// SecretExists reports whether there is a Secret with the name of secret.
func (c *Cluster) SecretExists(t T, secret *corev1.Secret) bool {
	t.Helper()
	_, err := c.Client.CoreV1().Secrets(secret.Namespace).Get(t.Context(), secret.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false
	}
	Check(t, err)
	return true
}

// WaitForDeletion waits until secret is gone.
func (c *Cluster) WaitForDeletion(t T, secret *corev1.Secret) {
	t.Helper()
	Eventually(t, "the deletion of "+secret.Name, func() error { return Equal(c.SecretExists(t, secret), false) })
}

// WaitForConfigMap returns a ConfigMap once its key holds want.
func (c *Cluster) WaitForConfigMap(t T, namespace, name, key, want string) *corev1.ConfigMap {
	t.Helper()
	var configMap *corev1.ConfigMap
	Eventually(t, fmt.Sprintf("%s of %s/%s", key, namespace, name), func() (err error) {
		if configMap, err = c.Client.CoreV1().ConfigMaps(namespace).Get(t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		return Equal(configMap.Data[key], want)
	})
	return configMap
}

// WaitForRootCA returns a namespace's kube-root-ca.crt once it holds bundle.
func (c *Cluster) WaitForRootCA(t T, namespace string, bundle []byte) *corev1.ConfigMap {
	t.Helper()
	return c.WaitForConfigMap(t, namespace, RootCAConfigMap, "ca.crt", string(bundle))
}

// DeleteConfigMap deletes a ConfigMap, first waiting for it to exist.
func (c *Cluster) DeleteConfigMap(t T, namespace, name string) {
	t.Helper()
	Eventually(t, "the chance to delete "+name, func() error {
		return c.Client.CoreV1().ConfigMaps(namespace).Delete(t.Context(), name, metav1.DeleteOptions{})
	})
}

// WaitForEvent returns the first Event about object that has reason.
func (c *Cluster) WaitForEvent(t T, object metav1.Object, reason string) corev1.Event {
	t.Helper()
	about := metav1.ListOptions{FieldSelector: "involvedObject.name=" + object.GetName() + ",reason=" + reason}
	var events *corev1.EventList
	Eventually(t, fmt.Sprintf("a %s Event on %s", reason, object.GetName()), func() (err error) {
		if events, err = c.Client.CoreV1().Events(object.GetNamespace()).List(t.Context(), about); err != nil {
			return err
		}
		return AtLeast(len(events.Items), 1)
	})
	return events.Items[0]
}

// Managers returns the field managers that have written to object.
func Managers(object metav1.Object) []string {
	var managers []string
	for _, entry := range object.GetManagedFields() {
		managers = append(managers, entry.Manager)
	}
	return managers
}
