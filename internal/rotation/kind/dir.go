package kind

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
)

const newKeyFile = "new.key"

// Dir is the driver's directory for one kind. Until the control planes have it, the new private key is only here.
type Dir struct {
	// Old is zero and New is nil until Fill has been called, in this run or an earlier one.
	Old pki.Root
	New *Next

	kind nodestep.Kind
	path string
}

// OpenDir reads a kind's part of --dir, which need not exist yet. The cluster's CA has --dir itself, and each other
// kind has a directory of its name in there.
func OpenDir(top string, kind nodestep.Kind) (*Dir, error) {
	d := &Dir{kind: kind, path: top}
	if !kind.IsClusterCA() {
		d.path = filepath.Join(top, string(kind))
	}
	oldFile, newFile := d.publicFiles()
	// The old credential is written last, so a directory without that file was never used.
	if _, err := os.Stat(d.File(oldFile)); errors.Is(err, fs.ErrNotExist) {
		return d, nil
	}
	var oldPEM, newPEM, keyPEM []byte
	for name, content := range map[string]*[]byte{oldFile: &oldPEM, newFile: &newPEM, newKeyFile: &keyPEM} {
		var err error
		if *content, err = d.Read(name); err != nil {
			return nil, err
		}
	}
	old, oldErr := pki.DecodeRoot(oldPEM)
	next, newErr := pki.DecodeRoot(newPEM)
	key, keyErr := pki.ParseKey(keyPEM)
	if errors.Join(oldErr, newErr, keyErr) != nil || !next.Matches(key) {
		return nil, fmt.Errorf("%s, %s or %s in %s is damaged: restore them", oldFile, newFile, newKeyFile, d.path)
	}
	d.Old, d.New = old, &Next{Root: next, Key: key, KeyPEM: keyPEM}
	return d, nil
}

func (d *Dir) publicFiles() (oldFile, newFile string) {
	if d.kind == nodestep.AccountKey {
		return "old.pub", "new.pub"
	}
	return "old.crt", "new.crt"
}

// String returns the directory's path.
func (d *Dir) String() string { return d.path }

// File returns the path of one of the directory's files.
func (d *Dir) File(name string) string { return filepath.Join(d.path, name) }

// IsFilled reports whether the directory has the two credentials of a rotation.
func (d *Dir) IsFilled() bool { return d.New != nil }

// Record returns the record of the directory's rotation, as it is before the first phase.
func (d *Dir) Record() *rotation.Record {
	const idLength = 12
	return &rotation.Record{
		Kind: string(d.kind),
		ID:   d.New.Hash()[:idLength],
		Old:  string(d.Old.PEM()),
		New:  string(d.New.PEM()),
	}
}

// RecordFrom returns a record if the nodes show that the directory's rotation is under way, and otherwise nil.
// That is how a rotation goes on whose ConfigMap was deleted, or was lost in a restore.
func (d *Dir) RecordFrom(nodes []*rotation.Node) *rotation.Record {
	if !d.IsFilled() {
		return nil
	}
	record := d.Record()
	hasBegun := func(node *rotation.Node) bool {
		return node.Fresh && node.Report.Rotation != nil && slices.Contains(node.Report.Rotation.IDs, record.ID)
	}
	if !slices.ContainsFunc(nodes, hasBegun) {
		return nil
	}
	// How far it has come is not known, so an undo must look at every phase.
	record.Reached = string(nodestep.Drop)
	return record
}

// Fill stores the two credentials, and any further files by their names.
func (d *Dir) Fill(old pki.Root, next *Next, further map[string][]byte) error {
	if err := d.checkUnused(next); err != nil {
		return err
	}
	oldFile, newFile := d.publicFiles()
	contents := map[string][]byte{newKeyFile: next.KeyPEM, newFile: next.PEM()}
	maps.Copy(contents, further)
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return err
	}
	for name, content := range contents {
		if err := d.Write(name, content); err != nil {
			return err
		}
	}
	if err := d.Write(oldFile, old.PEM()); err != nil {
		return err
	}
	d.Old, d.New = old, next
	return nil
}

// checkUnused fails if Fill would overwrite another credential than next.
func (d *Dir) checkUnused(next *Next) error {
	const inTheWay = "%s exists, and would be overwritten: name it in the flags for the new %s, or remove it"
	if content, err := d.Read(newKeyFile); err == nil {
		if key, err := pki.ParseKey(content); err != nil || !next.Matches(key) {
			return fmt.Errorf(inTheWay, d.File(newKeyFile), d.kind.Noun())
		}
	}
	_, newFile := d.publicFiles()
	if content, err := d.Read(newFile); err == nil {
		if root, err := pki.DecodeRoot(content); err != nil || !next.SameKey(root) {
			return fmt.Errorf(inTheWay, d.File(newFile), d.kind.Noun())
		}
	}
	return nil
}

// Read returns one of the directory's files.
func (d *Dir) Read(name string) ([]byte, error) {
	content, err := files.Read(d.File(name), files.MaxPEM)
	if err != nil {
		return nil, fmt.Errorf("%w: restore the rotation's directory, or name an empty one for a new rotation", err)
	}
	return content, nil
}

// Write replaces a file in one step, and returns once it is on the disk. With no content it removes the file.
func (d *Dir) Write(name string, content []byte) error {
	if len(content) == 0 {
		return os.RemoveAll(d.File(name))
	}
	next, err := os.CreateTemp(d.path, "."+name)
	if err != nil {
		return err
	}
	_, err = next.Write(content)
	if err := errors.Join(err, next.Sync(), next.Close()); err != nil {
		return errors.Join(err, os.Remove(next.Name()))
	}
	if err := os.Rename(next.Name(), d.File(name)); err != nil {
		return err
	}
	dir, err := os.Open(d.path)
	if err != nil {
		return err
	}
	_ = dir.Sync() // Not every system can sync a directory.
	return dir.Close()
}
