package main

import (
	"regexp"
	"strings"
)

// table builds a Markdown table.
type table struct{ strings.Builder }

func newTable(columns ...string) *table {
	t := &table{}
	t.row(columns...)
	t.WriteString(strings.Repeat("|---", len(columns)) + "|\n")
	return t
}

func (t *table) row(cells ...string) {
	for _, cell := range cells {
		t.WriteString("| " + strings.ReplaceAll(strings.Join(strings.Fields(cell), " "), "|", `\|`) + " ")
	}
	t.WriteString("|\n")
}

// code sets each word in code font, with commas between them. It leaves out empty words.
func code(words ...string) string {
	var spans []string
	for _, word := range words {
		if word != "" {
			spans = append(spans, "`"+word+"`")
		}
	}
	return strings.Join(spans, ", ")
}

// escape keeps Markdown from reading plain text, such as a flag's help, as markup.
var escape = strings.NewReplacer("*", `\*`, "<", `\<`).Replace

// docsPath matches a mention of a page by its path from the root of the repository.
var docsPath = regexp.MustCompile(`\bdocs/([\w./-]+\.md(?:#[\w-]+)?)`)

// linkPages turns each mention of a page into a link that works from docs/reference.
func linkPages(text string) string {
	return docsPath.ReplaceAllString(text, "[$1](../$1)")
}
