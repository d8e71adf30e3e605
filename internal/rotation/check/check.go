// Package check decides whether the next step of a CA rotation is safe. It only reads.
package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

// Step is what the operator is about to do.
type Step string

// The steps, in order.
const (
	// Switch gives the API servers certificates from the new CA.
	Switch Step = "switch"
	// Drop removes the old CA from what is published.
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
	// unknown is set if there is no evidence either way.
	unknown bool
}

// Question is what to check.
type Question struct {
	Before Step
	NewCA  *bundle.Bundle
	// OldCA is the CA that nothing may trust any more before Finish. If it is nil, that goes for every CA but NewCA.
	OldCA *bundle.Bundle
	// Settle is how long the kubelets get to deliver a change to their pods.
	Settle          time.Duration
	KubeconfigFiles []string
	// Ignore names the checks to waive.
	Ignore []string
}

// Clients read the cluster.
type Clients struct {
	Cluster  *cluster.Cluster
	Core     corev1client.CoreV1Interface
	Metadata metadata.Interface
	Servers  *apiservers.Prober
	// ReadAtHome gets a Secret from the home cluster. It is called only if kubeconfigs have been issued.
	ReadAtHome func(context.Context, cache.ObjectName) (*corev1.Secret, error)
}

// definition is one check of the checklist.
type definition struct {
	name string
	// steps are those before which the check runs.
	steps []Step
	run   func(*inspection, context.Context) ([]Item, error)
}

func checks() []definition {
	all := []Step{Switch, Drop, Finish}
	return []definition{
		{"namespaces", all, (*inspection).checkNamespaces},
		{"settle", all, (*inspection).checkSettle},
		{"pods", all, (*inspection).checkPods},
		{"nodes", all, (*inspection).checkNodes},
		{"cluster-info", all, (*inspection).checkClusterInfo},
		{"legacy-secrets", all, (*inspection).checkLegacySecrets},
		{"trust-bundles", all, (*inspection).checkTrustBundles},
		{"kubeconfig-files", all, (*inspection).checkKubeconfigFiles},
		{"issued-kubeconfigs", all, (*inspection).checkIssuedKubeconfigs},
		{"api-servers", []Step{Drop, Finish}, (*inspection).checkAPIServers},
		{"extension-apiserver-authentication", []Step{Finish}, (*inspection).checkClientCAs},
	}
}

// CheckNames lists what Question.Ignore may hold.
func CheckNames() (names []string) {
	for _, c := range checks() {
		names = append(names, c.name)
	}
	return names
}

// Check runs each check of the question's step once.
func Check(ctx context.Context, clients Clients, question Question) Report {
	i := &inspection{Question: question, clients: clients, problems: map[bundle.Digest]string{}}
	report := Report{Safe: true}
	for _, c := range checks() {
		if !slices.Contains(c.steps, question.Before) {
			continue
		}
		result := Result{Name: c.name, Status: Ignored, Items: []Item{}}
		if !slices.Contains(question.Ignore, c.name) {
			items, err := c.run(i, ctx)
			if err != nil {
				items = append(items, unreadable(c.name, err))
			}
			slices.SortFunc(items, func(a, b Item) int { return cmp.Compare(a.Name, b.Name) })
			result.Status = statusOf(items)
			result.Items = append(result.Items, items...)
			report.Safe = report.Safe && result.Status == OK
		}
		report.Checks = append(report.Checks, result)
	}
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

// inspection is one run of the checks, with what several of them need.
type inspection struct {
	Question
	clients Clients
	// problems caches problemWith, since most copies of a bundle are the same.
	problems map[bundle.Digest]string
	// namespaces caches readNamespaces.
	namespaces *namespaceStates
}

// problemWith says what is wrong with trusting content at this step, or returns "".
func (i *inspection) problemWith(content string) string {
	digest := bundle.DigestOf(content)
	problem, known := i.problems[digest]
	if known {
		return problem
	}
	if trusted := bundle.Read(content); trusted == nil || !trusted.Contains(i.NewCA) {
		problem = "lacks the new CA"
	} else if i.Before == Finish {
		problem = i.leftoverCA(trusted)
	}
	i.problems[digest] = problem
	return problem
}

// leftoverCA words the problem of a bundle that still has an old CA, or returns "".
func (i *inspection) leftoverCA(trusted *bundle.Bundle) string {
	for _, certificate := range trusted.Certificates {
		if i.isOld(bundle.Fingerprint(certificate)) {
			return fmt.Sprintf("still trusts %s (SHA-256 %.12s)", certificate.Subject, bundle.Fingerprint(certificate))
		}
	}
	return ""
}

// isOld reports whether a CA must be gone before Finish.
func (i *inspection) isOld(fingerprint string) bool {
	if slices.Contains(fingerprints(i.NewCA), fingerprint) {
		return false
	}
	return i.OldCA == nil || slices.Contains(fingerprints(i.OldCA), fingerprint)
}

func fingerprints(b *bundle.Bundle) (all []string) {
	for _, certificate := range b.Certificates {
		all = append(all, bundle.Fingerprint(certificate))
	}
	return all
}

// wantedCAs names, for a message, the CAs that must be trusted at this step.
func (i *inspection) wantedCAs() string {
	if i.Before == Finish {
		return "the new CA without the old"
	}
	return "both CAs"
}
