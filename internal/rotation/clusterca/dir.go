package clusterca

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
)

// The files of a Dir. The two credentials each hold a client certificate and its key.
const (
	oldCAFile    = "old.crt"
	newCAFile    = "new.crt"
	newKeyFile   = "new.key"
	oldAdminFile = "old-admin.pem"
	newAdminFile = "new-admin.pem"
	adminFile    = "admin.conf"
)

// Dir is the driver's directory. Until the control planes have it, the new CA's key is only here.
type Dir struct {
	path string
	// oldCA is nil until Fill has been called, in this run or an earlier one.
	oldCA, newCA *x509.Certificate
	newKey       []byte
	// oldAdmin is empty if the operator's credential is no certificate from the old CA.
	oldAdmin, newAdmin []byte
}

// OpenDir reads a directory, which need not exist yet.
func OpenDir(path string) (*Dir, error) {
	d := &Dir{path: path}
	// old.crt is written last, so a directory without that file was never used.
	if _, err := os.Stat(d.file(oldCAFile)); errors.Is(err, fs.ErrNotExist) {
		return d, nil
	}
	var oldPEM, newPEM []byte
	for name, content := range map[string]*[]byte{
		oldCAFile: &oldPEM, newCAFile: &newPEM, newKeyFile: &d.newKey, newAdminFile: &d.newAdmin,
	} {
		var err error
		if *content, err = files.Read(d.file(name), files.MaxPEM); err != nil {
			return nil, fmt.Errorf("%w: restore the rotation's directory, or name an empty one for a new rotation", err)
		}
	}
	d.oldAdmin, _ = files.Read(d.file(oldAdminFile), files.MaxPEM) // Not every rotation has this file.
	oldCA, newCA := bundle.Read(string(oldPEM)), bundle.Read(string(newPEM))
	key, err := pki.ParseKey(d.newKey)
	if oldCA == nil || newCA == nil || err != nil || !pki.Matches(key, newCA.Certificates[0]) {
		return nil, fmt.Errorf("%s, %s or %s in %s is damaged: restore them", oldCAFile, newCAFile, newKeyFile, path)
	}
	d.oldCA, d.newCA = oldCA.Certificates[0], newCA.Certificates[0]
	return d, nil
}

func (d *Dir) file(name string) string { return filepath.Join(d.path, name) }

// CAs returns the two CAs, which are nil in a directory that has not been filled.
func (d *Dir) CAs() (oldCA, newCA *x509.Certificate) { return d.oldCA, d.newCA }

// AdminFile is the path of the kubeconfig that the driver keeps working.
func (d *Dir) AdminFile() string { return d.file(adminFile) }

// Record returns the record of the directory's rotation, as it is before the first phase.
func (d *Dir) Record() *rotation.Record {
	const idLength = 12
	return &rotation.Record{
		Kind: Kind,
		ID:   certfacts.Key(d.newCA)[:idLength],
		Old:  string(pki.Encode(d.oldCA)),
		New:  string(pki.Encode(d.newCA)),
	}
}

// RecordFrom returns a record if the nodes show that the directory's rotation is under way, and otherwise nil.
// That is how a rotation goes on whose ConfigMap was deleted, or was lost in a restore.
func (d *Dir) RecordFrom(nodes []*rotation.Node) *rotation.Record {
	isNew := func(ca certfacts.Certificate) bool { return ca.Key == certfacts.Key(d.newCA) }
	hasNew := func(file nodereport.File) bool { return slices.ContainsFunc(file.CAs, isNew) }
	hasBegun := func(node *rotation.Node) bool {
		return node.Fresh && node.Report.Rotation != nil && slices.ContainsFunc(node.Report.Files, hasNew)
	}
	if !slices.ContainsFunc(nodes, hasBegun) {
		return nil
	}
	record := d.Record()
	// How far it has come is not known, so an undo must look at every phase.
	record.Reached = string(nodestep.Drop)
	return record
}

// Fill stores all that a rotation from oldCA needs. If given is nil, it makes a new CA with a key like oldCA's.
// operator is how the operator calls the cluster now.
func (d *Dir) Fill(oldCA *x509.Certificate, given *NewCA, operator *rest.Config, now time.Time) error {
	next := given
	if next == nil {
		key, keyPEM, err := pki.NewKeyLike(oldCA.PublicKey)
		if err != nil {
			return err
		}
		// A name of its own lets every client tell it from the old CA.
		ca, err := pki.NewCA("kubernetes-"+now.UTC().Format("20060102-150405"), key, now)
		if err != nil {
			return err
		}
		next = &NewCA{Authority: pki.Authority{Certificate: ca, Key: key}, keyPEM: keyPEM}
	}
	if certfacts.Key(next.Certificate) == certfacts.Key(oldCA) {
		return errors.New("--new-ca has the key of the cluster's present CA: give a CA with a new key")
	}

	// The driver stays the same user if it can, so that it keeps its permissions and its name in the audit log.
	admin := kubeadmAdmin(oldCA)
	if own := bundle.Read(string(operator.CertData)); own != nil && certfacts.Signed(oldCA, own.Certificates[0]) {
		admin = own.Certificates[0]
		d.oldAdmin = slices.Concat(pki.Encode(admin), operator.KeyData)
	}
	certificate, key, err := next.Reissue(admin, now)
	if err != nil {
		return err
	}
	d.newCA, d.newKey, d.newAdmin = next.Certificate, next.keyPEM, slices.Concat(certificate, key)
	if err := d.checkUnused(); err != nil {
		return err
	}
	err = os.MkdirAll(d.path, 0o700)
	for _, file := range []struct {
		name    string
		content []byte
	}{
		{newKeyFile, d.newKey}, {newCAFile, pki.Encode(d.newCA)}, {newAdminFile, d.newAdmin},
		{oldAdminFile, d.oldAdmin}, {oldCAFile, pki.Encode(oldCA)},
	} {
		if err == nil {
			err = d.write(file.name, file.content)
		}
	}
	d.oldCA = oldCA
	return err
}

// checkUnused fails if Fill would overwrite a kubeconfig or a CA that is not its own.
func (d *Dir) checkUnused() error {
	if _, err := os.Stat(d.file(adminFile)); err == nil {
		return fmt.Errorf("%s exists, and would be overwritten: name an empty directory as --dir", d.file(adminFile))
	}
	const inTheWay = "%s exists, and would be overwritten: pass it as %s, or remove it"
	if content, err := files.Read(d.file(newKeyFile), files.MaxPEM); err == nil {
		if key, err := pki.ParseKey(content); err != nil || !pki.Matches(key, d.newCA) {
			return fmt.Errorf(inTheWay, d.file(newKeyFile), "--new-ca-key")
		}
	}
	if content, err := files.Read(d.file(newCAFile), files.MaxPEM); err == nil && !pki.Has(content, d.newCA) {
		return fmt.Errorf(inTheWay, d.file(newCAFile), "--new-ca")
	}
	return nil
}

// write replaces a file in one step, and returns once it is on the disk. With no content it removes the file.
func (d *Dir) write(name string, content []byte) error {
	if len(content) == 0 {
		return os.RemoveAll(d.file(name))
	}
	next, err := os.CreateTemp(d.path, "."+name)
	if err != nil {
		return err
	}
	_, err = next.Write(content)
	if err := errors.Join(err, next.Sync(), next.Close()); err != nil {
		return errors.Join(err, os.Remove(next.Name()))
	}
	if err := os.Rename(next.Name(), d.file(name)); err != nil {
		return err
	}
	dir, err := os.Open(d.path)
	if err != nil {
		return err
	}
	_ = dir.Sync() // Not every system can sync a directory.
	return dir.Close()
}
