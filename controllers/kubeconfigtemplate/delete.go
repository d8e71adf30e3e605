package kubeconfigtemplate

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/targets"
)

const (
	// targetGrace lets a target's Secret be deleted and created again without the loss of its requests.
	// Waiting costs no safety, since the token of a target that is gone cannot be revoked anyway.
	targetGrace = 20 * time.Second
	// stalePoll is how often a pair is synced while the server contradicts a cache.
	stalePoll = 10 * time.Second
	// unwatchedPoll is how often a target is read that no cache can show.
	unwatchedPoll = 5 * time.Minute
)

var deletionReasons = map[action]string{
	deleteForTemplate: "the template is gone",
	deleteForMismatch: "the template no longer selects the target",
	deleteForTarget:   "the target is gone",
}

// delete deletes a request that the caches no longer call for. The issuer then revokes its token.
// A cache can only raise the doubt: the request is deleted once the server has confirmed it.
func (c *controller) delete(ctx context.Context, s *state, p pair, cached situation, st *status) (loop.Result, error) {
	doubt := decide(cached)
	if doubt == deleteForTarget {
		if st.targetGoneSince.IsZero() {
			st.targetGoneSince = c.clock.Now()
		}
		if wait := targetGrace - c.clock.Since(st.targetGoneSince); wait > 0 {
			return loop.Result{RequeueAfter: wait}, nil
		}
	}
	live, err := c.confirm(ctx, p, cached)
	if err != nil {
		return loop.Result{}, err
	}
	if decide(live) != doubt {
		if live.target.Presence == targets.Unselected || live.target.Presence == targets.Regenerating {
			return loop.Result{RequeueAfter: unwatchedPoll}, nil
		}
		return loop.Result{RequeueAfter: stalePoll}, nil
	}

	// The preconditions confirm the request itself.
	name, doomed := p.request(), cached.request
	unchanged := &metav1.Preconditions{UID: &doomed.uid, ResourceVersion: &doomed.version}
	err = c.writer.Secrets(name.Namespace).Delete(ctx, name.Name, metav1.DeleteOptions{Preconditions: unchanged})
	if err != nil && !loop.IsGone(err) {
		return loop.Result{}, fmt.Errorf("deleting the request, so its token is still valid: %w", loop.Classify(err))
	}
	st.standing = ""
	if err != nil {
		return loop.Result{}, nil
	}
	klog.FromContext(ctx).Info("Deleted a request", "reason", deletionReasons[doubt])
	isOutOfReach := live.target.Presence == targets.Gone || live.target.Presence == targets.Unselected
	if isOutOfReach && doomed.anchor != "" && doomed.expires.After(c.clock.Now()) {
		s.problems.Notify(ctx, c.notRevoked(p, doomed))
	}
	return loop.Result{}, nil
}

// confirm returns a situation with the template and the target as the server has them.
func (c *controller) confirm(ctx context.Context, p pair, cached situation) (situation, error) {
	live := cached
	var err error
	if live.template, err = c.readTemplate(ctx, p.template); err != nil {
		return live, err
	}
	// Without the template, the request goes whatever its target is.
	if !live.template.exists() {
		return live, nil
	}
	live.target, err = c.config.Targets.Read(ctx, p.target)
	return live, loop.ClassifyRead(err)
}

// readTemplate asks the server, and returns the zero template for one that is gone.
func (c *controller) readTemplate(ctx context.Context, name cache.ObjectName) (template, error) {
	secret, err := c.reader.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case loop.IsGone(err):
		return template{}, nil
	case err != nil:
		return template{}, fmt.Errorf("reading the template: %w", loop.ClassifyRead(err))
	}
	return c.config.parseTemplate(secret), nil
}

// notRevoked is the Event for a request that has been deleted after its target.
func (c *controller) notRevoked(p pair, deleted request) events.Problem {
	return events.Problem{
		About:  c.aboutTemplate(p),
		Reason: "KubeconfigNotRevoked",
		Message: fmt.Sprintf("The request %s is deleted, but its token could not be revoked, "+
			"since the target %s has left the fleet. Unless that cluster is destroyed, or you ran `credkeeper leave`, "+
			"the token works until %s. To revoke it, delete the Secret %s in that cluster.",
			p.request().Name, p.target, deleted.expires.UTC().Format(time.RFC3339), deleted.anchor),
	}
}
