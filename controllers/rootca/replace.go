package rootca

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// restoreWithin is how long after a delete the old metadata is still added to another writer's successor.
const restoreWithin = time.Minute

// replacement keeps the metadata of an immutable ConfigMap that is deleted and created again, until the new ConfigMap
// has that metadata.
type replacement struct {
	old      metav1.ObjectMeta
	begun    time.Time
	underWay atomic.Bool
}

// restore gives configMap the old labels, annotations and owners where it has none of its own.
// A nil replacement restores nothing.
func (r *replacement) restore(configMap *corev1.ConfigMap) *corev1.ConfigMap {
	if r == nil {
		return configMap
	}
	configMap.Labels = labels.Merge(r.old.Labels, configMap.Labels)
	configMap.Annotations = labels.Merge(r.old.Annotations, configMap.Annotations)
	if len(configMap.OwnerReferences) == 0 {
		configMap.OwnerReferences = r.old.OwnerReferences
	}
	return configMap
}

// owesMetadata reports whether current still needs the metadata of a ConfigMap that we deleted, because another writer
// created the successor before we could.
func (w *writer) owesMetadata(namespace string, current *configMapSummary) bool {
	unfinished := w.replacements.Get(namespace)
	if unfinished == nil || unfinished.old.UID == current.objectUID() {
		return false
	}
	if time.Since(unfinished.begun) > restoreWithin {
		w.forget(namespace)
		return false
	}
	return true
}

// forget drops any unfinished replacement in a namespace.
func (w *writer) forget(namespace string) { w.replacements.Delete(namespace) }

// replace swaps an immutable ConfigMap for a mutable one with old's data and metadata.
func (w *writer) replace(ctx context.Context, old *corev1.ConfigMap) (*corev1.ConfigMap, error) {
	if len(old.Finalizers) > 0 {
		return nil, apierrors.NewBadRequest(
			"the ConfigMap is immutable, and a finalizer would keep it from being replaced: remove the finalizer")
	}
	r := &replacement{old: old.ObjectMeta, begun: time.Now()}
	successor := r.restore(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: old.Name}, Data: old.Data})
	// An old bundle is better than none, so check with a dry run that admission would accept the successor.
	_, err := w.create(ctx, old.Namespace, successor, bundle.ReplacerFieldManager, metav1.DryRunAll)
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	r.underWay.Store(true)
	defer r.underWay.Store(false)
	w.replacements.Set(old.Namespace, r)
	err = w.clients.highPriority.ConfigMaps(old.Namespace).Delete(ctx, old.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &old.UID, ResourceVersion: &old.ResourceVersion},
	})
	// Keep the metadata unless the delete has certainly failed: after any other error it may have taken effect.
	if apierrors.IsConflict(err) || loop.IsRefused(loop.Classify(err)) {
		w.forget(old.Namespace)
	}
	if err != nil {
		return nil, asConflict(err)
	}
	klog.FromContext(ctx).Info("Deleted an immutable root CA, to replace it", "configMap", klog.KObj(old))
	return w.create(ctx, old.Namespace, successor, bundle.ReplacerFieldManager)
}
