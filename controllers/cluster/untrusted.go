package cluster

import (
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
)

// maxUntrustedObjects is how many objects one informer keeps of a server that is not trusted.
// Only tests change it.
var maxUntrustedObjects = 50_000

var (
	errOutOfScope = errors.New("the server sent an object that was not asked for")
	errOverlong   = errors.New(
		"the server sent an object with a name, a version or a field manager that is too long for Kubernetes")
)

// checkingUntrusted extends check to refuse objects that no real API server would send: those
// outside the scope, and those with overlong metadata. That keeps summaries small and few.
func checkingUntrusted(scope Scope, check func(runtime.Object) error) func(runtime.Object) error {
	var onlyName string
	if selector, err := fields.ParseSelector(scope.FieldSelector); err == nil {
		onlyName, _ = selector.RequiresExactMatch(metav1.ObjectNameField)
	}
	return func(object runtime.Object) error {
		if err := check(object); err != nil {
			return err
		}
		o := object.(metav1.Object)
		isBookmark := o.GetName() == "" && o.GetNamespace() == ""
		switch {
		case overlong(o):
			return errOverlong
		case !isBookmark && (differs(o.GetName(), onlyName) || differs(o.GetNamespace(), scope.Namespace)):
			return errOutOfScope
		}
		return nil
	}
}

func differs(got, wanted string) bool { return wanted != "" && got != wanted }

func overlong(o metav1.Object) bool {
	const most = validation.DNS1123SubdomainMaxLength
	longest := max(len(o.GetName()), len(o.GetNamespace()), len(o.GetUID()), len(o.GetResourceVersion()))
	for _, entry := range o.GetManagedFields() {
		longest = max(longest, len(entry.Manager))
	}
	return longest > most
}

// storedAtMost returns an upper bound on the size of the store, which is exact near the limit.
// Deletions are not subtracted, since a server could make them up.
func (i *Informer[S]) storedAtMost() int {
	if i.added.Load() >= int64(maxUntrustedObjects) {
		i.added.Store(int64(len(i.store.ListKeys())))
	}
	return int(i.added.Load())
}
