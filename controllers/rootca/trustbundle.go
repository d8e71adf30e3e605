package rootca

import (
	"context"
	"encoding/pem"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// recheckTrustBundle is how often the ClusterTrustBundle is read, to notice an upgrade that removes its API version.
const recheckTrustBundle = time.Minute

var errLeftAlone = errors.New("the ClusterTrustBundle differs, and may not be overwritten now")

// trustBundle keeps the published certificates in a ClusterTrustBundle, in
// whichever version the server has. It has one worker.
type trustBundle struct {
	cluster  *cluster.Cluster
	clock    clock.PassiveClock
	onChange func(name string)
	// informer watches resource. It is nil until the version is known.
	informer *cluster.Informer[struct{}]
	resource schema.GroupVersionResource
}

func (tb *trustBundle) sync(ctx context.Context, state *publisherState, name string) (loop.Result, error) {
	const key = "trust-bundle/blocked"
	report := func(message string, cause error) {
		state.problems.Report(ctx, key, events.Problem{
			Reason: "ClusterTrustBundleBlocked", Message: message, Cause: cause,
		})
	}
	plan, err := state.planner.plan(ctx)
	if err != nil || plan.bundle == nil {
		return loop.Result{}, err
	}
	content := trustAnchors(plan.bundle)
	if content == "" {
		report("The root CA has no certificate that is marked as a CA, and a ClusterTrustBundle takes no other. "+
			"Add one to the bundle.", nil)
		return loop.Result{}, nil
	}

	wait := state.trustBundleBackoff.wait(plan.bundle, tb.clock.Now())
	mayOverwrite := wait == 0 && plan.policy != createOnly
	overwritten, err := tb.keep(ctx, name, content, mayOverwrite)
	if overwritten && !tb.cluster.DryRun() {
		state.trustBundleBackoff = state.trustBundleBackoff.overwritten(plan.bundle, tb.clock.Now())
	}
	switch {
	case meta.IsNoMatchError(err):
		report("The API server does not serve ClusterTrustBundles. "+
			"Enable that API, and the bundle follows within about a minute.", nil)
		return loop.Result{RequeueAfter: recheckBlocked}, nil
	case errors.Is(err, errLeftAlone) && wait > 0:
		report("Another writer keeps changing the ClusterTrustBundle, so its repairs are slowed down. "+
			"Find it in the object's managedFields, and stop it.", nil)
		return loop.Result{RequeueAfter: wait}, nil
	case loop.IsRefused(err):
		report("Cannot keep the ClusterTrustBundle, because a request was refused", err)
		return loop.Result{RequeueAfter: recheckBlocked}, nil
	case err != nil && !errors.Is(err, errLeftAlone):
		return loop.Result{}, err
	}
	if state.trustBundleBackoff.wait(plan.bundle, tb.clock.Now()) == 0 {
		state.problems.Resolve(key)
	}
	return loop.Result{RequeueAfter: recheckTrustBundle}, nil
}

// keep makes the ClusterTrustBundle hold content. If the object differs and mayOverwrite is false, it returns
// errLeftAlone.
func (tb *trustBundle) keep(
	ctx context.Context, name, content string, mayOverwrite bool,
) (overwritten bool, err error) {
	kind := schema.GroupKind{Group: "certificates.k8s.io", Kind: "ClusterTrustBundle"}
	client, mapping, err := tb.cluster.Resource(ctx, kind)
	if err != nil {
		return false, err
	}
	if err := tb.watch(mapping.Resource, name); err != nil {
		return false, err
	}

	object, err := client.Get(ctx, name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	switch {
	case missing:
		object = &unstructured.Unstructured{}
		object.SetGroupVersionKind(mapping.GroupVersionKind)
		object.SetName(name)
	case err != nil:
		return false, loop.Classify(err)
	case contentOf(object) == content:
		return false, nil
	case !mayOverwrite:
		return false, errLeftAlone
	}
	if err := unstructured.SetNestedField(object.Object, content, "spec", "trustBundle"); err != nil {
		return false, err
	}
	if missing {
		object, err = client.Create(ctx, object, metav1.CreateOptions{FieldManager: cluster.FieldManager})
	} else {
		object, err = client.Update(ctx, object, metav1.UpdateOptions{FieldManager: cluster.FieldManager})
	}
	switch {
	case missing && apierrors.IsNotFound(err):
		// A create gets 404 only when the server no longer has this version.
		tb.stopWatching()
		tb.cluster.InvalidateDiscovery()
		return false, err
	case err != nil:
		return false, loop.Classify(err)
	case contentOf(object) != content:
		return !missing, loop.ErrMutated
	}
	klog.FromContext(ctx).Info("Published the root CA as a ClusterTrustBundle", "version", mapping.Resource.Version)
	return !missing, nil
}

func contentOf(object *unstructured.Unstructured) string {
	content, _, _ := unstructured.NestedString(object.Object, "spec", "trustBundle")
	return content
}

// watch follows the ClusterTrustBundle in the given API version, so that an edit is repaired at once.
func (tb *trustBundle) watch(resource schema.GroupVersionResource, name string) error {
	if tb.informer != nil && resource == tb.resource {
		return nil
	}
	tb.stopWatching()
	scope := cluster.Scope{Resource: resource, FieldSelector: "metadata.name=" + name}
	informer, err := cluster.Watch(tb.cluster, scope, func(*metav1.PartialObjectMetadata) struct{} {
		return struct{}{}
	})
	if err != nil {
		return err
	}
	informer.OnChange(func(cache.ObjectName) { tb.onChange(name) })
	tb.informer, tb.resource = informer, resource
	return nil
}

func (tb *trustBundle) stopWatching() {
	if tb.informer != nil {
		tb.informer.Stop()
		tb.informer = nil
	}
}

// trustAnchors returns what the API accepts of a bundle: CAs only, each once, and no text.
func trustAnchors(b *bundle.Bundle) string {
	var content []byte
	for _, certificate := range b.Certificates {
		if certificate.IsCA {
			content = append(content, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
		}
	}
	return string(content)
}
