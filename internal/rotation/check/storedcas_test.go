package check

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestAStoredClientOfEtcdAtEachStep(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		old, next := testcert.NewCA(t, "etcd-ca"), testcert.NewCA(t, "next")
		f.question.Kind, f.question.OldCA, f.question.NewCA = nodestep.EtcdCA, bundle.Read(old.PEM), bundle.Read(next.PEM)
		store := func(cas string, signer *testcert.Pair) {
			client := secret("etcd", "ca.crt", cas)
			client.Data["tls.crt"] = []byte(signer.Client(t, "prometheus").PEM)
			f.Put(client)
			time.Sleep(time.Hour)
		}
		prometheus := func() *corev1.Pod {
			return runningPod("prometheus", func(pod *corev1.Pod) {
				pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "etcd"}}
			})
		}
		// What has only the cluster's CA takes no part.
		f.Put(runningPod("other", func(*corev1.Pod) {}), legacySecret(f.old.PEM), prometheus())
		store(old.PEM, old)
		f.expect("stored-cas blocked: a/etcd, ca.crt", "pods blocked: a/pod/prometheus")
		store(old.PEM+next.PEM, old)
		f.Put(prometheus())
		f.expect()

		bare := written("a", "bare", map[string]string{"ca.crt": old.PEM})
		f.Put(bare, written("kube-system", RecordName, map[string]string{"old": old.PEM}))
		f.expect("stored-cas blocked: a/bare (ConfigMap), ca.crt")
		f.Remove(bare)

		f.question.Before = Drop
		f.expect("client-certificates blocked: a/etcd, tls.crt")
		store(old.PEM+next.PEM, next)
		f.Put(prometheus())
		f.expect()
	})
}
