package rootca

import (
	"context"
	"errors"
	"net/http"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// maxBytesInFlight lets fewer writes run at once when the bundle is large. Each
// holds several copies of it, which would otherwise decide the peak of memory.
const maxBytesInFlight = files.MaxPEM

// maxBulkyInFlight is how many bulky ConfigMaps are read and written at once.
const maxBulkyInFlight = 2

// errImmutable stands in for a write to an immutable ConfigMap. It has the status that the server would send,
// for the metrics.
var errImmutable error = &loop.RefusedError{
	By: loop.Admission,
	Err: &apierrors.StatusError{ErrStatus: metav1.Status{
		Code:   http.StatusUnprocessableEntity,
		Reason: metav1.StatusReasonInvalid,
		Message: "the ConfigMap is immutable: delete it, or pass --root-ca-replace-immutable. " +
			"Then restart the kubelets that run its pods, since they keep serving it",
	}},
}

// writer creates, updates and replaces the namespaces' ConfigMaps.
type writer struct {
	clients                 clients
	informer                *cluster.Informer[*configMapSummary]
	replaceImmutable        bool
	inFlight, bulkyInFlight *semaphore.Weighted
	// replacements outlive a term, since each holds the only copy of a deleted ConfigMap's metadata.
	replacements loop.SyncMap[string, *replacement]
}

func newWriter(c clients, informer *cluster.Informer[*configMapSummary], replaceImmutable bool) *writer {
	return &writer{
		clients:          c,
		informer:         informer,
		replaceImmutable: replaceImmutable,
		inFlight:         semaphore.NewWeighted(maxBytesInFlight),
		bulkyInFlight:    semaphore.NewWeighted(maxBulkyInFlight),
	}
}

// cannotChange reports whether a ConfigMap is immutable and may not be replaced. current is nil if it is missing.
func (w *writer) cannotChange(current *configMapSummary) bool {
	return current != nil && current.traits().immutable && !w.replaceImmutable
}

// publish makes a namespace hold b, provided that its ConfigMap is still as current says.
// creator is the field manager by which a missing ConfigMap is created.
func (w *writer) publish(
	ctx context.Context, namespace string, current *configMapSummary, b *bundle.Bundle, creator string,
) error {
	if current != nil && current.traits().bulky {
		if err := w.bulkyInFlight.Acquire(ctx, 1); err != nil {
			return err
		}
		defer w.bulkyInFlight.Release(1)
	}
	// A write that hangs must leave room for another.
	size := min(int64(len(b.PEM)), maxBytesInFlight/2)
	if err := w.inFlight.Acquire(ctx, size); err != nil {
		return err
	}
	defer w.inFlight.Release(size)

	var written *corev1.ConfigMap
	var err error
	message := "Updated the root CA"
	unfinished := w.replacements.Get(namespace)
	switch {
	case unfinished != nil && unfinished.underWay.Load():
		// A worker has seen the delete of a replacement that the rollout is making.
		err = apierrors.NewConflict(
			corev1.Resource("configmaps"), bundle.ConfigMapName, errors.New("it is being replaced"))
	case current == nil:
		message = "Created the root CA"
		if unfinished != nil {
			creator = bundle.ReplacerFieldManager
		}
		written, err = w.create(ctx, namespace, fill(unfinished.restore(&corev1.ConfigMap{}), b), creator)
	case w.cannotChange(current) && !current.hasBundle(b):
		err = errImmutable
	default:
		written, err = w.overwrite(ctx, namespace, current, b)
	}
	if err != nil {
		return loop.Classify(err)
	}
	w.informer.RecordWrite(written)
	w.forget(namespace)
	if written.Data[bundle.ConfigMapKey] != b.PEM {
		return loop.ErrMutated
	}
	klog.FromContext(ctx).Info(message, "fingerprint", b.Digest.String()[:12])
	return nil
}

func (w *writer) create(
	ctx context.Context, namespace string, configMap *corev1.ConfigMap, creator string, dryRun ...string,
) (*corev1.ConfigMap, error) {
	options := metav1.CreateOptions{FieldManager: creator, DryRun: dryRun}
	created, err := w.clients.highPriority.ConfigMaps(namespace).Create(ctx, configMap, options)
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil, errNamespaceGone
	}
	return created, err
}

func (w *writer) overwrite(
	ctx context.Context, namespace string, current *configMapSummary, b *bundle.Bundle,
) (*corev1.ConfigMap, error) {
	client := w.clients.lowPriority.ConfigMaps(namespace)
	configMap := current.rebuild()
	if configMap == nil {
		var err error
		configMap, err = client.Get(ctx, bundle.ConfigMapName, metav1.GetOptions{})
		if err != nil {
			return nil, asConflict(err)
		}
		// The decision was made on the cached version, and must not apply to a newer one.
		configMap.ResourceVersion = current.version
	}
	if w.owesMetadata(namespace, current) {
		w.replacements.Get(namespace).restore(configMap)
	}
	dataChanges := !current.hasBundle(b) || len(configMap.Data)+len(configMap.BinaryData) != 1
	if current.traits().immutable && dataChanges && w.replaceImmutable {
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
