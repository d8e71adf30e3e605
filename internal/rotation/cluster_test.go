package rotation

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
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
