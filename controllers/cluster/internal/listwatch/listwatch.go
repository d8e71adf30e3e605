// Package listwatch feeds client-go's informers. It pages lists, resumes
// watches, and retries both by itself, because a reflector backs off for up to a
// minute and tells no one that it is failing.
package listwatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/paging"
)

const (
	pageTimeout = time.Minute
	// reflectorBackoffReset is how often client-go starts its backoff afresh.
	reflectorBackoffReset = 2 * time.Minute
	// maxRetryAfter bounds the pause that a server can ask for.
	maxRetryAfter = 30 * time.Second
)

var errTooMany = errors.New("there are more objects than the limit")

// Config says what to list and watch.
type Config struct {
	// Objects reads what the informer gets. Metadata reads the same resource, for the server's revision.
	Objects, Metadata            Reader
	Pacer                        *Pacer
	Namespace                    string
	FieldSelector, LabelSelector string
	// Check refuses an object of the wrong kind.
	Check func(runtime.Object) error
	// Shrink is the informer's transform. Lists apply it page by page, to hold no more than one.
	Shrink func(runtime.Object) runtime.Object
	// OnRecovery is told when a watch works again after a failure.
	OnRecovery func()
	// OnFailure is told each time that a list or a watch fails.
	OnFailure func()
	// Patient gives a watch longer to stay silent, as long as the server has sent it no bookmark.
	Patient bool
	// MaxObjects, when set, bounds the objects in a list, and in the informer's store.
	MaxObjects int
	// Stored returns the size of that store.
	Stored func() int
}

// ListWatch lists and watches one scope for one informer.
type ListWatch struct {
	config Config
	health health
	// outageLists keeps lists after outages so rare that the reflector's backoff before each stays near 3 s.
	outageLists *rate.Limiter
	// seenNamespace is the namespace of some object in scope, in which checkRevision may ask.
	seenNamespace atomic.Pointer[string]
}

// New returns a ListWatch. It sends no request.
func New(config Config) *ListWatch {
	return &ListWatch{
		config:      config,
		health:      health{pacer: config.Pacer, onRecovery: config.OnRecovery, onFailure: config.OnFailure},
		outageLists: rate.NewLimiter(rate.Every(reflectorBackoffReset), 2),
	}
}

// ListerWatcher is what an informer takes.
func (lw *ListWatch) ListerWatcher() cache.ListerWatcher {
	return &cache.ListWatch{ListWithContextFunc: lw.list, WatchFuncWithContext: lw.watch}
}

// list retries until it has a whole list. It returns an error only once ctx has ended.
func (lw *ListWatch) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	for backoff := newBackoff(); ctx.Err() == nil; {
		list, err := lw.listOnce(ctx, options)
		if err == nil {
			return list, nil
		}
		lw.health.failed(ctx, err)
		pause(ctx, backoff, err)
	}
	return nil, ctx.Err()
}

func (lw *ListWatch) listOnce(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	page := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return paced(ctx, lw.config.Pacer, func() (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, pageTimeout)
			defer cancel()
			return lw.config.Objects.list(ctx, lw.config.Namespace, options)
		})
	}
	list := &metainternalversion.List{}
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	var err, refusal error
	list.ResourceVersion, err = paging.Each(ctx, page, lw.filtered(options), func(object runtime.Object) {
		refusal = cmp.Or(refusal, lw.accept(object), lw.checkRoom(len(list.Items)))
		if refusal != nil {
			abandon()
			return
		}
		list.Items = append(list.Items, lw.config.Shrink(object))
	})
	err = cmp.Or(refusal, err)
	if err == nil {
		lw.health.progressed()
	}
	return list, err
}

func (lw *ListWatch) filtered(options metav1.ListOptions) metav1.ListOptions {
	options.FieldSelector, options.LabelSelector = lw.config.FieldSelector, lw.config.LabelSelector
	return options
}

// accept checks an object's kind, and notes its namespace.
func (lw *ListWatch) accept(object runtime.Object) error {
	if err := lw.config.Check(object); err != nil {
		return err
	}
	if named, ok := object.(metav1.Object); ok && named.GetName() != "" && lw.seenNamespace.Load() == nil {
		lw.seenNamespace.Store(new(named.GetNamespace()))
	}
	return nil
}

// checkRoom fails if there is no room for another object beside the count that are there.
func (lw *ListWatch) checkRoom(count int) error {
	if most := lw.config.MaxObjects; most > 0 && count >= most {
		return fmt.Errorf("%w of %d", errTooMany, most)
	}
	return nil
}

// newBackoff waits 3 s at most, so that an informer recovers soon after an outage.
func newBackoff() *wait.Backoff {
	return &wait.Backoff{Duration: 125 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 5, Cap: 2 * time.Second}
}

// pause waits for the next try after err, and for longer if the server asked for that.
func pause(ctx context.Context, backoff *wait.Backoff, err error) {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	if errors.Is(err, errTooMany) {
		seconds = int(maxRetryAfter.Seconds())
	}
	select {
	case <-ctx.Done():
	case <-time.After(max(backoff.Step(), min(time.Duration(seconds)*time.Second, maxRetryAfter))):
	}
}
