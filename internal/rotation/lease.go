package rotation

import (
	"context"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"
)

// This file keeps two drivers apart. client-go's leader election does not fit, since it gives up the Lease during the
// API server's restarts that the driver itself causes. Here a driver loses the Lease only to another driver, and
// renews it right before each change that it makes.

const (
	leaseDuration = 20 * time.Second
	renewInterval = 4 * time.Second
)

type lease struct {
	leases coordinationv1client.LeaseInterface
	holder string
	// mu keeps the driver's own renewals from conflicting with each other.
	mu sync.Mutex
}

// Driver returns who is driving the rotation, or "" if nobody has renewed the Lease in time.
func (c Cluster) Driver(ctx context.Context) (string, error) {
	found, err := c.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, ObjectName, metav1.GetOptions{})
	if err != nil {
		return "", ignoreNotFound(err)
	}
	now, err := c.Now(ctx)
	if err != nil || found.Spec.RenewTime == nil || now.Sub(found.Spec.RenewTime.Time) > leaseDuration {
		return "", err
	}
	return holderOf(found), nil
}

func holderOf(found *coordinationv1.Lease) string { return ptr.Deref(found.Spec.HolderIdentity, "") }

// acquire takes the Lease. If another driver has it, acquire watches whether that driver still renews it.
func (l *lease) acquire(ctx context.Context, c Cluster, waiting func(holder string)) error {
	var first *coordinationv1.Lease
	var firstSeen time.Time
	for {
		var found *coordinationv1.Lease
		err := Persist(ctx, func() (err error) {
			found, err = l.leases.Get(ctx, ObjectName, metav1.GetOptions{})
			return err
		})
		switch {
		case apierrors.IsNotFound(err):
			found = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: ObjectName, Labels: ownLabels()}}
		case err != nil:
			return err
		case holderOf(found) == l.holder:
		case first == nil:
			first, firstSeen = found, time.Now()
			waiting(holderOf(found))
			continue
		case found.ResourceVersion != first.ResourceVersion:
			return l.takenBy(found)
		case time.Since(firstSeen) < leaseDuration:
			if err := pause(ctx, pollInterval); err != nil {
				return err
			}
			continue
		}
		var hasChanged bool
		err = Persist(ctx, func() error {
			err := l.write(ctx, c, found)
			hasChanged = apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
			if hasChanged {
				return nil
			}
			return err
		})
		if !hasChanged {
			return err
		}
	}
}

func (l *lease) takenBy(found *coordinationv1.Lease) error {
	return Refusal(fmt.Sprintf("another driver, %s, has the Lease kube-system/%s: "+
		"follow it with `credkeeper rotate status`, or stop it first", holderOf(found), ObjectName))
}

func (l *lease) write(ctx context.Context, c Cluster, found *coordinationv1.Lease) error {
	now, err := c.Now(ctx)
	if err != nil {
		return err
	}
	found.Spec = coordinationv1.LeaseSpec{
		HolderIdentity:       &l.holder,
		LeaseDurationSeconds: new(int32(leaseDuration / time.Second)),
		RenewTime:            new(metav1.NewMicroTime(now)),
	}
	if found.ResourceVersion == "" {
		_, err = l.leases.Create(ctx, found, metav1.CreateOptions{})
	} else {
		_, err = l.leases.Update(ctx, found, metav1.UpdateOptions{})
	}
	return err
}

// renew fails with a Refusal if the Lease is no longer this driver's.
func (l *lease) renew(ctx context.Context, c Cluster) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, err := l.leases.Get(ctx, ObjectName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return Refusal("the Lease kube-system/" + ObjectName + " is gone, so another driver may have been at work")
	case err != nil:
		return err
	case holderOf(found) != l.holder:
		return l.takenBy(found)
	}
	return l.write(ctx, c, found)
}

// keep renews the Lease until ctx ends, or until it is lost.
func (l *lease) keep(ctx context.Context, c Cluster, lost func(error)) {
	for pause(ctx, renewInterval) == nil {
		if err := l.renew(ctx, c); isFinal(err) {
			lost(err)
			return
		}
	}
}

// release lets the next driver begin at once. If it fails, that driver waits for the Lease to run out.
func (l *lease) release(ctx context.Context) {
	found, err := l.leases.Get(ctx, ObjectName, metav1.GetOptions{})
	if err == nil && holderOf(found) == l.holder {
		unchanged := &metav1.Preconditions{ResourceVersion: &found.ResourceVersion}
		_ = l.leases.Delete(ctx, ObjectName, metav1.DeleteOptions{Preconditions: unchanged})
	}
}
