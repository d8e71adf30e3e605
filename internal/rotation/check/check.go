// Package check decides whether the next step in the rotation of a root credential is safe. It stores nothing.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// Step is what the operator is about to do.
type Step string

// The steps, in order.
const (
	// Switch puts the new credential to use: servers get certificates from the new CA, or sign with the new key.
	Switch Step = "switch"
	// Reissue replaces the tokens of the old service-account key. The rotation of a CA has no such step.
	Reissue Step = "reissue"
	// Drop ends the trust in the old credential.
	Drop Step = "drop"
	// Finish declares the rotation over.
	Finish Step = "finish"
)

// Status is the outcome of one check.
type Status string

// The outcomes. Only OK and Ignored are safe.
const (
	OK      Status = "ok"
	Blocked Status = "blocked"
	Unknown Status = "unknown"
	Ignored Status = "ignored"
)

// Report is the outcome of all checks, and the JSON of `credkeeper check-rotation`.
type Report struct {
	Safe   bool     `json:"safe"`
	Checks []Result `json:"checks"`
	// Warnings do not keep the step from being safe.
	Warnings []string `json:"warnings"`
	// BlindSpots say what the checks could not have seen.
	BlindSpots []string `json:"blindSpots"`
}

// Result is the outcome of one check.
type Result struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Items  []Item `json:"items"`
}

// Item is one object that blocks the step, or one that could not be judged.
type Item struct {
	Name    string `json:"name"`
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
	// Restart is set if restarting a workload now is the fix, and Wait if waiting that long is.
	Restart *Restart      `json:"-"`
	Wait    time.Duration `json:"-"`
	// NextPod is the first by name of that workload's stale pods on nodes that are up.
	NextPod string `json:"-"`
	// Refill is set for the Secret of a legacy token, if having that token signed anew is the fix.
	Refill *cache.ObjectName `json:"-"`
	// unknown is set if there is no evidence either way.
	unknown bool
}

// Restart is a Deployment, StatefulSet or DaemonSet whose pods must be created after a time.
type Restart struct {
	// Kind is in lower case.
	Namespace, Kind, Name string
	After                 time.Time
}

// Question is what to check.
type Question struct {
	Kind   nodestep.Kind
	Before Step
	// NewCA is nil for the service-account key.
	NewCA *bundle.Bundle
	// OldCA is the CA that nothing may trust any more before Finish. If it is nil, that goes for every CA but NewCA.
	OldCA *bundle.Bundle
	// NewKey and OldKey take the place of the two CAs, as the IDs of service-account keys.
	NewKey, OldKey string
	// JWKSSettle is how long outsiders may keep a copy of the service-account keys.
	JWKSSettle time.Duration
	// SwitchedAt is when the last API server began to sign with the new key. It defaults to the last start of any.
	SwitchedAt time.Time
	// APIServices are those that must answer, in a rotation of the front proxy's CA.
	APIServices []string
	// Settle is how long the kubelets get to deliver a change to their pods.
	Settle          time.Duration
	KubeconfigFiles []string
	// AuditLogs may be nil.
	AuditLogs *auditlog.Logs
	// MaxReportAge is how long a node's report counts as evidence.
	MaxReportAge time.Duration
	// ProviderManagedNodes vouches for the nodes that have no report and were created during the rotation.
	ProviderManagedNodes bool
	// ExceptDownNodes leaves out the nodes that are down, with their certificates and their pods.
	ExceptDownNodes bool
	// Ignore names the checks to waive.
	Ignore []string
}

// Clients read the cluster, and the home cluster that holds credentials for it.
type Clients struct {
	inventory.Clients
	Cluster *cluster.Cluster
	// OwnCertificate is the PEM of the client certificate by which these clients authenticate, if they use one.
	OwnCertificate []byte
	// OwnKey is the ID of the key that has signed their token, if they use one.
	OwnKey string
	// Home is nil if the cluster is its own home.
	Home *Home
}

// Home is the cluster in which a daemon keeps kubeconfigs for the cluster that is checked.
type Home struct {
	// Either Core is set, or Err says why there is no client.
	Core corev1client.CoreV1Interface
	Err  error
	// Guessed is set if the operator did not name this cluster as home. It then counts only if an anchor names it.
	Guessed bool
	// FleetNamespaces are read if reading the Secrets of all namespaces is forbidden.
	FleetNamespaces []string
}

// ValidateIgnore fails for each name in Question.Ignore that is no check of some kinds of rotation.
func (q Question) ValidateIgnore(kinds ...nodestep.Kind) error {
	var errs []error
	known := CheckNames(kinds...)
	for _, name := range q.Ignore {
		if !slices.Contains(known, name) {
			errs = append(errs,
				fmt.Errorf("--ignore: there is no check %q: choose among %s", name, strings.Join(known, ", ")))
		}
	}
	return errors.Join(errs...)
}

// Check runs each check of the question's step once.
func Check(ctx context.Context, clients Clients, question Question) Report {
	return runChecks(ctx, clients, question, checksOf(question.Kind))
}

func runChecks(ctx context.Context, clients Clients, question Question, checks []definition) Report {
	i := newInspection(ctx, clients, question)
	report := Report{Safe: true}
	for _, c := range checks {
		if !slices.Contains(c.steps, question.Before) {
			continue
		}
		result := Result{Name: c.name, Status: Ignored, Items: []Item{}}
		if !slices.Contains(question.Ignore, c.name) {
			items, err := c.run(i, ctx)
			if err != nil {
				items = append(items, unreadable(c.name, err))
			}
			slices.SortStableFunc(items, func(a, b Item) int { return cmp.Compare(a.Name, b.Name) })
			result.Status = statusOf(items)
			result.Items = append(result.Items, items...)
			report.Safe = report.Safe && result.Status == OK
		}
		report.Checks = append(report.Checks, result)
	}
	if question.Kind.IsClusterCA() {
		i.warnOfCAs()
	}
	report.Warnings, report.BlindSpots = i.warnings, i.blindSpots()
	return report
}

func statusOf(items []Item) Status {
	switch {
	case len(items) == 0:
		return OK
	case slices.ContainsFunc(items, func(item Item) bool { return !item.unknown }):
		return Blocked
	}
	return Unknown
}

func unreadable(name string, err error) Item {
	return Item{
		Name:    name,
		Problem: fmt.Sprintf("could not be read: %v", err),
		Fix:     "make it readable, or check it yourself and pass --ignore",
		unknown: true,
	}
}
