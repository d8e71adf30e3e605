package election

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
)

const releaseTimeout = 3 * time.Second

var errNotLeader = errors.New("the Lease was not renewed in time, or has another holder")

// lock wraps the elector's Lease lock. From the elector's requests it learns until when the Lease is certainly ours.
type lock struct {
	resourcelock.Interface
	validFor time.Duration
	// leaderUntil is nil while this replica does not hold the Lease.
	leaderUntil atomic.Pointer[time.Time]
	// claimed is set while the Lease may name us as its holder, which includes a write whose reply was lost.
	claimed atomic.Bool
}

func (l *lock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err == nil && record.HolderIdentity != l.Identity() {
		l.leaderUntil.Store(nil)
		l.claimed.Store(false)
	}
	return record, raw, err
}

func (l *lock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.claim(ctx, record, l.Interface.Create)
}

func (l *lock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.claim(ctx, record, l.Interface.Update)
}

// claim writes us into the Lease as its holder, and extends leaderUntil if the write succeeds.
func (l *lock) claim(
	ctx context.Context,
	record resourcelock.LeaderElectionRecord,
	write func(context.Context, resourcelock.LeaderElectionRecord) error,
) error {
	// Count from before the request, since no other replica can have seen this write earlier.
	until := time.Now().Add(l.validFor)
	l.claimed.Store(true)
	err := write(ctx, record)
	if err == nil {
		l.leaderUntil.Store(&until)
	}
	return err
}

// remaining returns for how much longer the Lease is certainly ours.
func (l *lock) remaining() time.Duration {
	until := l.leaderUntil.Load()
	if until == nil {
		return 0
	}
	// The monotonic clock stands still while a machine is suspended, and the wall clock does not.
	return min(time.Until(*until), time.Until(until.Round(0)))
}

func (l *lock) checkLeader() error {
	if l.remaining() <= 0 {
		return errNotLeader
	}
	return nil
}

// release frees the Lease if it is ours. The elector must have stopped.
func (l *lock) release(ctx context.Context) {
	l.leaderUntil.Store(nil)
	if !l.claimed.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	logger := klog.FromContext(ctx).WithValues("lease", l.Describe())
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := l.Interface.Get(ctx)
		if err != nil || record.HolderIdentity != l.Identity() {
			return err
		}
		record.HolderIdentity = ""
		record.LeaseDurationSeconds = 1
		record.RenewTime = metav1.Now()
		if err := l.Interface.Update(ctx, *record); err != nil {
			return err
		}
		logger.Info("Released the Lease")
		return nil
	})
	if err != nil {
		logger.Error(err, "Cannot release the Lease, which will expire by itself")
	}
}
