package app

import (
	"context"
	"slices"

	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/app/internal/fleet"
	"github.com/credkeeper/credkeeper/app/internal/rbac"
	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/options"
)

// row is all that the process knows of one controller. The rows are in controllers.go.
// Only name, alias and load are required.
type row struct {
	name, alias  string
	offByDefault bool
	placement    placement

	// precondition says why the controller cannot run under these options, or returns nil.
	precondition func(*options.Options) error
	// needs is the name of another controller, without which this one would do no good.
	needs string
	// requiredBy returns a flag that is set and cannot work without the controller, or "".
	requiredBy func(*options.Options) string
	// homeNeeds says what the controller needs of the home cluster under these options.
	homeNeeds func(*options.Options) homeNeeds
	// narrow fits the controller's part of a copy of the options to one target of a fleet.
	narrow func(*options.Options, fleet.Settings)
	// grants returns the controller's RBAC rules in a target.
	grants func(*options.Options) []rbac.Grant
	// load opens the controller's inputs, once for the process, and returns a builder that holds them.
	load func(host, *options.Options) (builder, error)
}

// placement is where a controller acts, and on which replicas it runs.
type placement int

const (
	// onEachTarget runs on the leader, once for the single target or for each target of a fleet.
	onEachTarget placement = iota
	// atHomeOnEveryReplica acts on the home cluster, and runs on standbys too.
	atHomeOnEveryReplica
	// atHomeUnderLease acts on the home cluster, and runs on the leader alone.
	atHomeUnderLease
)

// homeNeeds is what a controller needs of the home cluster.
type homeNeeds struct {
	// ownCredentials forbids the target to stand in for home, as it otherwise does in a pod with no token.
	ownCredentials bool
	// allNamespaces keeps home from being confined to --target-namespace where it is also the target.
	allNamespaces bool
}

// host is what the process lends to a controller's load.
type host struct {
	// home is the home cluster, with the registry for series that belong to no target.
	home controllers.Env
	// targets is nil without a fleet.
	targets *targets.Directory
	// inPodOfTarget is set if the process runs in a pod of its single target.
	inPodOfTarget bool
	// addTask runs a function for as long as the process, whether or not this replica leads.
	addTask func(func(context.Context))
	// addCheck adds a check to the health endpoints.
	addCheck func(name string, alive, ready func() error)
	// isLockedOut tells whether a fleet's target rejects our credential. It must not be called during load.
	isLockedOut func(target cache.ObjectName) bool
	// runsWithout tells whether a fleet's target runs, and leaves a controller out. The same holds for it.
	runsWithout func(target cache.ObjectName, controller string) bool
}

// builder builds a controller for one cluster, with no I/O.
type builder func(site) (controllers.Controller, target.Routes, error)

// site is the cluster for which a controller is built.
type site struct {
	env controllers.Env
	// options have been narrowed, if the cluster is a target of a fleet.
	options *options.Options
	// member is what the target's Secret says. It is zero outside a fleet.
	member fleet.Settings
}

// loadedController is a controller that is on, with its inputs open.
type loadedController struct {
	row
	build builder
}

// spec returns the recipe by which a target builds the controller.
func (c loadedController) spec(o *options.Options, member fleet.Settings) target.Spec {
	build := func(env controllers.Env) (controllers.Controller, target.Routes, error) {
		return c.build(site{env: env, options: o, member: member})
	}
	return target.Spec{Name: c.name, Build: build}
}

// unmetPrecondition says why the controller cannot run under these options, or returns nil.
func (r row) unmetPrecondition(o *options.Options) error {
	if r.precondition == nil {
		return nil
	}
	return r.precondition(o)
}

// findRow looks a controller up by its name or its alias.
func findRow(rows []row, name string) (found row, exists bool) {
	i := slices.IndexFunc(rows, func(r row) bool { return name == r.name || name == r.alias })
	if i < 0 {
		return row{}, false
	}
	return rows[i], true
}

// homeNeedsOf adds up the needs of all controllers. One that is off counts too, since its flags were given.
func homeNeedsOf(choices []choice, o *options.Options) (all homeNeeds) {
	for _, c := range choices {
		if c.homeNeeds == nil {
			continue
		}
		needs := c.homeNeeds(o)
		all.ownCredentials = all.ownCredentials || needs.ownCredentials
		all.allNamespaces = all.allNamespaces || needs.allNamespaces
	}
	return all
}
