package waitrootca

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/printable"
	"github.com/credkeeper/credkeeper/internal/published"
)

// refusalGrace is how long 401 and 403 are retried. An API server that is starting answers 403 to RBAC users.
const refusalGrace = 20 * time.Second

// waiter surveys the namespaces until all hold the wanted bundle. It is for one wait.
type waiter struct {
	reader published.Reader
	// namespace is empty for all.
	namespace string
	wanted    *bundle.Bundle
	progress  *cli.Progress

	// behind names the stragglers of the last survey that succeeded, and failure is set if a later one failed.
	behind, failure error
	// refusedSince is when the present run of 401s and 403s began, or zero.
	refusedSince time.Time
}

func (w *waiter) wait(ctx context.Context, timeout time.Duration) error {
	defer w.progress.End()
	cli.Poller{Timeout: timeout, MinPause: time.Second}.Until(ctx, w.attempt)
	return errors.Join(w.behind, w.failure)
}

func (w *waiter) attempt(ctx context.Context) (done bool) {
	started := time.Now()
	survey, err := w.reader.Survey(ctx, w.namespace)
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		w.refusedSince = cmp.Or(w.refusedSince, started)
		if time.Since(w.refusedSince) >= refusalGrace {
			w.behind, w.failure = nil, err
			return true
		}
	} else {
		w.refusedSince = time.Time{}
	}
	if err != nil {
		// The API server restarts during a rotation, so a failure does not end the wait.
		// A survey that the timeout has cut short is worth naming only if none has succeeded.
		if ctx.Err() == nil || w.behind == nil {
			w.failure = fmt.Errorf("the last look failed: %w", err)
		}
		return false
	}

	stragglers := survey.Stragglers(w.wanted)
	w.progress.Update(survey.Namespaces()-len(stragglers), survey.Namespaces())
	w.behind, w.failure = nil, nil
	if len(stragglers) == 0 {
		return true
	}
	w.behind = fmt.Errorf("%d of %d namespaces are still behind: %s",
		len(stragglers), survey.Namespaces(), printable.Abridge(stragglers.Strings(), cli.MaxNames))
	return false
}
