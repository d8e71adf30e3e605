package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

const rootCAFile = "file=root-ca"

// swapVolume updates dir as the kubelet does: by pointing ..data at a new directory.
func swapVolume(t *testing.T, dir string, content []byte) {
	t.Helper()
	data := filepath.Join(dir, "..data")
	revision, err := os.MkdirTemp(dir, "..revision")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(revision, "ca.crt"), content, 0o600))
	require.NoError(t, os.Symlink(filepath.Base(revision), data+"_tmp"))
	require.NoError(t, os.Rename(data+"_tmp", data))
}

func TestRootCAFollowsItsFile(t *testing.T) {
	t.Parallel()
	s, dir := inNamespace(t), t.TempDir()
	path := filepath.Join(dir, "ca.crt")
	swapVolume(t, dir, s.CA.PEM)
	require.NoError(t, os.Symlink("..data/ca.crt", path))
	s.start(t, controllers(rootCAPublisher), "--root-ca-file="+path)
	s.WaitForRootCA(t, s.namespace, s.CA.PEM)

	follow := func(name string, write func(t *testing.T, bundle []byte)) {
		t.Run(name, func(t *testing.T) {
			bundle, _ := s.newBundle(t)
			write(t, bundle)
			s.WaitForRootCA(t, s.namespace, bundle)
		})
	}
	follow("link swap", func(t *testing.T, bundle []byte) { swapVolume(t, dir, bundle) })
	follow("rename", func(t *testing.T, bundle []byte) { harness.ReplaceFile(t, path, bundle) })
	follow("in place", func(t *testing.T, bundle []byte) { require.NoError(t, os.WriteFile(path, bundle, 0o600)) })
}

func TestRootCAWaitsForTheFileToBeStill(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	d, path := s.publish(t, s.CA.PEM)
	s.WaitForRootCA(t, s.namespace, s.CA.PEM)

	// The file is valid PEM after each of these writes, which come a poll apart.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	whole := slices.Clone(s.CA.PEM)
	harness.Consistently(t, canaryPeriod, "the writes to succeed", func() error {
		next := harness.NewCA(t, "next").PEM
		whole = append(whole, next...)
		_, err := file.Write(next)
		return err
	})
	require.NoError(t, file.Close())
	s.WaitForRootCA(t, s.namespace, whole)
	assert.Len(t, d.LogLines(t, "The root CA has a new bundle"), 1)
}

func TestRootCAKeepsTheLastGoodBundle(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	good := s.CA.PEM
	d, path := s.publish(t, good)
	s.WaitForRootCA(t, s.namespace, good)

	_, key := s.CA.Issue(t)
	for cause, content := range map[string][]byte{
		"no certificate": {},
		"is cut":         slices.Concat(good, good[:len(good)/2]),
		"private key":    slices.Concat(good, key),
	} {
		harness.ReplaceFile(t, path, content)
		s.waitForWarning(t, d, s.namespace, "RootCAFileRefused", path, cause)
		d.WaitForMetric(t, 1, reloadFailingMetric, rootCAFile)
	}
	require.NoError(t, os.Remove(path))
	s.waitForWarning(t, d, s.namespace, "RootCAFileRefused", path, "no such file")
	assert.Len(t, s.rootCAWrites(t, ""), 1)
	assert.False(t, harness.Leaks(d.Log(t), strings.Split(string(key), "\n")[1]), "the key is in the log")
	s.DeleteConfigMap(t, s.namespace, harness.RootCAConfigMap)
	s.WaitForRootCA(t, s.namespace, good)

	mended, _ := s.newBundle(t)
	harness.ReplaceFile(t, path, mended)
	s.WaitForRootCA(t, s.namespace, mended)
	d.WaitForMetric(t, 0, reloadFailingMetric, rootCAFile)
}
