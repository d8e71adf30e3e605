package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/targets"
)

const (
	readTimeout = 10 * time.Second
	// quietReads is how often a read may fail in passing before that is reported. The loop takes about 6 s for them.
	quietReads = 7
	// clustersPoll is how often a target looks whether the first list of Cluster API's Clusters has arrived.
	clustersPoll = 200 * time.Millisecond
)

// roster is the members of a fleet in one term of leadership.
type roster struct {
	fleet *Fleet
	// term ends with the term of leadership, and carries its fence to each target.
	term     context.Context
	problems *events.Reporter
	// turns bounds the targets whose first lists are in flight.
	turns   *semaphore.Weighted
	members loop.SyncMap[cache.ObjectName, *member]
	// failedReads counts, for each Secret, the reads that have failed in a row.
	failedReads loop.SyncMap[cache.ObjectName, int]
}

// sync reads a Secret that has changed, and hands it to its member.
// It talks to home alone, so a target can hold up a worker only for as long as the target takes to stop.
func (r *roster) sync(ctx context.Context, name cache.ObjectName) (loop.Result, error) {
	directory := r.fleet.config.Targets
	if !directory.Owns(name) {
		return loop.Result{}, nil
	}
	facts := directory.Get(name)
	r.reportLabel(ctx, name, facts)
	if facts.Presence != targets.Present {
		r.forget(ctx, name)
		return loop.Result{}, nil
	}
	// What the metadata tells must take effect however slow the read is.
	switch m := r.members.Get(name); {
	case m == nil:
	case m.uid != facts.UID:
		r.remove(ctx, name)
	case facts.Paused():
		m.secret.pause()
	}
	// The Cluster may say that the target is paused.
	if facts.LabelsState == targets.LabelsLoading {
		return loop.Result{RequeueAfter: clustersPoll}, nil
	}

	readCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	secret, err := r.fleet.client.Secrets(name.Namespace).Get(readCtx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || (err == nil && directory.Selection().IsUserKubeconfig(secret)) {
		r.forget(ctx, name)
		return loop.Result{}, nil
	}
	if err == nil {
		r.failedReads.Delete(name)
		spec := r.fleet.parse(secret)
		if facts.PausedByCluster {
			spec = spec.WithPause()
		}
		r.deliver(ctx, name, secret.UID, spec)
		return loop.Result{}, nil
	}
	r.failedReads.Update(name, func(count *int) { *count++ })
	if apierrors.IsForbidden(err) || r.failedReads.Get(name) > quietReads {
		r.deliver(ctx, name, facts.UID, unreadable(facts.Paused(), err))
	}
	// Blocked keeps the loop from adding an Event to the member's. The cause is not wrapped,
	// since a 429 would pause the worker, and other targets' pauses and deletions need no read.
	return loop.Result{Blocked: true}, errors.New("reading the target's Secret: " + err.Error())
}

// reportLabel gives a mislabelled Secret an Event. Such a Secret has no member, and its data is never read.
func (r *roster) reportLabel(ctx context.Context, name cache.ObjectName, facts targets.Facts) {
	key := name.String() + "/label"
	if facts.Presence != targets.Mislabelled {
		r.problems.Resolve(key)
		return
	}
	r.problems.Report(ctx, key, events.Problem{
		About:   events.AboutSecret(name, facts.UID),
		Reason:  reasonRefused,
		Message: "This Secret is not a target: the label " + targets.Label + ` must be "true" or "false"`,
	})
}

// parse reads a Secret, and refuses one that leaves no controller anything to do.
func (f *Fleet) parse(secret *corev1.Secret) targets.Spec {
	spec := f.config.Targets.Selection().Parse(secret)
	spec.Namespace = cmp.Or(spec.Namespace, f.config.Cluster.Namespace)
	settings := settingsOf(cache.MetaObjectToName(secret).String(), spec)
	if spec.Refusal == nil && len(f.config.Controllers(settings)) == 0 {
		spec.Connection = nil
		spec.Refusal = fmt.Errorf("none of --controllers can act within its annotations: remove %s",
			targets.NamespaceAnnotation)
	}
	return spec
}

// unreadable stands in for a version of a Secret that could not be read.
func unreadable(paused bool, err error) targets.Spec {
	return targets.Spec{
		Paused:  paused,
		Refusal: fmt.Errorf("it cannot be read: %w", err),
		Digest:  sha256.Sum256(fmt.Append(nil, "unreadable", paused, apierrors.ReasonForError(err))),
	}
}

// deliver hands a version of a Secret to its member. A Secret with a new UID gets a new member.
func (r *roster) deliver(ctx context.Context, name cache.ObjectName, uid types.UID, spec targets.Spec) {
	if m := r.members.Get(name); m != nil && m.uid == uid {
		m.secret.put(spec)
		return
	}
	r.remove(ctx, name)
	r.members.Set(name, startMember(r, name, uid, spec))
}

// forget drops all that is known of a Secret that is gone, or no longer a target.
func (r *roster) forget(ctx context.Context, name cache.ObjectName) {
	r.failedReads.Delete(name)
	r.remove(ctx, name)
}

func (r *roster) remove(ctx context.Context, name cache.ObjectName) {
	m := r.members.Get(name)
	if m == nil {
		return
	}
	m.stop()
	r.members.Delete(name)
	klog.FromContext(ctx).Info("The target has left the fleet")
}

// all returns the members in no order. r is nil on a standby.
func (r *roster) all() (members []*member) {
	if r == nil {
		return nil
	}
	for _, m := range r.members.All() {
		members = append(members, m)
	}
	return members
}
