package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
)

// state is how a target stands, and a value of the label "state".
type state string

const (
	stateStarting state = "starting"
	// stateServing means that every controller has its caches, and is at work.
	stateServing state = "serving"
	// stateUnready means that the target runs, and some controller cannot work.
	stateUnready     state = "unready"
	stateUnreachable state = "unreachable"
	// stateRefused means that the Secret has had no good version in this term.
	stateRefused state = "refused"
	statePaused  state = "paused"
)

var states = []state{stateStarting, stateServing, stateUnready, stateUnreachable, stateRefused, statePaused}

// topic is what a problem is about. Each has at most one at a time.
type topic int

const (
	wholeSecret topic = iota
	rootCABundle
	credentials
	connectivity
	readiness
	topicCount
)

// status is what a member shows of its target, in metrics and as Events on the Secret. Only the member changes it.
type status struct {
	secret   corev1.ObjectReference
	problems *events.Reporter

	mu    sync.Mutex
	shown snapshot
}

type snapshot struct {
	state state
	// reported has the message of each current problem.
	reported [topicCount]string
	// credentialExpiry is zero if the credential does not tell.
	credentialExpiry time.Time
	// metrics is nil while the target is stopped.
	metrics prometheus.Collector
}

// refused reports whether some part of the Secret's newest version is not in use.
func (s snapshot) refused() bool {
	return s.reported[wholeSecret] != "" || s.reported[rootCABundle] != "" || s.reported[credentials] != ""
}

func newStatus(secret corev1.ObjectReference, problems *events.Reporter) *status {
	return &status{secret: secret, problems: problems, shown: snapshot{state: stateStarting}}
}

func (s *status) get() snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown
}

func (s *status) change(change func(*snapshot)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.shown)
}

func (s *status) state() state { return s.get().state }

func (s *status) has(about topic) bool { return s.get().reported[about] != "" }

func (s *status) enter(ctx context.Context, next state) {
	previous := s.state()
	if next == previous {
		return
	}
	s.change(func(shown *snapshot) { shown.state = next })
	klog.FromContext(ctx).Info("The target is "+string(next), "was", previous)
	if next != stateUnreachable {
		s.resolve(connectivity)
	}
	if next != stateUnready {
		s.resolve(readiness)
	}
}

func (s *status) showMetrics(metrics prometheus.Collector) {
	s.change(func(shown *snapshot) { shown.metrics = metrics })
}

func (s *status) useCredential(connection *rest.Config) {
	expiry := kubeconfig.Expiry(connection)
	s.change(func(shown *snapshot) { shown.credentialExpiry = expiry })
}

func (s *status) refuse(ctx context.Context, about topic, cause error, keepsLastGood bool) {
	message := "Cannot use this Secret"
	if keepsLastGood {
		message = "Keeping what this Secret last had that was good"
	}
	s.report(ctx, about, "TargetRefused", message+": "+strings.ReplaceAll(cause.Error(), "\n", "; "))
}

// reportUnreachable reports an outage once, however its symptoms change, unless one turns up that takes an edit.
func (s *status) reportUnreachable(ctx context.Context, cause error) {
	if failure, _ := errors.AsType[targets.ProbeError](cause); failure.NeedsEdit || !s.has(connectivity) {
		s.report(ctx, connectivity, "TargetUnreachable", "The target is not served, because "+cause.Error())
	}
}

// reportUnready keeps the cause to the log, since it may quote the target.
func (s *status) reportUnready(ctx context.Context, controllers string, cause error) {
	if !s.has(readiness) {
		klog.FromContext(ctx).Error(cause, "The target answers, and is not ready")
	}
	s.report(ctx, readiness, "TargetNotReady", fmt.Sprintf(
		"The target answers, but these cannot work: %s. The log has the cause, which is often the RBAC of the kubeconfig's user.", controllers))
}

func (s *status) report(ctx context.Context, about topic, reason, message string) {
	s.change(func(shown *snapshot) { shown.reported[about] = message })
	s.problems.Report(ctx, s.key(about), events.Problem{About: s.secret, Reason: reason, Message: message})
}

func (s *status) resolve(about topic) {
	if s.has(about) {
		s.change(func(shown *snapshot) { shown.reported[about] = "" })
		s.problems.Resolve(s.key(about))
	}
}

func (s *status) resolveAll() {
	for about := range topicCount {
		s.resolve(about)
	}
}

func (s *status) key(about topic) string {
	return fmt.Sprint(s.secret.Namespace, "/", s.secret.Name, "/", about)
}
