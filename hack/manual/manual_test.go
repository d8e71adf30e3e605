package main

import (
	"context"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func repoOf(files map[string]string) fs.FS {
	repo := fstest.MapFS{}
	for name, content := range files {
		repo[name] = &fstest.MapFile{Data: []byte(content)}
	}
	return repo
}

func problems(err error) []string {
	if err == nil {
		return nil
	}
	return strings.Split(err.Error(), "\n")
}

func TestLinksThatWorkPass(t *testing.T) {
	assert.NoError(t, checkLinks(repoOf(map[string]string{
		"README.md": "# Top\n[a](docs/a.md#1-the---flag-of-kcms-pod) [b](docs/a.md#twice-1) [c](#top) [d](docs)\n" +
			"[e](https://example.com/gone.md) `[in code](gone.md)`\n```\n[in a block](gone.md)\n```",
		"docs/a.md":          "## 1. The `--flag` of KCM's *pod*\n## Twice\n## Twice\n[up](../README.md#top)",
		"deploy/values.yaml": "# See docs/a.md#twice.",
		"main.go":            "package main // See docs/a.md.\nconst notAComment = \"docs/gone.md\"",
	})))
}

func TestBrokenLinksAreReported(t *testing.T) {
	err := checkLinks(repoOf(map[string]string{
		"README.md":          "[a](docs/gone.md) ![b](gone.svg)\n\n| h |\n|---|\n| [c](docs/a.md#comment) |",
		"docs/a.md":          "# Title\n[d](#gone) [e](README.md)\n```sh\n# comment\n```",
		"deploy/values.yaml": "# See docs/gone.md.",
		"main.go":            "package main // See docs/a.md#gone.",
	}))
	assert.Equal(t, []string{
		"README.md: docs/gone.md: no such file",
		"README.md: gone.svg: no such file",
		"README.md: docs/a.md#comment: no such heading",
		"docs/a.md: #gone: no such heading",
		"docs/a.md: README.md: no such file",
		"deploy/values.yaml: docs/gone.md: no such file",
		"main.go: docs/a.md#gone: no such heading",
	}, problems(err))
}

func TestMissingAndInventedNamesAreReported(t *testing.T) {
	err := checkNames(repoOf(map[string]string{
		"app/a.go": `package app // "OnlyInAComment"
			var _ = []string{"RootCAListed", "NotListed", "ConfigMap", "credkeeper.dev/listed", "credkeeper.dev/new",
				"credkeeper_listed_", "credkeeper_new"}`,
		"app/a_test.go":                   `package app; const _ = "OnlyInATest"`,
		"deploy/chart/templates/pod.yaml": "credkeeper.dev/of-chart: 1",
		eventsPage:                        "| `RootCAListed` | x |\n| `MadeUp` | x |",
		annotationsPage:                   "`credkeeper.dev/listed` `credkeeper.dev/made-up`",
		metricsPage:                       "| `credkeeper_listed_total` |",
		permissionsPage: "| `listed` |\n| `made-up` |\n" + section{name: "rules"}.startMarker() +
			"\n| `listed` |\n| `new` |",
	}))
	assert.Equal(t, []string{
		eventsPage + " lacks the Event reason NotListed",
		eventsPage + " has the Event reason MadeUp, and the code does not",
		annotationsPage + " lacks the label or annotation credkeeper.dev/new",
		annotationsPage + " lacks the label or annotation credkeeper.dev/of-chart",
		annotationsPage + " has the label or annotation credkeeper.dev/made-up, and the code does not",
		permissionsPage + " lacks the role new",
		permissionsPage + " has the role made-up, and the code does not",
		metricsPage + " lacks the metric credkeeper_new: see hack/manual/scrape.go",
	}, problems(err))
}

func TestStaleSectionIsReportedUntilRefreshed(t *testing.T) {
	s := section{page: "a.md", name: "rows", render: func(context.Context, fs.FS) (string, error) { return "new", nil }}
	stale := repoOf(map[string]string{"a.md": "before\n" + s.startMarker() + "\nold\n" + endMarker + "\nafter\n"})
	assert.EqualError(t, checkSections(t.Context(), stale, []section{s}), "a.md: the rows are stale: run make generate")

	_, fresh, err := s.refresh(t.Context(), stale)
	require.NoError(t, err)
	assert.Equal(t, "before\n"+s.startMarker()+"\n\nnew\n\n"+endMarker+"\nafter\n", fresh)
	assert.NoError(t, checkSections(t.Context(), repoOf(map[string]string{"a.md": fresh}), []section{s}))

	unmarked := repoOf(map[string]string{"a.md": "old\n" + endMarker})
	assert.ErrorContains(t, checkSections(t.Context(), unmarked, []section{s}), "needs the lines")
}

func TestValuesComeWithTheirComments(t *testing.T) {
	rendered, err := renderValues(t.Context(), repoOf(map[string]string{
		valuesFile: "# A group.\ngroup:\n  # Either | or.\n  # See docs/a.md.\n  list: [\"*\"]\n",
	}))
	require.NoError(t, err)
	assert.Contains(t, rendered, "| **`group`** |  | A group. |\n"+
		"| `group.list` | `[\"*\"]` | Either \\| or. See [a.md](../a.md). |\n")
}

func TestValueOrAlertWithoutCommentIsRefused(t *testing.T) {
	repo := repoOf(map[string]string{
		valuesFile: "# A group.\ngroup:\n  bare: 1\n",
		alertsFile: "groups:\n- rules:\n  # Explained.\n  - alert: First\n  - alert: Bare\n",
	})
	_, err := renderValues(t.Context(), repo)
	assert.ErrorContains(t, err, "group.bare needs a comment")
	_, err = renderAlerts(t.Context(), repo)
	assert.ErrorContains(t, err, "Bare needs a comment")
}
