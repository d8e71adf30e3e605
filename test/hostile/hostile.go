// Package hostile makes the inputs that cost the daemon the most memory for their size.
package hostile

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

// Refusal is in the daemon's message about an input that it does not decode.
const Refusal = "so many values"

// Kubeconfig is 255 KiB of empty users.
func Kubeconfig() []byte { return []byte("users: [" + strings.Repeat("{},", 255<<10/3-4) + "{}]") }

// ListsEmptyConfigMaps returns credentials for a cluster that answers each list of ConfigMaps with so many empty items.
func ListsEmptyConfigMaps(t harness.T, c *harness.Cluster, items int) *rest.Config {
	t.Helper()
	const emptyItem = "\x12\x00"
	list := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"}, Raw: bytes.Repeat([]byte(emptyItem), items)}
	envelope, err := list.Marshal()
	harness.Check(t, err)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err = packer.Write(append([]byte("k8s\x00"), envelope...))
	harness.Check(t, err)
	harness.Check(t, packer.Close())

	return c.Intercept(t, c.Admin(t), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case !strings.HasSuffix(r.URL.Path, "/configmaps") || r.Method != http.MethodGet:
			next.ServeHTTP(w, r)
		case r.URL.Query().Has("watch"):
			w.WriteHeader(http.StatusBadRequest)
		default:
			w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = w.Write(packed.Bytes())
		}
	})
}

// PutRootCAOfEmptyKeys gives a namespace a kube-root-ca.crt with no certificate, and very many keys.
func PutRootCAOfEmptyKeys(t harness.T, c *harness.Cluster, namespace string, keys int) {
	t.Helper()
	configMap := c.PutConfigMap(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: harness.RootCAConfigMap}})
	// This turns off the tracking of fields, which takes the server a minute for so many.
	configMap.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	configMap.Data = map[string]string{}
	for i := range keys {
		configMap.Data[strconv.FormatInt(int64(i), 36)] = ""
	}
	_, err := c.Client.CoreV1().ConfigMaps(namespace).Update(t.Context(), configMap, metav1.UpdateOptions{})
	harness.Check(t, err)
}

// InvalidRequest asks for a kubeconfig with every annotation wrong, and longer than the daemon keeps.
func InvalidRequest(namespace, name string) *corev1.Secret {
	request := harness.KubeconfigRequest(namespace, name, "", "")
	for _, annotation := range []string{
		"service-account", "target", "format", "token-key", "token-ttl", "server", "restore-label",
		"token-anchor", "token-generation", "token-checksum",
	} {
		request.Annotations["credkeeper.dev/"+annotation] = name + strings.Repeat("!", 900)
	}
	return request
}
