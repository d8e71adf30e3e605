package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	valuesFile = "deploy/chart/values.yaml"
	alertsFile = "deploy/chart/alerts.yaml"
)

var commentMark = regexp.MustCompile(`(?m)^#`)

// commentAbove returns the comment above a YAML node, which is written in Markdown.
func commentAbove(node *yaml.Node) string {
	return linkPages(commentMark.ReplaceAllString(node.HeadComment, ""))
}

// renderValues lists each value of the chart with its default and the comment above it.
func renderValues(_ context.Context, repo fs.FS) (string, error) {
	content, err := fs.ReadFile(repo, valuesFile)
	if err != nil {
		return "", err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		return "", err
	}
	if len(document.Content) == 0 {
		return "", errors.New(valuesFile + " is empty")
	}
	values := newTable("Value", "Default", "Meaning")
	err = addValues(values, "", document.Content[0])
	return values.String(), err
}

// addValues adds a row for each value in a mapping. A group of values gets a row only if it has a comment.
func addValues(values *table, prefix string, mapping *yaml.Node) error {
	var problems []error
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		name, meaning := prefix+key.Value, commentAbove(key)
		if value.Kind == yaml.MappingNode && len(value.Content) > 0 {
			if meaning != "" {
				values.row("**"+code(name)+"**", "", meaning)
			}
			problems = append(problems, addValues(values, name+".", value))
			continue
		}
		if meaning == "" {
			problems = append(problems, fmt.Errorf("%s: %s needs a comment above it", valuesFile, name))
		}
		written, err := yaml.Marshal(value)
		problems = append(problems, err)
		values.row(code(name), code(strings.TrimSpace(string(written))), meaning)
	}
	return errors.Join(problems...)
}

// renderAlerts lists each alert with the comment above it, which says what the alert means and what to do.
func renderAlerts(_ context.Context, repo fs.FS) (string, error) {
	content, err := fs.ReadFile(repo, alertsFile)
	if err != nil {
		return "", err
	}
	var file struct{ Groups []struct{ Rules []yaml.Node } }
	if err := yaml.Unmarshal(content, &file); err != nil {
		return "", err
	}
	alerts := newTable("Alert", "Severity", "Fires after", "Meaning, and what to do")
	for _, group := range file.Groups {
		for _, node := range group.Rules {
			rule := struct {
				Alert, For string
				Labels     struct{ Severity string }
			}{For: "at once"}
			if err := node.Decode(&rule); err != nil {
				return "", err
			}
			if node.HeadComment == "" {
				return "", fmt.Errorf("%s: %s needs a comment above it", alertsFile, rule.Alert)
			}
			alerts.row(code(rule.Alert), rule.Labels.Severity, rule.For, commentAbove(&node))
		}
	}
	return alerts.String(), nil
}
