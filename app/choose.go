package app

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/options"
)

// choice is whether one controller runs.
type choice struct {
	row
	// offBecause says why the controller does not run. It is empty if the controller does.
	offBecause string
}

func (c choice) isOn() bool { return c.offBecause == "" }

// choose applies --controllers to the table, and returns a choice for every row.
func choose(o *options.Options) ([]choice, error) {
	rows := table()
	named, all, errs := parseControllers(o.Generic.Controllers, rows)

	var choices []choice
	for _, r := range rows {
		c := choice{row: r}
		on, isNamed := named[r.name]
		unmet := r.unmetPrecondition(o)
		switch {
		case isNamed && !on:
			c.offBecause = "--controllers turns it off"
		case !isNamed && (!all || r.offByDefault):
			c.offBecause = "--controllers does not name it"
		case unmet != nil && isNamed:
			errs = append(errs, fmt.Errorf(
				"--controllers: %s cannot run because %w: change that, or leave the controller out", r.name, unmet))
		case unmet != nil:
			c.offBecause = unmet.Error()
		}
		if !c.isOn() && r.requiredBy != nil && r.requiredBy(o) != "" {
			errs = append(errs, fmt.Errorf(
				"%s: it needs %s, which is off because %s", r.requiredBy(o), r.name, c.offBecause))
		}
		choices = append(choices, c)
	}
	errs = append(errs, unmetNeeds(choices)...)
	if len(errs) > 0 {
		return choices, errors.Join(errs...)
	}
	return choices, requireSomeWork(choices, o)
}

// unmetNeeds names each controller that is on while a controller that it needs is off.
func unmetNeeds(choices []choice) (errs []error) {
	for _, c := range choices {
		for _, other := range choices {
			if c.isOn() && c.needs == other.name && !other.isOn() {
				errs = append(errs, fmt.Errorf(
					"--controllers: %s needs %s, which is off because %s", c.name, other.name, other.offBecause))
			}
		}
	}
	return errs
}

// requireSomeWork fails if the daemon, or its fleet, would have nothing to do.
func requireSomeWork(choices []choice, o *options.Options) error {
	runsOnTargets := func(c choice) bool { return c.isOn() && c.placement == onEachTarget }
	switch {
	case !slices.ContainsFunc(choices, choice.isOn):
		return errors.New("--controllers: this leaves no controller to run: add '*' or a name")
	case o.Fleet.Enabled() && !slices.ContainsFunc(choices, runsOnTargets):
		return errors.New("--controllers: this leaves no controller to run on the fleet's targets: add '*' or a name")
	}
	return nil
}

// parseControllers reads the items of --controllers. named tells, by full name, whether each
// controller that they mention is turned on or off. all is set if they include '*'.
func parseControllers(items []string, rows []row) (named map[string]bool, all bool, errs []error) {
	named = map[string]bool{}
	for _, item := range items {
		item = strings.TrimSpace(item)
		if item == "*" {
			all = true
			continue
		}
		name, off := strings.CutPrefix(item, "-")
		r, found := findRow(rows, name)
		if !found {
			errs = append(errs, fmt.Errorf("--controllers: there is no controller %q. %s", name, describeControllers()))
			continue
		}
		if wasOn, repeated := named[r.name]; repeated && wasOn == off {
			errs = append(errs, fmt.Errorf("--controllers: %s is turned both on and off: keep one", r.name))
		}
		named[r.name] = !off
	}
	return named, all, errs
}

func describeControllers() string {
	var names []string
	for _, r := range table() {
		note := r.alias
		if r.offByDefault {
			note += "; off by default"
		}
		names = append(names, fmt.Sprintf("%s (%s)", r.name, note))
	}
	return "The names, with their aliases: " + strings.Join(names, ", ") + "."
}
