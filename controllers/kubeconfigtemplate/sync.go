package kubeconfigtemplate

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/targets"
)

const (
	// cachePoll is how often a pair looks whether a first list has arrived.
	cachePoll = time.Second
	// blockedPoll is how often a pair is tried whose obstacle no watch shows.
	blockedPoll = time.Minute
)

// standing is how a pair's request stands, and a value of the label "state". It is empty if none exists or is wanted.
type standing string

const (
	// current means that the request has what its template and its target call for.
	current standing = "current"
	// held means that the request exists, and is left as it is for now.
	held standing = "held"
	// blocked means that the request cannot be made, changed or deleted.
	blocked standing = "blocked"
)

// status is what is known of a pair between its syncs.
type status struct {
	standing standing
	// written is the content of the last write. repairs counts how often the same content had to be written again.
	written digest
	repairs loop.RepairHistory
	// lacksCluster is set while the pair has an Event about the target's missing Cluster.
	lacksCluster bool
	// targetGoneSince is zero unless the target is missing.
	targetGoneSince time.Time
}

// obstacle is an error that takes a person to remove.
type obstacle string

func (o obstacle) Error() string { return string(o) }

// sync brings one pair's request in order. Only the target's shard does, so each request has one writer.
func (c *controller) sync(ctx context.Context, s *state, p pair) (loop.Result, error) {
	if !c.config.Targets.Owns(p.target) {
		return loop.Result{}, nil
	}
	if !c.templates.Synced(p.template.Namespace) || !c.requests.Synced(p.template.Namespace) {
		return loop.Result{RequeueAfter: cachePoll}, nil
	}
	st := s.statuses.Get(p)
	result, err := c.carryOut(ctx, s, p, &st)

	_, isObstacle := errors.AsType[obstacle](err)
	switch {
	case isObstacle || loop.IsRefused(err):
		st.standing = blocked
		s.problems.Report(ctx, p.String(), events.Problem{
			About:   c.aboutTemplate(p),
			Reason:  "KubeconfigTemplateBlocked",
			Message: fmt.Sprintf("Cannot keep the request for %s", p.target),
			Cause:   err,
		})
	case st.lacksCluster:
		s.problems.Report(ctx, p.String(), events.Problem{
			About:    c.aboutTemplate(p),
			Reason:   "WaitingForCluster",
			Message:  fmt.Sprintf("The target %s has no labels to select on, since its Cluster is not found", p.target),
			Harmless: true,
		})
	case err == nil:
		s.problems.Resolve(p.String())
	case !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err):
		st.standing = blocked // The loop reports the failure if it lasts.
	}
	if st.standing == "" && !st.lacksCluster {
		s.statuses.Delete(p)
	} else {
		s.statuses.Set(p, st)
	}
	if isObstacle {
		return loop.Result{Blocked: true, RequeueAfter: blockedPoll}, nil
	}
	return result, err
}

// carryOut decides by the caches, acts, and notes the outcome in st.
func (c *controller) carryOut(ctx context.Context, s *state, p pair, st *status) (loop.Result, error) {
	cached := situation{
		admitted: s.verdicts.Get(p.template).valid,
		target:   c.config.Targets.Get(p.target),
		request:  c.cachedRequest(p.request()),
		fleet:    c.config.Targets.Criteria(),
	}
	cached.template, _ = c.templates.Peek(p.template)
	todo := decide(cached)
	// A provider's kubeconfig for people looks like a target, and never has a Cluster.
	st.lacksCluster = todo == awaitCluster && !c.config.Targets.Selection().MayBeUserKubeconfig(p.target.Name)
	if todo != deleteForTarget {
		st.targetGoneSince = time.Time{}
	}
	if todo == write {
		return loop.Result{}, c.write(ctx, p, cached, st)
	}

	st.standing = ""
	if cached.request.exists() {
		st.standing = held
	}
	switch {
	case todo == awaitCache:
		return loop.Result{RequeueAfter: cachePoll}, nil
	case todo == refuseLabels:
		return loop.Result{}, obstacle(fmt.Sprintf("the target has over %d labels: remove some", targets.MaxLabels))
	case todo.deletes():
		return c.delete(ctx, s, p, cached, st)
	}
	return loop.Result{}, nil
}
