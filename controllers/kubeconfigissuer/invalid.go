package kubeconfigissuer

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/events"
)

// maxReported is how many invalid requests of one namespace get Events. Each takes memory, and a write at times.
const maxReported = 100

// mayReport files an invalid request, and reports whether it is among those of its namespace that get an Event.
func (s *watchdogState) mayReport(ctx context.Context, name cache.ObjectName) bool {
	_, hasEvent := s.reported.KeyOf(name)
	if hasEvent || s.reported.Count(name.Namespace) < maxReported {
		s.reported.Set(name.Namespace, name)
		s.unreported.Delete(name)
		s.resolveExcess(name.Namespace)
		return true
	}
	s.unreported.Set(name.Namespace, name)
	s.problems.Resolve(name.String())
	s.problems.Report(ctx, name.Namespace, events.Problem{
		About: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Namespace", Namespace: name.Namespace, Name: name.Namespace,
		},
		Reason: "TokenRequestInvalid",
		Message: fmt.Sprintf("This namespace has more invalid requests than the limit of %d that get an Event: "+
			"correct or delete those, and others get theirs", maxReported),
	})
	return false
}

// forgetInvalid drops a request that is not invalid any more. It returns another that may now get its Event.
func (s *watchdogState) forgetInvalid(name cache.ObjectName) (next cache.ObjectName, found bool) {
	_, hadEvent := s.reported.KeyOf(name)
	_, wasUnreported := s.unreported.KeyOf(name)
	if !hadEvent && !wasUnreported {
		return next, false
	}
	s.reported.Delete(name)
	s.unreported.Delete(name)
	if s.reported.Count(name.Namespace) < maxReported {
		next, found = s.unreported.TakeOne(name.Namespace)
	}
	if found {
		s.reported.Set(next.Namespace, next)
	}
	s.resolveExcess(name.Namespace)
	return next, found
}

func (s *watchdogState) resolveExcess(namespace string) {
	if s.unreported.Count(namespace) == 0 {
		s.problems.Resolve(namespace)
	}
}
