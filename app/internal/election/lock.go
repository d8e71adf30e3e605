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

// lock learns from the elector's requests for how long the Lease is surely ours.
type lock struct {
	resourcelock.Interface
	validFor time.Duration
	// leaderUntil is nil while the Lease is another's.
	leaderUntil atomic.Pointer[time.Time]
	// claimed is set while a write of ours may stand in the Lease, even one whose reply was lost.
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

func (l *lock) claim(ctx context.Context, record resourcelock.LeaderElectionRecord, write func(context.Context, resourcelock.LeaderElectionRecord) error) error {
	// Count from the sending: no other replica can have seen this write before that.
	until := time.Now().Add(l.validFor)
	l.claimed.Store(true)
	err := write(ctx, record)
	if err == nil {
		l.leaderUntil.Store(&until)
	}
	return err
}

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
		record.HolderIdentity, record.LeaseDurationSeconds, record.RenewTime = "", 1, metav1.Now()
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
