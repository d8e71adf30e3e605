package auditlog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"golang.org/x/term"
)

// stdinPath is the path that stands for the standard input.
const stdinPath = "-"

// Logs is a set of audit logs in kube-apiserver's JSON format, each plain or gzipped.
type Logs struct {
	// Paths are files or pipes. "-" stands for Stdin.
	Paths []string
	Stdin io.Reader
	// Progress, if set, is told now and then how much Read has read. The total is 0 if it is unknown.
	Progress func(doneBytes, totalBytes int64)

	mu sync.Mutex
	// All logs share one tally, so that its limits hold for any number of logs.
	tally   tally
	results map[string]result
}

// result is what is remembered of the last reading of one log.
type result struct {
	// final is true of a stream, which cannot be read again.
	final bool
	// version is the state of a file before it was read, or nil if the reading must be repeated.
	version fs.FileInfo
	gaps    []string
}

// Validate checks that each log can be read. It takes nothing from a pipe.
func (l *Logs) Validate() error {
	var problems []error
	for i, path := range l.Paths {
		switch {
		case path != stdinPath:
			problems = append(problems, validateFile(path))
		case slices.Contains(l.Paths[:i], stdinPath):
			problems = append(problems, errors.New(`"-" is given twice, but the standard input can be read only once`))
		case l.Stdin == nil || isTerminal(l.Stdin):
			problems = append(problems, errors.New(`"-" stands for the standard input, but nothing is piped in: `+
				"pipe a log in, or name its file"))
		}
	}
	return errors.Join(problems...)
}

func isTerminal(input io.Reader) bool {
	file, isFile := input.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

func validateFile(path string) error {
	if path == "" {
		return errors.New(`the path is empty: name a file, or "-" for the standard input`)
	}
	info, err := os.Stat(path)
	if err == nil && info.Mode().IsRegular() {
		err = tryOpen(path)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s does not exist: name the file that kube-apiserver's --audit-log-path names, "+
			"or a copy of it", path)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf(`%s may not be read by this user: pipe it in with sudo cat, and give "-"`, path)
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory: name each log in it", path)
	case info.Mode()&fs.ModeDevice != 0:
		return fmt.Errorf("%s is a device: name a file or a pipe", path)
	}
	return nil
}

func tryOpen(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

// Read sums up the logs. Whatever it cannot read becomes a Gap, also when ctx ends.
//
// A later call reads only the files that have changed, and adds to what earlier calls saw. A caller is thus not
// forgotten when the API server rotates its log. The standard input and pipes are read once.
func (l *Logs) Read(ctx context.Context) Usage {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.results == nil {
		l.results = map[string]result{}
	}
	var paths []string
	var due []source
	for _, path := range l.Paths {
		if slices.Contains(paths, path) {
			continue
		}
		paths = append(paths, path)
		log := findSource(path, l.Stdin)
		last := l.results[path]
		if !last.final && !log.isVersion(last.version) {
			due = append(due, log)
		}
	}

	progress := &meter{report: l.Progress, total: totalSize(due)}
	for _, log := range due {
		l.results[log.path] = l.readOne(ctx, log, progress)
	}
	progress.flush()

	usage := Usage{Callers: l.tally.callers()}
	for _, path := range paths {
		for _, reason := range l.results[path].gaps {
			usage.Gaps = append(usage.Gaps, Gap{Log: path, Reason: reason})
		}
	}
	return usage
}

func (l *Logs) readOne(ctx context.Context, log source, progress *meter) result {
	content, err := log.open(ctx)
	if err != nil {
		return result{gaps: []string{explain(err)}}
	}
	defer func() { _ = content.Close() }()
	metered := &meteredReader{ctx: ctx, input: content, meter: progress}
	read := result{final: log.isStream(), gaps: readContent(metered, log.path, &l.tally)}
	if !metered.failed {
		read.version = log.info
	}
	return read
}
