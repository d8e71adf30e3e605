package kubeadmnode

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// rootDir is the directory that stands for the node's "/". No path and no symbolic link leads out of it.
type rootDir string

// maxLinks is how many symbolic links Linux follows in one path.
const maxLinks = 40

// location is where a path leads.
type location struct {
	// target is the path on the node, free of symbolic links.
	target string
	// linksChanged is when any link on the way last changed. It is zero if there is none.
	linksChanged time.Time
}

// local returns the name under which this process opens a path that has no symbolic links.
func (r rootDir) local(name string) string {
	return filepath.Join(string(r), filepath.FromSlash(path.Join("/", name)))
}

// locate follows the symbolic links in a path as the node itself would.
func (r rootDir) locate(name string) (location, error) {
	found := location{target: "/"}
	remaining := strings.Split(name, "/")
	for links := 0; len(remaining) > 0; {
		next := path.Join(found.target, remaining[0])
		remaining = remaining[1:]
		if next == "/" {
			found.target = next // The root itself may be a link, as /proc/1/root is.
			continue
		}
		info, err := os.Lstat(r.local(next))
		if err != nil {
			return location{}, withoutPath(err)
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			found.target = next
			continue
		}
		links++
		if links > maxLinks {
			return location{}, errors.New("its symbolic links form a loop")
		}
		destination, err := os.Readlink(r.local(next))
		if err != nil {
			return location{}, withoutPath(err)
		}
		if path.IsAbs(destination) {
			found.target = "/"
		}
		found.linksChanged = later(found.linksChanged, statusChanged(info))
		remaining = append(strings.Split(destination, "/"), remaining...)
	}
	return found, nil
}

// target returns where a path leads, or the path itself if it leads nowhere.
func (r rootDir) target(name string) string {
	found, err := r.locate(name)
	if err != nil {
		return name
	}
	return found.target
}

// mayExist is false only for a path that is known to lead nowhere.
func (r rootDir) mayExist(name string) bool {
	_, err := r.locate(name)
	return !errors.Is(err, fs.ErrNotExist)
}

func (r rootDir) isDir(name string) bool {
	found, err := r.locate(name)
	if err != nil {
		return false
	}
	info, err := os.Stat(r.local(found.target))
	return err == nil && info.IsDir()
}

// list returns the sorted names in a directory.
func (r rootDir) list(dir string) ([]string, error) {
	found, err := r.locate(dir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(r.local(found.target))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, withoutPath(err)
}

// walk visits the files below a directory in the order of their names, and returns the directories that it could not
// read. It follows symbolic links, but enters no directory twice.
func (r rootDir) walk(dir string, visit func(name string)) (failures []nodereport.Failure) {
	entered := map[string]bool{}
	var enter func(dir string)
	enter = func(dir string) {
		if entered[r.target(dir)] {
			return
		}
		entered[r.target(dir)] = true
		names, err := r.list(dir)
		if err != nil {
			failures = append(failures, nodereport.Failure{Path: dir, Reason: err.Error()})
		}
		for _, base := range names {
			if name := path.Join(dir, base); r.isDir(name) {
				enter(name)
			} else {
				visit(name)
			}
		}
	}
	enter(dir)
	return failures
}

// textFile is a file that has been read.
type textFile struct {
	location
	content []byte
	// changed is when the file, or a link that leads to it, last changed.
	changed time.Time
}

var errNotRegular = errors.New("it is not a regular file")

// read returns a regular file. Its errors neither name nor quote the file.
func (r rootDir) read(name string) (textFile, error) {
	found, err := r.locate(name)
	if err != nil {
		return textFile{}, err
	}
	local := r.local(found.target)
	info, err := os.Stat(local)
	switch {
	case err != nil:
		return textFile{}, withoutPath(err)
	case !info.Mode().IsRegular():
		return textFile{}, errNotRegular
	case info.Size() > files.MaxKubeconfig:
		return textFile{}, fmt.Errorf("it is larger than %d MiB", files.MaxKubeconfig>>20)
	}
	content, err := files.Read(local, files.MaxKubeconfig)
	if err != nil {
		return textFile{}, withoutPath(err)
	}
	// The time is taken after the content, so that new content never comes with an old time.
	info, err = os.Stat(local)
	if err != nil {
		return textFile{}, withoutPath(err)
	}
	return textFile{location: found, content: content, changed: later(found.linksChanged, lastChange(info))}, nil
}

// lastChange returns when a file last changed. The modification time alone is not enough, since `cp -p` and `mv`
// keep an old one. One in the future is left out, since no restart could ever be later.
func lastChange(info fs.FileInfo) time.Time {
	if info.ModTime().After(time.Now()) {
		return statusChanged(info)
	}
	return later(info.ModTime(), statusChanged(info))
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// withoutPath drops the local path from an error, since a report names the path on the node.
func withoutPath(err error) error {
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
		return pathErr.Err
	}
	return err
}

// absolute resolves a path that a file in dir has named. The empty path stays empty.
func absolute(dir, name string) string {
	switch {
	case name == "":
		return ""
	case path.IsAbs(name):
		return path.Clean(name)
	}
	return path.Join(dir, name)
}

// within reports whether a clean path is dir itself, or lies below it.
func within(dir, name string) bool {
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}
