package targets

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func kubeconfigFor(server, ca, token string) []byte {
	return fmt.Appendf(nil, "contexts: [{name: c, context: {cluster: k, user: u}}]\nusers: [{name: u, user: {token: %q}}]\n"+
		"clusters: [{name: k, cluster: {server: %q, certificate-authority-data: %q}}]\n", token, server, ca)
}

func annotated(name, value string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{name: value}},
		Data:       map[string][]byte{"kubeconfig": kubeconfigFor("https://localhost:8443/prefix", "", "token")},
	}
}

func TestTheFirstKeyThatIsThereHoldsTheKubeconfig(t *testing.T) {
	secret := &corev1.Secret{Data: map[string][]byte{}}
	expect.Error(t, Selection{}.Parse(secret).Refusal, "no kubeconfig under kubeconfig, value,")
	for _, key := range slices.Backward([]string{"kubeconfig", "value", "value.yaml", "config", "admin.svc", "admin.conf"}) {
		secret.Data[key] = kubeconfigFor("https://host", "", key)
		expect.Equal(t, "token", Selection{}.Parse(secret).Connection.BearerToken, key)
	}
	expect.Equal(t, "token", Selection{KubeconfigKey: "config"}.Parse(secret).Connection.BearerToken, "config")
	expect.Error(t, Selection{KubeconfigKey: "other"}.Parse(secret).Refusal, "no kubeconfig under other:")
}

func TestTheOnlyKeyHoldsTheKubeconfigUnderAnyName(t *testing.T) {
	secret := &corev1.Secret{Data: map[string][]byte{rootCAKey: []byte("bundle")}}
	expect.Error(t, Selection{}.Parse(secret).Refusal, "no kubeconfig under")
	secret.Data["edge"] = kubeconfigFor("https://host", "", "token")
	expect.NoError(t, Selection{}.Parse(secret).Refusal)
	expect.Error(t, Selection{KubeconfigKey: "other"}.Parse(secret).Refusal, "no kubeconfig under other:")
	secret.Data["lab"] = secret.Data["edge"]
	expect.Error(t, Selection{}.Parse(secret).Refusal, "no kubeconfig under", "--fleet-kubeconfig-key")
}

func TestAReissueDoesNotHideTheOnlyKey(t *testing.T) {
	secret := &corev1.Secret{Data: map[string][]byte{"edge": kubeconfigFor("https://host", "", "token")}}
	issued.KeepFormerToken(secret, "former")
	expect.NoError(t, Selection{}.Parse(secret).Refusal)
}

func TestAnnotations(t *testing.T) {
	for address, want := range map[string]string{"vc.team:443": "https://vc.team:443/prefix", "https://[::1]/other/": "https://[::1]/other"} {
		config := Selection{}.Parse(annotated("credkeeper.dev/server", address)).Connection
		expect.Equal(t, "server and its name", []string{config.Host, config.ServerName}, []string{want, "localhost"})
	}
	for value, want := range map[string]bool{"true": true, "": true, "yes": true, "False": false} {
		expect.Equal(t, "paused by "+value, Selection{}.Parse(annotated("credkeeper.dev/paused", value)).Paused, want)
	}
	expect.Equal(t, "namespace", Selection{}.Parse(annotated("credkeeper.dev/target-namespace", "team")).Namespace, "team")
	// An empty namespace, as from a template's missing value, must not mean all.
	for _, bad := range [][2]string{{serverAnnotation, "http://host"}, {serverAnnotation, "me:hunter2@host"}, {NamespaceAnnotation, "a,hunter2"}, {NamespaceAnnotation, ""}} {
		spec := Selection{}.Parse(annotated(bad[0], bad[1]))
		expect.Error(t, spec.Refusal, bad[0])
		expect.Equal(t, "has a connection, or quotes", spec.Connection != nil || strings.Contains(spec.Refusal.Error(), "hunter2"), false)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("https://host:6443", "other:443", "team", "bundle")
	f.Fuzz(func(t *testing.T, server, otherServer, namespace, rootCA string) {
		spec := Selection{}.Parse(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{serverAnnotation: otherServer, NamespaceAnnotation: namespace}},
			Data:       map[string][]byte{"kubeconfig": kubeconfigFor(server, "", "token"), rootCAKey: []byte(rootCA)},
		})
		expect.Equal(t, "has a connection", spec.Connection != nil, spec.Refusal == nil)
		expect.Equal(t, "has a bundle", spec.RootCA != nil, spec.RootCARefusal == nil)
		if spec.Connection != nil && !strings.HasPrefix(spec.Connection.Host, "https://") {
			t.Fatalf("the server is %q", spec.Connection.Host)
		}
	})
}

func TestOneMoreShardTakesItsShareFromAllAndMovesNoOther(t *testing.T) {
	const targets = 4000
	for shards := 1; shards < 8; shards++ {
		var moved int
		for i := range targets {
			name := cache.NewObjectName("fleet", fmt.Sprint("cluster-", i))
			if before, after := shardOf(name, shards), shardOf(name, shards+1); before != after {
				expect.Equal(t, "the shard to which it moves", after, shards)
				moved++
			}
		}
		if share := targets / (shards + 1); moved < share*85/100 || moved > share*115/100 {
			t.Errorf("going to %d shards moves %d targets, want about %d", shards+1, moved, share)
		}
	}
}

// The wanted shards were worked out apart from this code, from the SHA-256 of "SHARD fleet/NAME".
func TestShardsStayTheSameInEveryRelease(t *testing.T) {
	var got []int
	for _, name := range strings.Fields("a b c d e f g h") {
		got = append(got, shardOf(cache.NewObjectName("fleet", name), 5))
	}
	expect.Equal(t, "shards", got, []int{4, 0, 1, 0, 1, 4, 1, 3})
}
