package released

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

// reasonLiteral matches a string literal in the form of an Event's reason, such as "RootCAHeld".
var reasonLiteral = regexp.MustCompile(`^"[A-Z][a-z]+[A-Z][A-Za-z]*"$`)

// Each reason must be a string literal somewhere in the product's code. A comment or a test does not count.
// When an Event is sent is for the tests of its controller to show.
func TestReleasedEventReasons(t *testing.T) {
	var literals []string
	visit := func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "testing" || entry.Name() == "testdata"):
			return fs.SkipDir
		case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
			literals = append(literals, reasonLiteralsIn(t, path)...)
		}
		return nil
	}
	for _, dir := range []string{"app", "controllers", "internal"} {
		expect.NoError(t, filepath.WalkDir(filepath.Join("../../..", dir), visit))
	}
	ExpectKept(t, "event-reasons", literals)
}

func reasonLiteralsIn(t *testing.T, path string) (literals []string) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	expect.NoError(t, err)
	for node := range ast.Preorder(file) {
		if literal, ok := node.(*ast.BasicLit); ok && reasonLiteral.MatchString(literal.Value) {
			literals = append(literals, strings.Trim(literal.Value, `"`))
		}
	}
	return literals
}
