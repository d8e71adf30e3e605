package main

import (
	"errors"
	"fmt"
	"go/token"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
	"k8s.io/apimachinery/pkg/util/sets"
)

// page is what the link check needs of a Markdown file.
type page struct {
	anchors sets.Set[string]
	links   []string
}

// checkLinks reports each relative link in a Markdown file, and each mention of a page in another file, that leads
// to no file or no heading. In Go files it reads only the comments.
func checkLinks(repo fs.FS) error {
	pages := map[string]page{}
	err := eachFile(repo, isMarkdown, func(name string, content []byte) { pages[name] = parsePage(content) })
	if err != nil {
		return err
	}
	var problems []error
	check := func(file, base, link string) {
		if err := follow(repo, pages, base, link); err != nil {
			problems = append(problems, fmt.Errorf("%s: %s: %w", file, link, err))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(pages)) {
		for _, link := range pages[name].links {
			check(name, name, link)
		}
	}
	err = eachFile(repo, func(name string) bool { return !isMarkdown(name) }, func(name string, content []byte) {
		prose := string(content)
		if isGo(name) {
			prose = strings.Join(goTokens(content, token.COMMENT), "\n")
		}
		for _, mention := range docsPath.FindAllString(prose, -1) {
			check(name, "README.md", mention)
		}
	})
	return errors.Join(append(problems, err)...)
}

// follow resolves a link as if it stood in the file base. It accepts any link to another site.
func follow(repo fs.FS, pages map[string]page, base, link string) error {
	parsed, err := url.Parse(link)
	if err != nil || parsed.IsAbs() {
		return err
	}
	target := base
	if parsed.Path != "" {
		target = path.Join(path.Dir(base), parsed.Path)
	}
	if _, err := fs.Stat(repo, target); err != nil {
		return errors.New("no such file")
	}
	if parsed.Fragment != "" && !pages[target].anchors.Has(parsed.Fragment) {
		return errors.New("no such heading")
	}
	return nil
}

func parsePage(source []byte) page {
	parsed := page{anchors: sets.New[string]()}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	eachNode(document, func(node ast.Node) {
		switch node := node.(type) {
		case *ast.Link:
			parsed.links = append(parsed.links, string(node.Destination))
		case *ast.Image:
			parsed.links = append(parsed.links, string(node.Destination))
		case *ast.Heading:
			parsed.anchors.Insert(anchorFor(plainText(node, source), parsed.anchors))
		}
	})
	return parsed
}

func eachNode(node ast.Node, visit func(ast.Node)) {
	visit(node)
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		eachNode(child, visit)
	}
}

// plainText returns a node's text without its markup.
func plainText(node ast.Node, source []byte) string {
	var plain strings.Builder
	eachNode(node, func(node ast.Node) {
		if leaf, ok := node.(*ast.Text); ok {
			plain.Write(leaf.Value(source))
		}
	})
	return plain.String()
}

var notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)

// anchorFor returns the anchor that GitHub gives a heading. A heading that repeats an earlier one gets a number.
func anchorFor(heading string, taken sets.Set[string]) string {
	plain := strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	anchor := plain
	for n := 1; taken.Has(anchor); n++ {
		anchor = fmt.Sprintf("%s-%d", plain, n)
	}
	return anchor
}
