package kind

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func runIn(t *testing.T, top string, kind nodestep.Kind) *Run {
	dir, err := OpenDir(top, kind)
	expect.NoError(t, err)
	return &Run{Kind: kind, Dir: dir}
}

func rootOf(kind nodestep.Kind, pair *testcert.Pair) pki.Root {
	if kind == nodestep.AccountKey {
		return pki.RootOfKey(pair.Certificate.PublicKey)
	}
	return pki.RootOfCA(pair.Certificate)
}

func loaded(t *testing.T, ca *testcert.Pair) *Next {
	given, err := LoadCA(testcert.File(t, ca.PEM), testcert.File(t, ca.PEM+ca.KeyPEM))
	expect.NoError(t, err)
	return given
}

func TestEachKindHasItsOwnPrivateFiles(t *testing.T) {
	top, old := filepath.Join(t.TempDir(), "rotation"), testcert.NewCA(t, "kubernetes")
	for _, kind := range nodestep.Kinds() {
		expect.NoError(t, runIn(t, top, kind).Prepare(rootOf(kind, old), nil, time.Now()))
		dir := runIn(t, top, kind).Dir
		expect.Equal(t, "the old credential", dir.Old.DER(), rootOf(kind, old).DER())
		expect.Equal(t, "has the old key or name", dir.New.SameKey(dir.Old) || dir.New.String() == dir.Old.String(), false)
		expect.Equal(t, "is a CA", dir.New.Certificate != nil, kind != nodestep.AccountKey)
		expect.Unreachable(t, dir.Record(), "PRIVATE KEY")
	}
	files := 0
	expect.NoError(t, filepath.Walk(top, func(name string, info os.FileInfo, err error) error {
		expect.Equal(t, "what others may do with "+name, info.Mode().Perm()&0o077, 0)
		if !info.IsDir() {
			files++
		}
		return err
	}))
	expect.Equal(t, "files", files, 12)
}

func TestPrepareOverwritesNothingOfTheOperators(t *testing.T) {
	old, next := testcert.NewCA(t, "old"), testcert.NewCA(t, "next")
	present := pki.RootOfCA(old.Certificate)
	for name, content := range map[string]string{newKeyFile: next.KeyPEM, "new.crt": next.PEM} {
		r := runIn(t, t.TempDir(), nodestep.ClusterCA)
		testcert.Write(t, r.Dir.File(name), content)
		expect.Error(t, r.Prepare(present, nil, time.Now()), name+" exists")
		kept, _ := os.ReadFile(r.Dir.File(name))
		expect.Equal(t, name, string(kept), content)
		expect.NoError(t, r.Prepare(present, loaded(t, next), time.Now()))
	}
	expect.Error(t, runIn(t, t.TempDir(), nodestep.ClusterCA).Prepare(present, loaded(t, old), time.Now()), "give a new key")
}

func TestDamagedDirIsRefused(t *testing.T) {
	old := testcert.NewCA(t, "old")
	for name, content := range map[string]string{"old.crt": "cut", "new.crt": old.PEM, newKeyFile: old.KeyPEM} {
		top := t.TempDir()
		r := runIn(t, top, nodestep.EtcdCA)
		expect.NoError(t, r.Prepare(pki.RootOfCA(old.Certificate), nil, time.Now()))
		expect.NoError(t, r.Dir.Write(name, []byte(content)))
		_, err := OpenDir(top, nodestep.EtcdCA)
		expect.Error(t, err, name, "restore")
	}
}

func TestLoadCARefuses(t *testing.T) {
	ca, other := testcert.NewCA(t, "ca"), testcert.NewCA(t, "other")
	leaf := ca.Client(t, "leaf")
	madeAt := func(made time.Time) string {
		certificate, err := pki.NewCA("ca", loaded(t, ca).Key, made)
		expect.NoError(t, err)
		return string(pki.Encode(certificate))
	}
	for _, test := range []struct{ certificate, key, want string }{
		{ca.PEM + other.PEM, ca.KeyPEM, "holds several certificates"},
		{leaf.PEM, leaf.KeyPEM, "may not sign certificates"},
		{madeAt(time.Now().AddDate(0, 0, 1)), ca.KeyPEM, "valid now"},
		{madeAt(time.Now().AddDate(0, 0, -3640)), ca.KeyPEM, "for at least 30 days"},
		{ca.PEM, other.KeyPEM, "is not the certificate of the key"},
		{ca.PEM, ca.PEM, "no unencrypted RSA or ECDSA private key"},
	} {
		_, err := LoadCA(testcert.File(t, test.certificate), testcert.File(t, test.key))
		expect.Error(t, err, test.want)
	}
}

func TestRecordIsRestoredOnlyFromNodesThatShowThisRotation(t *testing.T) {
	r := runIn(t, t.TempDir(), nodestep.AccountKey)
	expect.NoError(t, r.Prepare(rootOf(r.Kind, testcert.NewCA(t, "old")), nil, time.Now()))
	report := &nodereport.Report{Rotation: &nodereport.Rotation{IDs: []string{"another"}}}
	node := &rotation.Node{Fresh: true, Node: &inventory.Node{Name: "cp1", ControlPlane: true, Report: report}}
	nodes := []*rotation.Node{node}
	expect.Equal(t, "in another rotation", r.Dir.RecordFrom(nodes), nil)
	expect.Error(t, CheckNoOtherRotation(nodes), "cp1 is in the middle of another rotation")

	want := r.Dir.Record()
	want.Reached = "drop"
	report.Rotation.IDs = []string{want.ID}
	expect.Equal(t, "in this rotation", r.Dir.RecordFrom(nodes), want)
	node.Fresh = false
	expect.Equal(t, "by an old report", r.Dir.RecordFrom(nodes), nil)
	node.Fresh, report.Rotation = true, nil
	expect.Equal(t, "after the clean-up", r.Dir.RecordFrom(nodes), nil)
}
