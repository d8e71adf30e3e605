package rootca

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// record is all that the publisher remembers of one active namespace in a term.
// Fields that few namespaces need are pointers, since there may be very many records.
type record struct {
	// written is the last bundle that we have stored there.
	written *bundle.Bundle
	// repaired is nil before the first repair.
	repaired *repairs
	// refusal is nil unless the namespace is blocked.
	refusal *refusal
	// existed is set once the ConfigMap has been seen or created.
	existed bool
	// wasImmutable is set once the ConfigMap, or one before it, has been seen immutable.
	wasImmutable bool
	// immutable is set for a ConfigMap that cannot be changed or replaced.
	immutable bool
	// inConflict is set while another writer is being reported.
	inConflict bool
	// atGoal is set while the ConfigMap holds the plan's goal.
	atGoal bool
}

// refusal is the last write that admission refused or mutated, or that kept failing in the canary.
type refusal struct {
	at time.Time
	// by is who refused the write. It is zero for a write that only kept failing.
	by loop.Refuser
}

func (r record) isBlocked() bool { return r.refusal != nil }

func (r record) canBeCanary() bool {
	return !r.immutable && !r.inConflict && (!r.isBlocked() || r.refusal.by == loop.Mutation)
}

func (r record) repairs() repairs { return ptr.Deref(r.repaired, repairs{}) }

// creator returns the field manager that creates the namespace's next ConfigMap. A deleted ConfigMap leaves no trace,
// so this name is how check-rotation learns whether kubelets may still be serving that ConfigMap.
func (r record) creator() string {
	switch {
	case r.wasImmutable:
		return bundle.ReplacerFieldManager
	case r.existed:
		return bundle.RestorerFieldManager
	}
	return cluster.FieldManager
}

// stored notes a write of b over current, and counts it as a repair if it undoes someone's change.
func (r *record) stored(current *configMapSummary, b *bundle.Bundle, now time.Time) {
	wasDeleted := current == nil && r.existed
	wasEdited := current != nil && sameBundle(r.written, b)
	if wasDeleted || wasEdited {
		r.repaired = new(r.repairs().repaired(current, b, now))
	}
	r.written, r.existed = b, true
}

// state is the record's value for the label of the gauge.
func (r record) state() namespaceState {
	switch {
	case r.isBlocked():
		return blocked
	case r.atGoal:
		return upToDate
	}
	return behind
}

// records keeps the record of each namespace, and the Events that follow from it.
type records struct {
	byNamespace loop.SyncMap[string, record]
	problems    *events.Reporter

	mu sync.Mutex
	// forbidden holds the namespaces whose last sync RBAC refused. The rollout counts as "".
	forbidden sets.Set[string]
}

func newRecords(problems *events.Reporter) *records {
	return &records{problems: problems, forbidden: sets.New[string]()}
}

func (rs *records) get(namespace string) record { return rs.byNamespace.Get(namespace) }

func (rs *records) update(namespace string, change func(*record)) {
	rs.byNamespace.Update(namespace, change)
}

func (rs *records) forget(namespace string) {
	rs.unblock(namespace)
	rs.endConflict(namespace)
	rs.byNamespace.Delete(namespace)
}

// noteWrite blocks or unblocks a namespace by the outcome of a write.
func (rs *records) noteWrite(
	ctx context.Context, namespace string, current *configMapSummary, err error, now time.Time,
) {
	switch by := loop.RefusedBy(err); {
	case err == nil:
		rs.unblock(namespace)
	case by == loop.Admission || by == loop.Mutation:
		rs.block(ctx, namespace, current, err, now)
	}
}

// block marks a namespace as one that takes no write, and reports the cause.
func (rs *records) block(ctx context.Context, namespace string, current *configMapSummary, cause error, now time.Time) {
	rs.update(namespace, func(r *record) { r.refusal = &refusal{at: now, by: loop.RefusedBy(cause)} })
	rs.problems.Report(ctx, namespace, events.Problem{
		About:   referenceTo(namespace, current),
		Reason:  "RootCABlocked",
		Message: "Cannot publish the root CA in this namespace",
		Cause:   cause,
	})
}

func (rs *records) unblock(namespace string) {
	rs.update(namespace, func(r *record) { r.refusal = nil })
	rs.problems.Resolve(namespace)
}

// longestRefused returns the blocked namespace that has gone longest without a retry, or "".
func (rs *records) longestRefused() (namespace string, since time.Time) {
	for name, r := range rs.byNamespace.All() {
		if r.isBlocked() && !r.immutable && (namespace == "" || r.refusal.at.Before(since)) {
			namespace, since = name, r.refusal.at
		}
	}
	return namespace, since
}

// reportConflict reports once that someone keeps changing a ConfigMap, or keeps deleting it if current is nil.
func (rs *records) reportConflict(ctx context.Context, namespace string, current *configMapSummary) {
	// A blocked namespace has been reported with the exact cause.
	if r := rs.get(namespace); r.inConflict || r.isBlocked() {
		return
	}
	rs.update(namespace, func(r *record) { r.inConflict = true })
	message := "Something keeps deleting this ConfigMap, so repairs in this namespace are slowed down, " +
		"and its pods may not start. The audit log names the deleter. " +
		"If it is a GitOps tool, exclude " + bundle.ConfigMapName + " from pruning."
	if current != nil {
		message = fmt.Sprintf("The field manager %q keeps changing this ConfigMap, "+
			"so repairs in this namespace are slowed down. Stop it from writing here.", current.traits().writer)
	}
	rs.problems.Report(ctx, "conflict/"+namespace, events.Problem{
		About: referenceTo(namespace, current), Reason: "RootCAContested", Message: message,
	})
}

func (rs *records) endConflict(namespace string) {
	if rs.get(namespace).inConflict {
		rs.update(namespace, func(r *record) { r.inConflict = false })
		rs.problems.Resolve("conflict/" + namespace)
	}
}

// resetBackoffs lets every namespace be repaired at once, after another publisher has gone.
func (rs *records) resetBackoffs() {
	var paced []string
	for namespace, r := range rs.byNamespace.All() {
		if r.repaired != nil {
			paced = append(paced, namespace)
		}
	}
	for _, namespace := range paced {
		rs.update(namespace, func(r *record) { r.repaired = nil })
	}
}

// notePermission reports a missing permission once for all namespaces, until none of them lacks it.
func (rs *records) notePermission(ctx context.Context, namespace string, err error) {
	const key = "publisher/forbidden"
	forbidden := loop.RefusedBy(err) == loop.Authorizer
	rs.mu.Lock()
	if forbidden {
		rs.forbidden.Insert(namespace)
	} else if err == nil {
		rs.forbidden.Delete(namespace)
		if rs.forbidden.Len() == 0 {
			rs.problems.Resolve(key)
		}
	}
	rs.mu.Unlock()
	if forbidden {
		rs.problems.Report(ctx, key, events.Problem{
			Reason: "RootCAForbidden", Message: "Cannot publish the root CA until RBAC allows it", Cause: err,
		})
	}
}

// referenceTo names a namespace's ConfigMap in an Event. current is nil if the ConfigMap is missing.
func referenceTo(namespace string, current *configMapSummary) corev1.ObjectReference {
	reference := corev1.ObjectReference{
		APIVersion: "v1", Kind: "ConfigMap", Namespace: namespace, Name: bundle.ConfigMapName,
	}
	if current != nil {
		reference.UID = current.objectUID()
	}
	return reference
}
