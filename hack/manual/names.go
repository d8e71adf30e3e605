package main

import (
	"errors"
	"fmt"
	"go/token"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
)

const (
	eventsPage      = "docs/reference/events.md"
	annotationsPage = "docs/reference/annotations.md"
	metricsPage     = "docs/reference/metrics.md"
	permissionsPage = "docs/reference/permissions.md"
)

var (
	// Reasons reach the recorder through many helpers, so they are known by their shape: a string that is two or
	// more capitalized words, and neither a Kubernetes kind nor listed in notReasons.
	reasonLiteral = regexp.MustCompile(`^"((?:[A-Z]+[a-z]+){2,})"$`)
	notReasons    = []string{
		"AuthInfo", "ClientWatchDecoding", "ClusterConfiguration", "ConfigMaps", "ContainerCreating",
		"CredkeeperRotation", "KubeletConfiguration", "PartialObjectMetadata", "PartialObjectMetadataList",
	}

	keyName       = regexp.MustCompile(`(credkeeper\.dev/[a-z0-9-]+)`)
	metricLiteral = regexp.MustCompile(`^"(` + ownPrefix + `\w+)"$`)
	// rowName matches the name in code font that starts a row of a table.
	rowName = regexp.MustCompile("(?m)^\\| `([^`]+)`")
)

// checkNames holds the pages that are written by hand to the names in the code.
func checkNames(repo fs.FS) error {
	var literals, templates []string
	err := eachFile(repo, isProduct, func(name string, content []byte) {
		if isGo(name) {
			literals = append(literals, goTokens(content, token.STRING)...)
		} else {
			templates = append(templates, string(content))
		}
	})
	if err != nil {
		return err
	}
	pages := map[string]string{}
	err = eachFile(repo, isMarkdown, func(name string, content []byte) { pages[name] = string(content) })
	if err != nil {
		return err
	}

	reasons := find(reasonLiteral, literals...).Delete(notReasons...)
	for kind := range scheme.Scheme.AllKnownTypes() {
		reasons.Delete(kind.Kind)
	}
	keys := find(keyName, slices.Concat(literals, templates)...)
	// The page explains each role by hand, above the generated list of rules.
	explained, generated, _ := strings.Cut(pages[permissionsPage], section{name: "rules"}.startMarker())
	return errors.Join(
		compare(eventsPage, "Event reason", reasons, find(rowName, pages[eventsPage])),
		compare(annotationsPage, "label or annotation", keys, find(keyName, pages[annotationsPage])),
		compare(permissionsPage, "role", find(rowName, generated), find(rowName, explained)),
		checkMetricsScraped(find(metricLiteral, literals...), pages[metricsPage]),
	)
}

// isProduct reports whether a file is part of the daemon or of the chart's templates.
func isProduct(name string) bool {
	for _, dir := range []string{"examples/", "hack/", "internal/testing/", "test/"} {
		if strings.HasPrefix(name, dir) {
			return false
		}
	}
	return strings.HasPrefix(name, "deploy/chart/templates/") || isGo(name) && !strings.HasSuffix(name, "_test.go")
}

// find returns the first group of each match in texts.
func find(pattern *regexp.Regexp, texts ...string) sets.Set[string] {
	found := sets.New[string]()
	for _, text := range texts {
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			found.Insert(match[1])
		}
	}
	return found
}

func compare(page, kind string, inCode, onPage sets.Set[string]) error {
	var problems []error
	for _, name := range sets.List(inCode.Difference(onPage)) {
		problems = append(problems, fmt.Errorf("%s lacks the %s %s", page, kind, name))
	}
	for _, name := range sets.List(onPage.Difference(inCode)) {
		problems = append(problems, fmt.Errorf("%s has the %s %s, and the code does not", page, kind, name))
	}
	return errors.Join(problems...)
}

// checkMetricsScraped finds a metric that the generated list lacks because scrapeBothModes does not turn it on.
// A name in the code may be a prefix that several metrics share.
func checkMetricsScraped(names sets.Set[string], page string) error {
	var problems []error
	for _, name := range sets.List(names) {
		if !strings.Contains(page, "| `"+name) {
			problems = append(problems,
				fmt.Errorf("%s lacks the metric %s: see hack/manual/scrape.go", metricsPage, name))
		}
	}
	return errors.Join(problems...)
}
