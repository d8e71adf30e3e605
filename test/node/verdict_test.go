package node

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// verdict is what `credkeeper check-rotation -o json` prints.
type verdict struct {
	Safe     bool
	Warnings []string
	Checks   []checkResult
}

type checkResult struct {
	Name, Status string
	Items        []offender
}

type offender struct{ Name, Problem, Fix string }

// verdictOf runs a command that ends in the flags of check-rotation.
func (n *node) verdictOf(command string) verdict {
	n.t.Helper()
	output, err := n.try(command + " -o json")
	var v verdict
	require.NoError(n.t, json.Unmarshal([]byte(output), &v), "%v", err)
	assert.Equal(n.t, v.Safe, err == nil, "it must exit with 0 exactly if the step is safe: %v", err)
	return v
}

// check returns the result of one check, which is empty if the check did not run.
func (v verdict) check(name string) checkResult {
	for _, result := range v.Checks {
		if result.Name == name {
			return result
		}
	}
	return checkResult{}
}

// String lists the offenders, for the message of a failure.
func (v verdict) String() string {
	var text strings.Builder
	for _, result := range v.Checks {
		for _, item := range result.Items {
			fmt.Fprintf(&text, "%s (%s): %s: %s. Fix: %s\n", result.Name, result.Status, item.Name, item.Problem, item.Fix)
		}
	}
	return text.String()
}

func (r checkResult) names() (names []string) {
	for _, item := range r.Items {
		names = append(names, item.Name)
	}
	return names
}

// locations returns where the offenders are, once each. A location is the first word of an offender's name.
func (r checkResult) locations() (locations []string) {
	for _, item := range r.Items {
		locations = append(locations, item.location())
	}
	slices.Sort(locations)
	return slices.Compact(locations)
}

// at returns the first offender at a location, or an empty offender.
func (r checkResult) at(location string) offender {
	for _, item := range r.Items {
		if item.location() == location {
			return item
		}
	}
	return offender{}
}

func (o offender) location() string {
	word, _, _ := strings.Cut(o.Name, " ")
	return strings.TrimRight(word, ",:")
}
