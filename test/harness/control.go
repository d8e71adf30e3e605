package harness

import (
	"errors"
	"os"
	"slices"
)

// BackUpEtcd stops the control plane for a copy of etcd's data. restore stops it again, and goes back to that copy.
func (c *Cluster) BackUpEtcd(t T) (restore func()) {
	t.Helper()
	backup := t.TempDir()
	whileDown := func(do func() error) {
		c.APIServer.Kill(t)
		c.Etcd.Kill(t)
		Check(t, do())
		c.Etcd.Start(t)
		c.APIServer.Start(t)
	}
	whileDown(func() error { return os.CopyFS(backup, os.DirFS(c.EtcdDir)) })
	return func() {
		whileDown(func() error { return errors.Join(os.RemoveAll(c.EtcdDir), os.CopyFS(c.EtcdDir, os.DirFS(backup))) })
	}
}

// NewSigningKey returns the PEM of a key for service-account tokens.
func NewSigningKey(t T) []byte {
	t.Helper()
	return encodeKey(t, newKey(t))
}

// SigningKey returns the PEM of the key with which the API server signs tokens.
func (c *Cluster) SigningKey(t T) []byte {
	t.Helper()
	key, err := os.ReadFile(c.env.ControlPlane.APIServer.Configure().Get("service-account-signing-key-file").Get(nil)[0])
	Check(t, err)
	return key
}

// RestartWithKeys restarts the API server so that it signs with one key, and accepts that and some others.
func (c *Cluster) RestartWithKeys(t T, signer []byte, alsoAccepted ...[]byte) {
	t.Helper()
	c.RestartAPIServer(t,
		"--service-account-signing-key-file="+WriteFile(t, "signer.key", signer),
		"--service-account-key-file="+WriteFile(t, "accepted.key", slices.Concat(append(alsoAccepted, signer)...)))
}
