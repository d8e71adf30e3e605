package rootca

import (
	"encoding/base64"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

func clusterInfoWith(ca string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-public", Name: "cluster-info"}, Data: map[string]string{
		"jws-kubeconfig-abcdef": "kept",
		"kubeconfig": "# kept\nkind: Config\napiVersion: v1\nclusters:\n- name: \"\"\n  cluster:\n    server: https://192.0.2.1\n    certificate-authority-data: " +
			base64.StdEncoding.EncodeToString([]byte(ca)) + "\n",
	}}
}

func TestClusterInfoGetsOnlyAnApprovedBundle(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		expectCA := func(when, ca string) {
			t.Helper()
			expect.Equal(t, when, fakeapi.Get(f.API, clusterInfoWith("")).Data, clusterInfoWith(ca).Data)
		}
		f.put(clusterInfoWith(f.old.PEM))
		f.start(f.both(), Config{ClusterInfo: true})
		expectCA("during the canary", f.old.PEM)
		testenv.Pass(canaryPeriod)
		expectCA("after it", f.both())
		f.want(f.new.PEM)
		f.put(clusterInfoWith(f.old.PEM))
		expectCA("after an edit during a hold", f.both())

		for range 10 {
			f.put(clusterInfoWith(f.old.PEM))
		}
		expect.Equal(t, "Events", f.API.Warnings(), []string{"RootCAHeld", "ClusterInfoBlocked"})
		testenv.Pass(time.Minute)
		expectCA("after the pause", f.both())
	})
}

func TestClusterInfoWithNoCAGetsOne(t *testing.T) {
	edited, err := clusterinfo.WithCA(clusterInfoWith("").Data["kubeconfig"], "the CA")
	expect.NoError(t, err)
	cas, err := clusterinfo.CAs(edited)
	expect.NoError(t, err)
	expect.Equal(t, "CAs", cas, []string{"the CA"})
	_, err = clusterinfo.WithCA("junk", "the CA")
	expect.Error(t, err, "not a kubeconfig")
}
