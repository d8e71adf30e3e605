package kind

import (
	"encoding/base64"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestRemainsAreWhatTheOldKeysHaveSigned(t *testing.T) {
	oldCA, newCA := testcert.NewCA(t, "old"), testcert.NewCA(t, "new")
	oldKey := rootOf(nodestep.AccountKey, testcert.NewCA(t, "key"))
	api := fakeapi.New()
	api.SetKeys("new", "new")
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "ci"}}
	api.Put(account, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kube-root-ca.crt"},
		Data:       map[string]string{"ca.crt": newCA.PEM},
	})
	token := func(keyID string) []byte {
		part := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) + "." }
		uid := string(fakeapi.Get(api, account).UID)
		return []byte(part(`{"kid": "`+keyID+`"}`) +
			part(`{"kubernetes.io": {"namespace": "a", "serviceaccount": {"name": "ci", "uid": "`+uid+`"}}}`))
	}
	api.Put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "all"}, Data: map[string][]byte{
		"old-token": token(oldKey.KeyID()), "old.crt": []byte(oldCA.Client(t, "alice").PEM),
		"new-token": token("new"), "new.crt": []byte(newCA.Client(t, "alice").PEM),
	}})
	c, err := cluster.New(api.Config(), cluster.Options{})
	expect.NoError(t, err)
	prober, err := apiservers.NewProber(c, apiservers.None, false)
	expect.NoError(t, err)
	config := c.Config("test")
	clients := inventory.Clients{
		Config: config, Servers: prober,
		Core: corev1client.NewForConfigOrDie(config), Metadata: metadata.NewForConfigOrDie(config),
	}
	// The fake has no TLS, so reading its certificate may fail.
	remains, _ := Remains(t.Context(), clients, nil, []pki.Root{pki.RootOfCA(oldCA.Certificate), oldKey})
	var locations []string
	for _, credential := range remains {
		locations = append(locations, credential.Location)
	}
	expect.Equal(t, "remains", locations, []string{"a/all, old-token", "a/all, old.crt"})
}
