package rootca

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/controllers/internal/refusal"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
)

// recheckBlocked is how often a blocked namespace is tried again. Quotas and
// policies are not watched, since that would take more permissions.
const recheckBlocked = 15 * time.Second

// maxBytesInFlight lets fewer writes run at once when the bundle is large. Each
// holds several copies of it, which would otherwise decide the peak of memory.
const maxBytesInFlight = files.MaxPEM

var (
	errNamespaceGone = errors.New("the namespace is terminating or deleted")
	errImmutable     = &apierrors.StatusError{ErrStatus: metav1.Status{
		Code:    http.StatusUnprocessableEntity,
		Reason:  metav1.StatusReasonInvalid,
		Message: "the ConfigMap is immutable: delete it, or pass --root-ca-replace-immutable",
	}}
)

// writer makes the writes to namespaces, and knows which namespaces refuse them.
type writer struct {
	target           *cluster.Cluster
	informer         *cluster.Informer[*published]
	replaceImmutable bool
	// prompt and patient share one rate limit, in which prompt goes first.
	prompt, patient corev1client.ConfigMapsGetter
	inFlight        *semaphore.Weighted

	blocked      loop.Memory[string, bool]
	unauthorized atomic.Bool
	// replacing holds the namespaces that are between the delete and the create of a replacement.
	replacing loop.Memory[string, bool]
}

func newWriter(target *cluster.Cluster, informer *cluster.Informer[*published], replaceImmutable bool) (w *writer, err error) {
	w = &writer{target: target, informer: informer, replaceImmutable: replaceImmutable, inFlight: semaphore.NewWeighted(maxBytesInFlight)}
	config := target.Config(Name)
	if w.prompt, err = corev1client.NewForConfig(config); err != nil {
		return nil, err
	}
	if config.RateLimiter != nil {
		config.RateLimiter = singleFile{RateLimiter: config.RateLimiter, turn: make(chan struct{}, 1)}
	}
	w.patient, err = corev1client.NewForConfig(config)
	return w, err
}

// singleFile lets its callers into a rate limiter one at a time. Whoever goes to
// that limiter directly then waits behind one of them, not behind every worker.
type singleFile struct {
	flowcontrol.RateLimiter
	turn chan struct{}
}

func (s singleFile) Wait(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		return s.RateLimiter.Wait(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// publish makes a namespace hold b, provided that its ConfigMap is still as current says.
func (w *writer) publish(ctx context.Context, namespace string, current *published, b *bundle.Bundle) error {
	size := int64(len(b.PEM))
	if err := w.inFlight.Acquire(ctx, size); err != nil {
		return err
	}
	defer w.inFlight.Release(size)

	var written *corev1.ConfigMap
	var err error
	message := "Updated the root CA"
	switch {
	case current == nil && w.replacing.Get(namespace):
		// A worker has seen the trial's delete. Its create would lose the old labels and annotations.
		err = apierrors.NewConflict(corev1.Resource("configmaps"), bundle.ConfigMapName, errors.New("it is being replaced"))
	case current == nil:
		message = "Created the root CA"
		written, err = w.create(ctx, namespace, fill(&corev1.ConfigMap{}, b))
	case current.frozen && !w.replaceImmutable && !current.holds(b):
		err = errImmutable
	default:
		written, err = w.overwrite(ctx, namespace, current, b)
	}
	if err != nil {
		w.report(ctx, namespace, err)
		return err
	}
	w.informer.Wrote(written)
	w.blocked.Forget(namespace)
	w.unauthorized.Store(false)
	klog.FromContext(ctx).Info(message, "configMap", configMapIn(namespace), "fingerprint", b.Digest.String()[:12])
	return nil
}

func (w *writer) create(ctx context.Context, namespace string, configMap *corev1.ConfigMap, dryRun ...string) (*corev1.ConfigMap, error) {
	created, err := w.prompt.ConfigMaps(namespace).Create(ctx, configMap, metav1.CreateOptions{FieldManager: cluster.FieldManager, DryRun: dryRun})
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil, errNamespaceGone
	}
	return created, err
}

func (w *writer) overwrite(ctx context.Context, namespace string, current *published, b *bundle.Bundle) (*corev1.ConfigMap, error) {
	client := w.patient.ConfigMaps(namespace)
	configMap := current.rebuild()
	if configMap == nil {
		var err error
		if configMap, err = client.Get(ctx, bundle.ConfigMapName, metav1.GetOptions{}); err != nil {
			return nil, asConflict(err)
		}
		// The decision was made on the cached version, and must not apply to a newer one.
		configMap.ResourceVersion = current.version
	}
	dataChanges := !current.holds(b) || len(configMap.Data)+len(configMap.BinaryData) != 1
	if current.frozen && dataChanges && w.replaceImmutable {
		return w.replace(ctx, fill(configMap, b))
	}
	updated, err := client.Update(ctx, fill(configMap, b), metav1.UpdateOptions{FieldManager: cluster.FieldManager})
	return updated, asConflict(err)
}

// asConflict treats a ConfigMap that was deleted meanwhile like one that was changed.
func asConflict(err error) error {
	if apierrors.IsNotFound(err) {
		return apierrors.NewConflict(corev1.Resource("configmaps"), bundle.ConfigMapName, err)
	}
	return err
}

// replace swaps an immutable ConfigMap for a mutable one with the same labels and annotations.
func (w *writer) replace(ctx context.Context, old *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	if len(old.Finalizers) > 0 {
		return nil, apierrors.NewBadRequest("the ConfigMap is immutable, and a finalizer would keep it from being replaced: remove that")
	}
	next := &corev1.ConfigMap{Data: old.Data, ObjectMeta: metav1.ObjectMeta{
		Name: old.Name, Labels: old.Labels, Annotations: old.Annotations, OwnerReferences: old.OwnerReferences,
	}}
	// An old bundle is better than none, so see that admission would let the new one in.
	if _, err := w.create(ctx, old.Namespace, next, metav1.DryRunAll); err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	w.replacing.Set(old.Namespace, true)
	defer w.replacing.Forget(old.Namespace)
	err := w.prompt.ConfigMaps(old.Namespace).Delete(ctx, old.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &old.UID, ResourceVersion: &old.ResourceVersion},
	})
	if err != nil {
		return nil, asConflict(err)
	}
	klog.FromContext(ctx).Info("Deleted an immutable root CA, to replace it", "configMap", klog.KObj(old))
	return w.create(ctx, old.Namespace, next)
}

// report tells, once, of a failure that a person must mend.
func (w *writer) report(ctx context.Context, namespace string, err error) {
	switch {
	case isBlocked(err) && w.blocked.Set(namespace, true):
		w.target.Warn(ctx, referenceTo(namespace), "RootCABlocked", fmt.Sprintf("Cannot publish the root CA in this namespace: %v", err))
	case lacksPermission(err) && !w.unauthorized.Swap(true):
		w.target.WarnOfProcess(ctx, "RootCAForbidden", fmt.Sprintf("Cannot publish the root CA until RBAC allows it: %v", err))
	}
}

// isBlocked reports a refusal that concerns one namespace, which a lack of permission does not.
func isBlocked(err error) bool { return refusal.Is(err) && !lacksPermission(err) }

// lacksPermission tells the authorizer's 403 from admission's, which only the text does.
func lacksPermission(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), ` resource "configmaps" in API group`)
}
