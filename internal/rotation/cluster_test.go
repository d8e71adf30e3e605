package rotation

import (
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

func TestPersistOutlastsARestartAndTheRefusalsThatFollowIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		persist := func(outage, refusals time.Duration) error {
			began := time.Now()
			return Persist(t.Context(), func() error {
				switch elapsed := time.Since(began); {
				case elapsed < outage:
					return syscall.ECONNREFUSED
				case elapsed < outage+refusals:
					return apierrors.NewForbidden(corev1.Resource("nodes"), "", nil)
				}
				return nil
			})
		}
		expect.NoError(t, persist(time.Minute, 5*time.Second))
		expect.Error(t, persist(time.Minute, time.Minute), "forbidden")
		expect.Error(t, persist(time.Hour, 0), "connection refused")
	})
}

func TestTheFirstLookAtAClusterOutlastsARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, failed := fakeapi.New(), map[string]bool{}
		api.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: KubeadmConfigMap}})
		api.Intercept(func(request fakeapi.Request) (runtime.Object, error) {
			if what := request.Resource + request.Name; !failed[what] {
				failed[what] = true
				return nil, syscall.ECONNREFUSED
			}
			return nil, nil
		})
		c := ClusterOn(api)
		_, kubeadmErr := c.Kubeadm(t.Context())
		_, recordErr := c.Record(t.Context())
		_, daemonsErr := c.Daemons(t.Context())
		expect.NoError(t, errors.Join(kubeadmErr, recordErr, daemonsErr))
	})
}
