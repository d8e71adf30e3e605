package kubeadmnode

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// This file changes a node's files so that a power cut does no harm. A step first writes all of its changes to a
// journal, and then replaces one file after another. Whichever step comes next finishes a journal that is left.

const (
	// stateDir holds all that a rotation keeps on the node, until the clean-up removes it.
	stateDir       = "/var/lib/credkeeper"
	journalFile    = stateDir + "/journal.json"
	sealingKeyFile = stateDir + "/sealing.key"
	// replacedPrefix and a rotation's ID name the directory with the files that the rotation has replaced.
	replacedPrefix = "replaced-"

	privateMode fs.FileMode = 0o600
	publicMode  fs.FileMode = 0o644
)

// replacedFile returns where a rotation keeps the content that a file had before.
func replacedFile(rotation, name string) string {
	return path.Join(stateDir, replacedPrefix+rotation, name)
}

// commit makes the changes, after keeping a copy of each file that the rotation replaces for the first time.
func (n *Node) commit(rotation string, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	for _, planned := range changes {
		copied := replacedFile(rotation, planned.Path)
		original, err := n.root.read(planned.Path)
		if err != nil || n.root.mayExist(copied) {
			continue
		}
		if err := n.apply(change{Path: copied, Content: original.content, Mode: privateMode}); err != nil {
			return err
		}
	}
	journal, err := json.Marshal(changes)
	if err != nil {
		return err
	}
	if err := n.apply(change{Path: journalFile, Content: journal, Mode: privateMode}); err != nil {
		return err
	}
	_, err = n.finishJournal()
	return err
}

// finishJournal makes those changes in the journal that have not been made, if there is a journal.
// It spares a file that someone else has changed since the journal was written, and returns the paths of those.
func (n *Node) finishJournal() (spared []string, err error) {
	journal, err := n.root.read(journalFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var changes []change
	if err != nil || json.Unmarshal(journal.content, &changes) != nil {
		return nil, fmt.Errorf("%s cannot be read: remove it, and run the step again", journalFile)
	}
	for _, planned := range changes {
		made := sha256.Sum256(planned.Content)
		if planned.Link != "" {
			made = n.root.digest(planned.Link)
		}
		switch n.root.digest(planned.Path) {
		case planned.Before:
			if err := n.apply(planned); err != nil {
				return nil, err
			}
		case made:
		default:
			spared = append(spared, planned.Path)
		}
	}
	return spared, n.apply(change{Path: journalFile})
}

// apply makes one change atomically, and returns once it is on the disk.
func (n *Node) apply(planned change) error {
	switch {
	case planned.Link != "":
		return n.replace(planned.Path, func(next string) error { return os.Symlink(planned.Link, next) })
	case len(planned.Content) > 0:
		replaced := n.root.localForWrite(planned.Path)
		return n.replace(planned.Path, func(next string) error { return writeLike(next, replaced, planned) })
	}
	return n.replace(planned.Path, nil)
}

// replace has create make a file under another name, and then gives that file its name. With nil it removes the file.
func (n *Node) replace(name string, create func(next string) error) error {
	if err := n.host.beforeWrite(); err != nil {
		return err
	}
	local := n.root.localForWrite(name)
	dir := filepath.Dir(local)
	// The kubelet passes over a manifest whose name begins with a dot.
	next := filepath.Join(dir, "."+filepath.Base(local)+".credkeeper")
	err := errors.Join(os.MkdirAll(dir, 0o700), os.RemoveAll(next))
	switch {
	case err != nil:
	case create == nil:
		err = os.RemoveAll(local)
	default:
		if err = create(next); err == nil {
			err = os.Rename(next, local)
		}
	}
	if err == nil {
		err = syncDir(dir)
	}
	if err != nil {
		_ = os.Remove(next) // On a disk that is full, this gives the space back.
		return fmt.Errorf("writing %s: %w", name, withoutPath(err))
	}
	return nil
}

// localForWrite is local for a path that may not exist yet. It follows the links of all directories that exist.
func (r rootDir) localForWrite(name string) string {
	dir, rest := path.Split(name)
	for dir = path.Clean(dir); !r.mayExist(dir); dir = path.Dir(dir) {
		rest = path.Join(path.Base(dir), rest)
	}
	return r.local(path.Join(r.target(dir), rest))
}

// writeLike writes a new file, with the mode and the owner of the file that it is to replace.
func writeLike(name, replaced string, planned change) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, privateMode)
	if err != nil {
		return err
	}
	mode := planned.Mode
	var ownerErr error
	if model, err := os.Lstat(replaced); err == nil && model.Mode().IsRegular() {
		mode = model.Mode().Perm()
		ownerErr = copyOwner(file, model)
	}
	_, err = file.Write(planned.Content)
	return errors.Join(ownerErr, err, file.Chmod(mode), file.Sync(), file.Close())
}

func syncDir(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
