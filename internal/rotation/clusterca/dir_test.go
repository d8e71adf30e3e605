package clusterca

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// operatorOf returns the configuration of alice, who has a certificate from a CA.
func operatorOf(t *testing.T, ca *testcert.Pair) *rest.Config {
	alice := ca.Client(t, "alice")
	return &rest.Config{Host: "https://cluster.invalid", TLSClientConfig: rest.TLSClientConfig{
		CAData: []byte(ca.PEM), CertData: []byte(alice.PEM), KeyData: []byte(alice.KeyPEM),
	}}
}

func emptyDir(t *testing.T) *Dir {
	dir, err := OpenDir(filepath.Join(t.TempDir(), "rotation"))
	expect.NoError(t, err)
	return dir
}

// filledDir returns a directory as a later run finds it. With no next CA, one is made.
func filledDir(t *testing.T, old, next *testcert.Pair, operator *rest.Config) *Dir {
	dir := emptyDir(t)
	var given *NewCA
	if next != nil {
		given = loaded(t, next)
	}
	expect.NoError(t, dir.Fill(old.Certificate, given, operator, time.Now()))
	dir, err := OpenDir(dir.path)
	expect.NoError(t, err)
	return dir
}

func loaded(t *testing.T, ca *testcert.Pair) *NewCA {
	both := testcert.File(t, ca.PEM+ca.KeyPEM)
	given, err := LoadNewCA(testcert.File(t, ca.PEM), both)
	expect.NoError(t, err)
	return given
}

func userOf(t *testing.T, credential []byte) string {
	pair, err := tls.X509KeyPair(splitCredential(credential))
	expect.NoError(t, err)
	return pair.Leaf.Subject.String() + " from " + pair.Leaf.Issuer.CommonName
}

func TestFillMakesAPrivateDirectoryWithANewCA(t *testing.T) {
	old := testcert.NewCA(t, "kubernetes")
	dir := filledDir(t, old, nil, operatorOf(t, old))
	oldCA, newCA := dir.CAs()
	expect.Equal(t, "the old CA", oldCA.Raw, old.Certificate.Raw)
	expect.Equal(t, "the key's type", newCA.PublicKeyAlgorithm, oldCA.PublicKeyAlgorithm)
	expect.Equal(t, "has the old name", newCA.Subject.CommonName == "kubernetes", false)
	expect.Equal(t, "the old credential", userOf(t, dir.oldAdmin), "CN=alice from kubernetes")
	expect.Equal(t, "the new credential", userOf(t, dir.newAdmin), "CN=alice from "+newCA.Subject.CommonName)
	expect.Unreachable(t, dir.Record(), "PRIVATE KEY")

	modes := map[string]string{}
	expect.NoError(t, filepath.Walk(dir.path, func(_ string, info os.FileInfo, err error) error {
		modes[info.Name()] = info.Mode().String()
		return err
	}))
	const private = "-rw-------"
	expect.Equal(t, "modes", modes, map[string]string{
		"rotation": "drwx------",
		oldCAFile:  private, newCAFile: private, newKeyFile: private, oldAdminFile: private, newAdminFile: private,
	})
}

func TestOperatorWithoutACertificateFromTheCAGetsKubeadmsAdmin(t *testing.T) {
	for _, operator := range []*rest.Config{{BearerToken: "token"}, operatorOf(t, testcert.NewCA(t, "kubernetes"))} {
		dir := filledDir(t, testcert.NewCA(t, "kubernetes"), testcert.NewCA(t, "next"), operator)
		expect.Equal(t, "the old credential", dir.oldAdmin, nil)
		expect.Equal(t, "the new credential", userOf(t, dir.newAdmin), "CN=kubernetes-admin,O=kubeadm:cluster-admins from next")
	}
}

func TestFillOverwritesNothingOfTheOperators(t *testing.T) {
	old, next := testcert.NewCA(t, "old"), testcert.NewCA(t, "next")
	for _, name := range []string{adminFile, newKeyFile, newCAFile} {
		dir := &Dir{path: t.TempDir()}
		content := map[string]string{adminFile: "kind: Config", newKeyFile: next.KeyPEM, newCAFile: next.PEM}[name]
		testcert.Write(t, dir.file(name), content)
		expect.Error(t, dir.Fill(old.Certificate, nil, operatorOf(t, old), time.Now()), name+" exists")
		kept, _ := os.ReadFile(dir.file(name))
		expect.Equal(t, name, string(kept), content)
		if name != adminFile {
			expect.NoError(t, dir.Fill(old.Certificate, loaded(t, next), operatorOf(t, old), time.Now()))
		}
	}
	expect.Error(t, emptyDir(t).Fill(old.Certificate, loaded(t, old), operatorOf(t, old), time.Now()), "with a new key")
}

func TestDamagedDirIsRefused(t *testing.T) {
	old := testcert.NewCA(t, "old")
	for name, content := range map[string]string{oldCAFile: "cut", newCAFile: old.PEM, newKeyFile: old.KeyPEM, newAdminFile: ""} {
		dir := filledDir(t, old, nil, operatorOf(t, old))
		expect.NoError(t, dir.write(name, []byte(content)))
		_, err := OpenDir(dir.path)
		expect.Error(t, err, name, "restore")
	}
}

func TestLoadNewCARefuses(t *testing.T) {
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
		_, err := LoadNewCA(testcert.File(t, test.certificate), testcert.File(t, test.key))
		expect.Error(t, err, test.want)
	}
}

func TestRecordIsRestoredOnlyFromNodesThatShowThisRotation(t *testing.T) {
	old, next := testcert.NewCA(t, "old"), testcert.NewCA(t, "next")
	dir := filledDir(t, old, next, operatorOf(t, old))
	node := controlPlane("cp1", old.Certificate)
	nodes := []*rotation.Node{node}
	node.Report.Rotation = &nodereport.Rotation{}
	expect.Equal(t, "in another rotation", dir.RecordFrom(nodes), nil)

	node.Report.Files[0].CAs = append(node.Report.Files[0].CAs, certfacts.Of(next.Certificate, nil))
	want := dir.Record()
	want.Reached = "drop"
	expect.Equal(t, "in this rotation", dir.RecordFrom(nodes), want)
	node.Fresh = false
	expect.Equal(t, "by an old report", dir.RecordFrom(nodes), nil)
	node.Fresh, node.Report.Rotation = true, nil
	expect.Equal(t, "after the clean-up", dir.RecordFrom(nodes), nil)
}
