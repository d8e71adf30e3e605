package clusterca

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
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

// open returns the rotation as a run finds it in a directory.
func open(t *testing.T, path string, operator *rest.Config) *Rotation {
	dir, err := kind.OpenDir(path, nodestep.ClusterCA)
	expect.NoError(t, err)
	access, err := NewAccess(operator, dir)
	expect.NoError(t, err)
	return &Rotation{Run: &kind.Run{Kind: nodestep.ClusterCA, Dir: dir}, Access: access}
}

// prepared returns a rotation whose directory an earlier run has filled. With no next CA, a CA is made.
func prepared(t *testing.T, old, next *testcert.Pair, operator *rest.Config) *Rotation {
	path := filepath.Join(t.TempDir(), "rotation")
	var given *kind.Next
	if next != nil {
		given = loaded(t, next)
	}
	expect.NoError(t, open(t, path, operator).Prepare(pki.RootOfCA(old.Certificate), given, time.Now()))
	r := open(t, path, operator)
	r.Record = r.Dir.Record()
	return r
}

func loaded(t *testing.T, ca *testcert.Pair) *kind.Next {
	given, err := kind.LoadCA(testcert.File(t, ca.PEM), testcert.File(t, ca.PEM+ca.KeyPEM))
	expect.NoError(t, err)
	return given
}

func userOf(t *testing.T, credential []byte) string {
	pair, err := tls.X509KeyPair(splitCredential(credential))
	expect.NoError(t, err)
	return pair.Leaf.Subject.String() + " from " + pair.Leaf.Issuer.CommonName
}

func TestOperatorStaysTheSameUser(t *testing.T) {
	old := testcert.NewCA(t, "kubernetes")
	r := prepared(t, old, nil, operatorOf(t, old))
	expect.Equal(t, "the old credential", userOf(t, r.Access.oldAdmin), "CN=alice from kubernetes")
	expect.Equal(t, "the new credential", userOf(t, r.Access.newAdmin), "CN=alice from "+r.Dir.New.Certificate.Subject.CommonName)
}

func TestOperatorWithoutACertificateFromTheCAGetsKubeadmsAdmin(t *testing.T) {
	for _, operator := range []*rest.Config{{BearerToken: "token"}, operatorOf(t, testcert.NewCA(t, "kubernetes"))} {
		access := prepared(t, testcert.NewCA(t, "kubernetes"), testcert.NewCA(t, "next"), operator).Access
		expect.Equal(t, "the old credential", access.oldAdmin, nil)
		expect.Equal(t, "the new credential", userOf(t, access.newAdmin), "CN=kubernetes-admin,O=kubeadm:cluster-admins from next")
	}
}

func TestOperatorsAdminConfIsNotOverwritten(t *testing.T) {
	old := testcert.NewCA(t, "old")
	r := open(t, t.TempDir(), operatorOf(t, old))
	testcert.Write(t, r.Dir.File(adminFile), "kind: Config")
	expect.Error(t, r.Prepare(pki.RootOfCA(old.Certificate), nil, time.Now()), adminFile+" exists")
}

func TestALostCredentialIsNamed(t *testing.T) {
	old := testcert.NewCA(t, "old")
	dir := prepared(t, old, nil, operatorOf(t, old)).Dir
	expect.NoError(t, os.Remove(dir.File(newAdminFile)))
	_, err := NewAccess(operatorOf(t, old), dir)
	expect.Error(t, err, newAdminFile, "restore")
}
