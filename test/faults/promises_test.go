package faults

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/test/harness"
)

const convergenceLimit = time.Minute

// finish ends the churn, waits for promise 6, and returns the breaches of promises 1 to 5.
func (w *world) finish() []string {
	deadline := time.Now().Add(convergenceLimit)
	w.settle(deadline, func() error { return errors.Join(w.replicasReady(), w.inOrder()) })
	harness.EventuallyWithin(w.t, time.Until(deadline), "promise 6: goroutines and memory", func() error { return w.usage().near(w.baseline) })
	return append(w.breaches(sets.New(w.replicas[0].user, w.replicas[1].user)), w.leaks()...)
}

func (w *world) awaitConvergence() {
	harness.EventuallyWithin(w.t, convergenceLimit, "convergence", func() error {
		return errors.Join(w.replicasReady(), w.keepsUp())
	})
}

func (w *world) replicasReady() error {
	if _, _, err := w.currentRoles(); err != nil {
		return err
	}
	for _, r := range w.replicas {
		if accepted, err := r.Metric(w.t.Context(), "credkeeper_prometheus_token_status", "status=accepted"); accepted != 1 {
			return errors.Join(fmt.Errorf("%s has no accepted Prometheus token", r.name), err)
		}
	}
	return nil
}

func expiry(token *corev1.Secret) time.Time {
	expires, _ := time.Parse(time.RFC3339, string(token.Data["expiration"]))
	return expires
}

// wrongDeletions checks promise 1. The watch tells what was deleted, and the audit log by whom and when.
func wrongDeletions(deletions []deletion, writes []harness.Request, replicas sets.Set[string]) (breaches []string) {
	for _, d := range deletions {
		var cause harness.Request
		for _, r := range writes {
			if r.Verb == "delete" && r.Object.Resource == "secrets" && r.Object.Name == d.secret.Name && r.Received.Before(d.seen) {
				cause = r
			}
		}
		if replicas.Has(cause.User.Name) && (d.secret.Type != corev1.SecretTypeBootstrapToken || expiry(d.secret).After(cause.Received)) {
			breaches = append(breaches, fmt.Sprintf("promise 1: %s, of type %s and good until %v, was deleted at %v",
				d.secret.Name, d.secret.Type, expiry(d.secret), cause.Received))
		}
	}
	return breaches
}

// undoneWrites checks promise 4: only the Lease's holder may write what it has written in its term.
func undoneWrites(writes []harness.Request, replicas sets.Set[string]) (breaches []string) {
	var holder string
	written := sets.New[string]()
	for _, r := range writes {
		switch object := fmt.Sprint(r.Object); {
		case !replicas.Has(r.User.Name) || r.Object.Resource == "events":
		case r.Object.Resource == "leases":
			if r.User.Name != holder {
				holder, written = r.User.Name, sets.New[string]()
			}
		case r.User.Name == holder:
			written.Insert(object)
		case written.Has(object):
			breaches = append(breaches, fmt.Sprintf("promise 4: %s wrote %s after its successor had", r.User.Name, object))
		}
	}
	return breaches
}

// leaks checks promise 5.
func (w *world) leaks() (breaches []string) {
	events, err := w.Client.CoreV1().Events("").List(w.t.Context(), metav1.ListOptions{})
	harness.Check(w.t, err)
	shown := events.String() + w.replicas[0].shown() + w.replicas[1].shown()
	w.secrets = append(w.secrets, string(w.CurrentSecret(w.t, prometheusSecret()).Data[harness.PrometheusTokenKey]))
	for i, secret := range w.secrets {
		if harness.Leaks(shown, secret) {
			breaches = append(breaches, fmt.Sprintf("promise 5: secret number %d is in a log, an Event, a metric or /configz", i))
		}
	}
	return breaches
}

// usage is the sum over both replicas, so that it holds whichever leads.
type usage struct{ goroutines, heapMiB float64 }

func (w *world) usage() (u usage) {
	for _, r := range w.replicas {
		goroutines, goroutinesErr := r.Metric(w.t.Context(), "go_goroutines")
		heap, heapErr := r.Metric(w.t.Context(), "go_gc_heap_live_bytes")
		harness.Check(w.t, errors.Join(goroutinesErr, heapErr))
		u.goroutines, u.heapMiB = u.goroutines+goroutines, u.heapMiB+heap/(1<<20)
	}
	return u
}

// near allows for connections that idle and for the churn's namespaces. A term's workers are over 40 goroutines.
func (u usage) near(baseline usage) error {
	if u.goroutines > baseline.goroutines+16 || u.heapMiB > baseline.heapMiB+3 {
		return fmt.Errorf("got %+v, began with %+v", u, baseline)
	}
	return nil
}
