// Package loop runs controllers. A controller is its watches, its state for one
// term of leadership, and a sync function for each of its worker loops.
package loop

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/quietlog"
)

// Controller implements controllers.Controller. T is its state for one term,
// which is built when the term begins and dropped when it ends.
type Controller[T any] struct {
	env       controllers.Env
	newTerm   func(*events.Reporter) *T
	term      atomic.Pointer[T]
	events    events.Recorder
	loops     []runner[T]
	onTermEnd []func()
}

// runner is a Loop of whichever key type.
type runner[T any] struct {
	run          func(context.Context, *T, *events.Reporter)
	ready, alive func() error
}

// NewController returns a Controller with no loop yet. newTerm gets the term's own Reporter.
func NewController[T any](env controllers.Env, newTerm func(*events.Reporter) *T) *Controller[T] {
	return &Controller[T]{env: env, newTerm: newTerm, events: events.NewRecorder(env.Cluster)}
}

// RecordEventsIn is for a controller whose objects are in another cluster than its Env's. Call it before Run.
func (c *Controller[T]) RecordEventsIn(other events.Cluster) { c.events = events.NewRecorder(other) }

// Term returns the current term's state, or nil between terms.
func (c *Controller[T]) Term() *T { return c.term.Load() }

// Run implements controllers.Controller.
func (c *Controller[T]) Run(ctx context.Context) {
	ctx = quietlog.Context(ctx)
	reporter := c.events.NewReporter()
	term := c.newTerm(reporter)
	c.term.Store(term)
	defer c.term.Store(nil)

	var running sync.WaitGroup
	for _, l := range c.loops {
		running.Go(func() { l.run(ctx, term, reporter) })
	}
	reporter.Run(ctx)
	running.Wait()
	for _, release := range c.onTermEnd {
		release()
	}
}

// OnTermEnd registers a function that releases what a term has started, once its workers have stopped.
func (c *Controller[T]) OnTermEnd(release func()) { c.onTermEnd = append(c.onTermEnd, release) }

// Ready implements controllers.Controller. It stops at one error, because loops that share an informer would repeat it.
func (c *Controller[T]) Ready() error {
	for _, l := range c.loops {
		if err := l.ready(); err != nil {
			return err
		}
	}
	return nil
}

// Alive implements controllers.Controller.
func (c *Controller[T]) Alive() error {
	var errs []error
	for _, l := range c.loops {
		errs = append(errs, l.alive())
	}
	return errors.Join(errs...)
}
