package main

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"path"
	"slices"
)

// skippedDirs hold nothing that is written by hand.
var skippedDirs = []string{".git", "bin", "dist"}

// eachFile calls visit with every file of the repository for which wanted is true.
func eachFile(repo fs.FS, wanted func(name string) bool, visit func(name string, content []byte)) error {
	return fs.WalkDir(repo, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains(skippedDirs, name):
			return fs.SkipDir
		case !entry.Type().IsRegular() || !wanted(name):
			return nil
		}
		content, err := fs.ReadFile(repo, name)
		if err != nil {
			return err
		}
		visit(name, content)
		return nil
	})
}

func isGo(name string) bool       { return path.Ext(name) == ".go" }
func isMarkdown(name string) bool { return path.Ext(name) == ".md" }

// goTokens returns the text of each token of one kind, such as each comment, in a Go file.
func goTokens(source []byte, kind token.Token) (texts []string) {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), source, nil, scanner.ScanComments)
	for {
		_, found, text := s.Scan()
		switch found {
		case token.EOF:
			return texts
		case kind:
			texts = append(texts, text)
		}
	}
}
