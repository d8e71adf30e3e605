package bootstrapsigner

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cluster-bootstrap/token/jws"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

const tokenSecret = "0123456789abcdef"

func newToken(id string, overrides map[string]string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "bootstrap-token-" + id}, Type: corev1.SecretTypeBootstrapToken, Data: map[string][]byte{}}
	data := map[string]string{"token-id": id, "token-secret": tokenSecret, "usage-bootstrap-signing": "true"}
	maps.Copy(data, overrides)
	for key, value := range data {
		secret.Data[key] = []byte(value)
	}
	return secret
}

func clusterInfo(data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-public", Name: "cluster-info"}, Data: data}
}

func start(t *testing.T, env *testenv.Env) {
	t.Helper()
	controller, err := New(env.Env, Config{TokenNamespace: "kube-system"})
	expect.NoError(t, err)
	expect.Running(t, controller.Run)
	testenv.Pass(0)
}

// expectSigned checks that exactly these tokens have a signature, and that each is valid.
func expectSigned(t *testing.T, env *testenv.Env, ids ...string) {
	t.Helper()
	testenv.Pass(0)
	data := fakeapi.Get(env.API, clusterInfo(nil)).Data
	var signed []string
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if id, isSignature := strings.CutPrefix(key, "jws-kubeconfig-"); isSignature {
			signed = append(signed, id)
			expect.Equal(t, "valid signature of "+id, jws.DetachedTokenIsValid(data[key], data["kubeconfig"], id, tokenSecret), true)
		}
	}
	expect.Equal(t, "signed", signed, ids)
}

func TestSignsWithEachUsableTokenAndNoOther(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		in := func(d time.Duration) map[string]string {
			return map[string]string{"expiration": time.Now().Add(d).Format(time.RFC3339)}
		}
		env.API.Put(
			newToken("always", nil), newToken("onehou", in(time.Hour)), newToken("passed", in(-time.Second)),
			newToken("broken", map[string]string{"expiration": "soon"}), newToken("nosign", map[string]string{"usage-bootstrap-signing": "false"}),
			newToken("wrongs", map[string]string{"token-id": "others"}), newToken("nosecr", map[string]string{"token-secret": ""}),
		)
		start(t, env)
		env.API.Put(clusterInfo(map[string]string{"kubeconfig": "first", "other": "kept", "jws-kubeconfig-oldone": "stale"}))
		expectSigned(t, env, "always", "onehou")
		expect.Equal(t, "other key", fakeapi.Get(env.API, clusterInfo(nil)).Data["other"], "kept")

		edited := fakeapi.Get(env.API, clusterInfo(nil))
		edited.Data["kubeconfig"] = "second"
		env.API.Put(edited)
		expectSigned(t, env, "always", "onehou")
		testenv.Pass(time.Hour + 2*time.Second)
		expectSigned(t, env, "always")
		env.API.Remove(newToken("always", nil))
		expectSigned(t, env)
		expect.Equal(t, "updates", len(env.API.Requests("configmaps", "update")), 4)
	})
}

func TestRetriesAFailedUpdate(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		env.API.Fail("update", "configmaps", apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("no")))
		env.API.Put(newToken("abcdef", nil), clusterInfo(map[string]string{"kubeconfig": "content"}))
		start(t, env)
		testenv.Pass(10 * time.Minute)
		expect.Equal(t, "Events", env.API.Warnings(), []string{"SigningBlocked"})
		env.API.Intercept(nil)
		testenv.Pass(30 * time.Second)
		expectSigned(t, env, "abcdef")
	})
}

func TestSignerThatDisagreesCausesNoFight(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		env.API.Put(newToken("abcdef", nil))
		start(t, env)
		for range 50 {
			env.API.Put(clusterInfo(map[string]string{"kubeconfig": "content"}))
			testenv.Pass(0)
		}
		expect.Equal(t, "updates", len(env.API.Requests("configmaps", "update")), rewriteBurst)
		expect.Equal(t, "Events", env.API.Warnings(), []string{"SigningContested"})
		env.API.Put(newToken("newone", nil))
		expectSigned(t, env, "abcdef", "newone")
	})
}

func TestCacheKeepsNoSecret(t *testing.T) {
	expect.Unreachable(t, summarize(newToken("abcdef", nil)), tokenSecret)
}
