// Package election runs work under a Lease. client-go's elector takes and renews
// the Lease; this package adds the order of stopping, and a quick handover.
package election

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/component-base/config"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/events"
)

// stopTolerance is how long workers may take to stop before liveness fails.
const stopTolerance = 20 * time.Second

// Elector campaigns for one Lease, and does so again after losing it.
type Elector struct {
	config  config.LeaderElectionConfiguration
	lock    *lock
	lease   *cluster.Informer[leaseSummary]
	changed chan struct{}
	// controllers are the names of this process's controllers, sorted and separated by commas.
	controllers string
	problems    *events.Reporter
	// stoppingSince is set from the end of a term until its work has stopped.
	stoppingSince atomic.Pointer[time.Time]
}

// leaseSummary is what the informer keeps of the Lease.
type leaseSummary struct {
	uid      types.UID
	released bool
	// controllers are the holder's controllers, or empty if the holder has not listed them.
	controllers string
}

func summarize(lease *coordinationv1.Lease) leaseSummary {
	return leaseSummary{
		uid:         lease.UID,
		released:    ptr.Deref(lease.Spec.HolderIdentity, "") == "",
		controllers: controllersOfHolder(lease),
	}
}

// New returns an Elector for a process that would run the named controllers. It sends no request.
func New(target *cluster.Cluster, config config.LeaderElectionConfiguration, controllers []string) (*Elector, error) {
	// The elector gets its own client with no rate limit, so that no backlog delays a renewal. It paces itself.
	restConfig := target.Config("leader-election")
	restConfig.RateLimiter, restConfig.QPS = nil, -1
	// One request that hangs must leave time for another.
	restConfig.Timeout = config.RenewDeadline.Duration / 2
	client, err := coordinationv1client.NewForConfig(restConfig)
	if err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	e := &Elector{
		config:      config,
		changed:     make(chan struct{}, 1),
		controllers: strings.Join(slices.Sorted(slices.Values(controllers)), ","),
		problems:    events.NewRecorder(target).NewReporter(),
	}
	target.Go(e.problems.Run)
	e.lock = &lock{validFor: config.RenewDeadline.Duration, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: config.ResourceNamespace, Name: config.ResourceName},
		Client:     advertising{client, e.controllers},
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
	}}
	e.lease, err = cluster.Watch(target, cluster.Scope{
		Resource:      coordinationv1.SchemeGroupVersion.WithResource("leases"),
		Namespace:     config.ResourceNamespace,
		FieldSelector: "metadata.name=" + config.ResourceName,
	}, summarize)
	if err != nil {
		return nil, err
	}
	e.lease.OnChange(func(cache.ObjectName) {
		select {
		case e.changed <- struct{}{}:
		default:
		}
	})
	return e, nil
}

// Run calls lead for each term until ctx ends, and then releases the Lease.
// lead must return once its context has ended and nothing of it can write any more.
func (e *Elector) Run(ctx context.Context, lead func(term context.Context)) {
	for ctx.Err() == nil {
		e.campaign(ctx, lead)
	}
	e.lock.release(context.WithoutCancel(ctx))
}

// campaign runs one of client-go's electors. A standby returns when the Lease is
// released, because a new elector tries at once where the old one would wait.
func (e *Elector) campaign(ctx context.Context, lead func(context.Context)) {
	won := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name:          e.config.ResourceName,
		Lock:          e.lock,
		LeaseDuration: e.config.LeaseDuration.Duration,
		RenewDeadline: e.config.RenewDeadline.Duration,
		RetryPeriod:   e.config.RetryPeriod.Duration,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(renewing context.Context) { won <- renewing },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		panic(err) // the options have been validated
	}
	// The elector outlives ctx, to keep the Lease while the workers stop.
	electing, stopElecting := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer stopElecting()
	running.Go(func() { elector.Run(electing) })

	for {
		select {
		case <-ctx.Done():
			return
		case renewing := <-won:
			e.serveTerm(ctx, renewing, lead)
			return
		case <-e.changed:
			lease := e.readLease(ctx)
			if lease.released {
				return
			}
			e.compareControllers(ctx, lease)
		}
	}
}

func (e *Elector) readLease(ctx context.Context) leaseSummary {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	lease, _, _ := e.lease.Get(ctx, cache.NewObjectName(e.config.ResourceNamespace, e.config.ResourceName))
	return lease
}

// serveTerm runs lead until the Lease is lost or ctx ends, and waits for lead to return. renewing ends when
// client-go's elector stops renewing the Lease.
func (e *Elector) serveTerm(ctx, renewing context.Context, lead func(context.Context)) {
	logger := klog.FromContext(ctx)
	logger.Info("Leading", "identity", e.lock.Identity())
	e.problems.Resolve(controllersDiffer)
	term, endTerm := context.WithCancel(ctx)
	// The fence also refuses writes once the term has ended: such a write might land after the Lease is released.
	fenced := cluster.WithFence(term, func() error { return cmp.Or(e.lock.checkLeader(), term.Err()) })
	var work sync.WaitGroup
	work.Go(func() { lead(fenced) })

	if err := e.awaitLoss(ctx, renewing); err != nil {
		logger.Error(err, "Stopping the controllers, and standing for election again")
	}
	e.stoppingSince.Store(new(time.Now()))
	endTerm()
	work.Wait()
	e.stoppingSince.Store(nil)
}

// awaitLoss returns why the Lease can no longer be counted on, or nil when ctx ends.
func (e *Elector) awaitLoss(ctx, renewing context.Context) error {
	for {
		if err := e.lock.checkLeader(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-renewing.Done():
			return errors.New("the Lease could not be renewed")
		case <-time.After(min(e.lock.remaining(), e.config.RetryPeriod.Duration)):
		}
	}
}

// Ready fails while the Lease cannot be watched. A standby is ready.
func (e *Elector) Ready() error { return e.lease.Ready() }

// Alive fails for a leader that has lost its term and does not stop.
func (e *Elector) Alive() error {
	if since := e.stoppingSince.Load(); since != nil && time.Since(*since) > stopTolerance {
		ago := time.Since(*since).Round(time.Second)
		return fmt.Errorf("the term ended %v ago, and its workers have not stopped", ago)
	}
	return nil
}
