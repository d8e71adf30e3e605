package target

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"

	"github.com/credkeeper/credkeeper/controllers"
)

// Routes are HTTP handlers, by the pattern under which to serve them.
type Routes map[string]http.Handler

// Spec says how to build one controller.
type Spec struct {
	Name  string
	Build func(controllers.Env) (controllers.Controller, Routes, error)
}

// Check is the status of one controller.
type Check struct {
	Name         string
	Alive, Ready func() error
}

// Group is controllers that act on one cluster, and start and stop together.
type Group struct {
	controllers []controllers.Controller
	checks      []Check
	routes      Routes
}

// NewGroup builds more controllers on the Target's cluster, which are led apart from its own.
// Its error names every controller that cannot be built.
func (t *Target) NewGroup(specs []Spec) (*Group, error) {
	g := &Group{routes: Routes{}}
	var errs []error
	for _, spec := range specs {
		controller, routes, err := spec.Build(t.env)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", spec.Name, err))
			continue
		}
		g.controllers = append(g.controllers, controller)
		g.checks = append(g.checks, Check{Name: spec.Name, Alive: controller.Alive, Ready: controller.Ready})
		maps.Copy(g.routes, routes)
	}
	return g, errors.Join(errs...)
}

// Lead runs the controllers for one term. It returns once the term has ended and none can write any more.
func (g *Group) Lead(term context.Context) {
	var running sync.WaitGroup
	for _, controller := range g.controllers {
		running.Go(func() { controller.Run(term) })
	}
	<-term.Done()
	running.Wait()
}

// Status has one Check for each controller.
func (g *Group) Status() []Check { return g.checks }

// Routes returns the HTTP handlers of all controllers.
func (g *Group) Routes() Routes { return g.routes }
