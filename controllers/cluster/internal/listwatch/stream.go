package listwatch

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// idleTimeout ends a watch that has gone silent. A healthy server sends a bookmark every minute.
	idleTimeout = 90 * time.Second
	// patientTimeout takes its place with Config.Patient, until a watch has had a bookmark. A server sends none while
	// neither the resource changes nor etcd reports progress, and resuming such watches would keep a fleet busy.
	patientTimeout = 8 * time.Minute
	// provenAfter is how long a watch must stay open to count as working without an event.
	provenAfter = time.Second
	// outageAfter is how long resuming may fail before the informer lists again.
	outageAfter = 2 * time.Second
)

// brokenStream is the cause that client-go gives to a stream that was reset.
const brokenStream metav1.CauseType = "ClientWatchDecoding"

var (
	errClosedAtOnce = errors.New("the watch is closed as soon as it opens")
	errOutage       = apierrors.NewResourceExpired("the API server was away, and etcd may have been restored meanwhile")
)

// stream looks like a single watch to the reflector, and resumes it with one request after another.
type stream struct {
	lw      *ListWatch
	options metav1.ListOptions
	events  chan watch.Event
	// listing is set until the end of a streamed list, and listed counts its objects.
	listing bool
	listed  int
	// workedAt is the last time that a request was known to work.
	workedAt time.Time
	// owesList is set after an outage. The watch is resumed until the next list is allowed.
	owesList bool

	cancel context.CancelFunc
	done   chan struct{}
}

// watch begins a watch or a streamed list. It fails only to make the reflector fall back to a paged list.
func (lw *ListWatch) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	s := &stream{
		lw:      lw,
		options: options,
		events:  make(chan watch.Event),
		listing: options.SendInitialEvents != nil,
		done:    make(chan struct{}),
	}
	ctx, s.cancel = context.WithCancel(ctx)
	var list *openWatch
	if s.listing {
		var err error
		if list, err = lw.openList(ctx, options); err != nil {
			s.cancel()
			return nil, err
		}
		s.options.SendInitialEvents, s.options.ResourceVersionMatch = nil, ""
	}
	go func() {
		defer close(s.done)
		if reason := s.run(ctx, list); reason != nil {
			s.send(ctx, watch.Event{Type: watch.Error, Object: new(reason.Status())})
		}
	}()
	return s, nil
}

func (s *stream) ResultChan() <-chan watch.Event { return s.events }

func (s *stream) Stop() {
	s.cancel()
	<-s.done
}

func (s *stream) send(ctx context.Context, event watch.Event) {
	select {
	case s.events <- event:
	case <-ctx.Done():
	}
}

// run resumes the watch until ctx ends, or else returns why the reflector must list again.
func (s *stream) run(ctx context.Context, list *openWatch) *apierrors.StatusError {
	var err error
	if list == nil {
		err = s.watchOnce(ctx)
	} else {
		err = s.relay(ctx, list)
	}
	// The stream ended in the middle of its list.
	if s.listing {
		return errNotStreamed
	}
	for backoff := newBackoff(); ctx.Err() == nil; {
		switch {
		case err == nil:
			s.lw.health.interrupted(nil)
			backoff = newBackoff()
		case apierrors.IsResourceExpired(err) || apierrors.IsGone(err):
			s.lw.health.interrupted(err)
			return apierrors.NewResourceExpired(err.Error())
		default:
			s.lw.health.failed(ctx, err)
			s.owesList = s.owesList || s.isOutage(err)
			if s.mustList() {
				return errOutage
			}
		}
		pause(ctx, backoff, err)
		if err = s.lw.checkRevision(ctx, s.options.ResourceVersion); err == nil {
			err = s.watchOnce(ctx)
		}
	}
	return nil
}

// isOutage reports whether the server has been away for long enough that etcd may have been restored.
// It is false for a busy server, which a list would only burden, and for a watch
// that has never worked since the last list.
func (s *stream) isOutage(err error) bool {
	return !apierrors.IsTooManyRequests(err) && !s.workedAt.IsZero() && time.Since(s.workedAt) >= outageAfter
}

func (s *stream) mustList() bool { return s.owesList && s.lw.outageLists.Allow() }

func (s *stream) watchOnce(ctx context.Context) error {
	watcher, err := s.lw.open(ctx, s.options)
	if err != nil {
		return err
	}
	return s.relay(ctx, watcher)
}

// relay passes on the events of one request. It returns nil if that worked, and was then closed or went silent.
func (s *stream) relay(ctx context.Context, watcher *openWatch) error {
	defer watcher.Stop()
	timeout := idleTimeout
	if s.lw.config.Patient && !s.listing {
		timeout = patientTimeout
	}
	idle := time.NewTimer(timeout)
	proven := time.After(provenAfter)
	worked := false
	defer func() {
		if worked {
			s.workedAt = time.Now()
		}
	}()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-idle.C:
			return nil
		case <-proven:
		case event, open := <-watcher.ResultChan():
			if !open && worked {
				return nil
			} else if !open {
				return errClosedAtOnce
			}
			watcher.budget.Reset()
			if err := s.forward(ctx, event); worked && apierrors.HasStatusCause(err, brokenStream) {
				return nil
			} else if err != nil {
				return err
			}
			if event.Type == watch.Bookmark {
				timeout = idleTimeout
			}
			// A server that ignores the request for a list sends bookmarks for ever.
			if !s.listing || event.Type != watch.Bookmark {
				idle.Reset(timeout)
			}
		}
		if !worked && !s.listing {
			worked = true
			s.lw.health.working(ctx)
		}
		if s.mustList() {
			return errOutage
		}
	}
}

// forward hands one event to the reflector, and notes from where to resume.
func (s *stream) forward(ctx context.Context, event watch.Event) error {
	if event.Type == watch.Error {
		return apierrors.FromObject(event.Object)
	}
	if err := cmp.Or(s.lw.accept(event.Object), s.checkRoom(event.Type)); err != nil {
		return err
	}
	object, err := meta.Accessor(event.Object)
	if err != nil {
		return err
	}
	s.options.ResourceVersion = object.GetResourceVersion()
	if event.Type == watch.Bookmark && object.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
		s.listing = false
	}
	s.send(ctx, event)
	return nil
}

func (s *stream) checkRoom(event watch.EventType) error {
	switch {
	case s.lw.config.MaxObjects == 0 || event == watch.Bookmark || event == watch.Deleted:
		return nil
	case s.listing:
		s.listed++
		return s.lw.checkRoom(s.listed - 1)
	case event == watch.Added:
		return s.lw.checkRoom(s.lw.config.Stored())
	}
	// An informer also adds an object that is said to be modified.
	return s.lw.checkRoom(s.lw.config.Stored() - 1)
}
