package listwatch

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/credkeeper/credkeeper/controllers/cluster/internal/connection"
)

// answerTimeout is how long a server may take to begin a watch, or to tell its revision.
const answerTimeout = 10 * time.Second

var (
	// errNotStreamed makes a reflector fall back to a paged list.
	errNotStreamed = apierrors.NewBadRequest("the list could not be streamed")
	errRewound     = apierrors.NewResourceExpired("the server's revision has gone back, as after a restore of etcd")
)

// open begins one watch request.
func (lw *ListWatch) open(ctx context.Context, options metav1.ListOptions) (*openWatch, error) {
	return paced(ctx, lw.config.Pacer, func() (*openWatch, error) { return lw.openNow(ctx, options) })
}

func (lw *ListWatch) openNow(ctx context.Context, options metav1.ListOptions) (*openWatch, error) {
	ctx, cancel := context.WithCancel(ctx)
	ctx, budget := connection.WithBudget(ctx)
	timeout := time.AfterFunc(answerTimeout, cancel)
	watcher, err := lw.config.Objects.watch(ctx, lw.config.Namespace, lw.filtered(options))
	if !timeout.Stop() && err != nil {
		err = errNoAnswer
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return &openWatch{watcher, cancel, budget}, nil
}

type openWatch struct {
	watch.Interface
	cancel context.CancelFunc
	budget *connection.Budget
}

func (w *openWatch) Stop() {
	w.Interface.Stop()
	w.cancel()
}

// openList begins a streamed list. It waits out a server that is away or busy,
// and leaves any other failure to a paged list.
func (lw *ListWatch) openList(ctx context.Context, options metav1.ListOptions) (*openWatch, error) {
	// The last known version may lie ahead of a restored etcd, so ask for the newest.
	options.ResourceVersion = ""
	for backoff := newBackoff(); ctx.Err() == nil; {
		watcher, err := lw.open(ctx, options)
		if err == nil {
			return watcher, nil
		}
		if answered := errors.As(err, new(apierrors.APIStatus)); answered && !apierrors.IsTooManyRequests(err) {
			break
		}
		lw.health.failed(ctx, err)
		pause(ctx, backoff, err)
	}
	return nil, errNotStreamed
}

// checkRevision fails if the server is behind version. It would accept a watch
// from there, and stay silent about every change until it had caught up.
func (lw *ListWatch) checkRevision(ctx context.Context, version string) error {
	namespace, name := lw.singleKey()
	list, err := paced(ctx, lw.config.Pacer, func() (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		byName := fields.OneTermEqualSelector(metav1.ObjectNameField, name)
		return lw.config.Metadata.list(ctx, namespace, metav1.ListOptions{FieldSelector: byName.String()})
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return errNoAnswer
	} else if err != nil {
		return err
	}
	position, err := meta.ListAccessor(list)
	if err != nil {
		return err
	}
	order, err := resourceversion.CompareResourceVersion(position.GetResourceVersion(), version)
	if err == nil && order < 0 {
		return errRewound
	}
	return nil
}

// singleKey names an object that we may list, and that need not exist. A list
// of one name in one namespace reads a single key from etcd.
func (lw *ListWatch) singleKey() (namespace, name string) {
	namespace = lw.config.Namespace
	if seen := lw.seenNamespace.Load(); seen != nil {
		namespace = *seen
	}
	// RBAC may allow only the name that the scope selects.
	if selector, err := fields.ParseSelector(lw.config.FieldSelector); err == nil {
		name, _ = selector.RequiresExactMatch(metav1.ObjectNameField)
	}
	return namespace, cmp.Or(name, "credkeeper-revision-probe")
}
