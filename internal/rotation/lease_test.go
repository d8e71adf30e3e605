package rotation

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

// ClusterOn returns the Cluster of a fake API server.
func ClusterOn(api *fakeapi.Server) Cluster {
	now := func(context.Context) (time.Time, error) { return time.Now(), nil }
	return Cluster{Interface: kubernetes.NewForConfigOrDie(api.Config()), Now: now}
}

func withCluster(t *testing.T, test func(*testing.T, *fakeapi.Server, Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		api := fakeapi.New()
		test(t, api, ClusterOn(api))
	})
}

func driveAs(t *testing.T, c Cluster, identity string, work func(context.Context) error) error {
	options := Options{Identity: identity, ReportsSince: time.Now(), Say: func(string) {}}
	return Drive(t.Context(), c, options, func(ctx context.Context, _ *Runner) error { return work(ctx) })
}

func idle(context.Context) error { return nil }

func leaseOf(holder string) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: ObjectName},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: new(metav1.NowMicro())},
	}
}

func expectDriver(t *testing.T, c Cluster, want string) {
	t.Helper()
	driver, err := c.Driver(t.Context())
	expect.NoError(t, err)
	expect.Equal(t, "driver", driver, want)
}

var errOutage = errors.New("connection refused")

// failFor makes the server unreachable for a while.
func failFor(api *fakeapi.Server, length time.Duration) {
	until := time.Now().Add(length)
	api.Intercept(func(fakeapi.Request) (runtime.Object, error) {
		if time.Now().Before(until) {
			return nil, errOutage
		}
		return nil, nil
	})
}

func TestSecondDriverIsRefusedUntilTheFirstHasEnded(t *testing.T) {
	withCluster(t, func(t *testing.T, _ *fakeapi.Server, c Cluster) {
		expect.NoError(t, driveAs(t, c, "first", func(ctx context.Context) error {
			time.Sleep(3 * leaseDuration)
			expect.Error(t, driveAs(t, c, "second", idle), "another driver, first,")
			expectDriver(t, c, "first")
			return ctx.Err()
		}))
		expectDriver(t, c, "")
		began := time.Now()
		expect.NoError(t, driveAs(t, c, "second", idle))
		expect.Equal(t, "waited", time.Since(began), 0)
	})
}

func TestOnlyOneOfTwoDriversTakesOverFromADeadDriver(t *testing.T) {
	withCluster(t, func(t *testing.T, api *fakeapi.Server, c Cluster) {
		api.Put(leaseOf("dead"))
		began := time.Now()
		var atWork atomic.Int32
		errs := make(chan error)
		for _, identity := range []string{"a", "b"} {
			go func() {
				errs <- driveAs(t, c, identity, func(ctx context.Context) error {
					atWork.Add(1)
					if waited := time.Since(began); waited < leaseDuration {
						t.Errorf("took over after %v", waited)
					}
					return pause(ctx, time.Minute)
				})
			}()
		}
		expect.Error(t, <-errs, "another driver")
		expect.NoError(t, <-errs)
		expect.Equal(t, "drivers at work", atWork.Load(), 1)
	})
}

func TestDeadDriverIsNotShown(t *testing.T) {
	withCluster(t, func(t *testing.T, api *fakeapi.Server, c Cluster) {
		api.Put(leaseOf("dead"))
		expectDriver(t, c, "dead")
		time.Sleep(leaseDuration + time.Second)
		expectDriver(t, c, "")
	})
}

func TestLeaseOutlastsAnOutage(t *testing.T) {
	withCluster(t, func(t *testing.T, api *fakeapi.Server, c Cluster) {
		failFor(api, time.Minute)
		expect.NoError(t, driveAs(t, c, "first", func(ctx context.Context) error {
			failFor(api, 3*time.Minute)
			err := pause(ctx, 3*time.Minute+2*renewInterval)
			expectDriver(t, c, "first")
			return err
		}))
	})
}

func TestLeaseIsTakenAlthoughItsFirstWriteMeetsARestart(t *testing.T) {
	withCluster(t, func(t *testing.T, api *fakeapi.Server, c Cluster) {
		api.Fail("create", "leases", errOutage)
		time.AfterFunc(time.Minute, func() { api.Intercept(nil) })
		expect.NoError(t, driveAs(t, c, "first", idle))
	})
}

func TestDriverStopsOnceItsLeaseIsLost(t *testing.T) {
	withCluster(t, func(t *testing.T, api *fakeapi.Server, c Cluster) {
		err := driveAs(t, c, "first", func(ctx context.Context) error {
			api.Remove(leaseOf(""))
			return pause(ctx, 2*renewInterval)
		})
		expect.Error(t, err, "is gone")
		err = driveAs(t, c, "first", func(ctx context.Context) error {
			api.Put(leaseOf("second"))
			return pause(ctx, 2*renewInterval)
		})
		expect.Error(t, err, "another driver, second,")
		expectDriver(t, c, "second")
	})
}

func TestHowLongPersistTries(t *testing.T) {
	resource := coordinationv1.Resource("leases")
	for failure, want := range map[error]time.Duration{
		errOutage: outageLimit + pollInterval,
		apierrors.NewForbidden(resource, "a", errors.New("no")): refusalLimit + pollInterval,
		apierrors.NewNotFound(resource, "a"):                    0,
		Refusal("no"):                                           0,
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			expect.Error(t, Persist(t.Context(), func() error { return failure }), failure.Error())
			expect.Equal(t, failure.Error(), time.Since(began), want)
		})
	}
}
