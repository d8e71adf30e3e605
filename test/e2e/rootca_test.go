package e2e

import (
	"bytes"
	"encoding/pem"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	descriptionKey  = "kubernetes.io/description"
	rootCASyncTotal = "root_ca_cert_publisher_sync_total"
)

func (s *site) waitForRootCAEverywhere(t *testing.T, bundle []byte) (namespaces float64) {
	t.Helper()
	list, err := s.Client.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{FieldSelector: "status.phase=Active"})
	require.NoError(t, err)
	for _, namespace := range list.Items {
		s.WaitForRootCA(t, namespace.Name, bundle)
	}
	return float64(len(list.Items))
}

// expectNoPublishing runs a publisher over a settled cluster, for longer than
// it would wait between two namespaces, and expects it to write no ConfigMap.
func (s *site) expectNoPublishing(t *testing.T, namespaces float64, args ...string) {
	t.Helper()
	writes := harness.Query{Resource: "configmaps", WritesOnly: true}
	before := len(s.requests(t, writes))
	d := s.start(t, append(args, controllers(rootCAPublisher))...)
	d.WaitForMetricAtLeast(t, namespaces, rootCASyncTotal)
	harness.Consistently(t, 3*time.Second, "no write", func() error { return harness.Equal(len(s.requests(t, writes)), before) })
	assert.Zero(t, d.Stop(t))
}

// Each case has its own namespace: repeated damage in one reads as another writer.
// Depends on the version: admission chooses how it refuses a terminating namespace.
func TestRootCAOwnsTheConfigMaps(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	bundle, flag := s.newBundle(t)
	// With no namespace controller, a deleted namespace stays terminating.
	terminating := s.Namespace(t)
	require.NoError(t, s.Client.CoreV1().Namespaces().Delete(t.Context(), terminating, metav1.DeleteOptions{}))
	createdWrong := s.PutConfigMap(t, rootCA(s.Namespace(t), s.CA.PEM))

	d := s.start(t, controllers(rootCAPublisher), flag)
	s.waitForRootCAEverywhere(t, bundle)
	assert.NotEmpty(t, s.WaitForRootCA(t, createdWrong.Namespace, bundle).Annotations[descriptionKey])

	t.Run("new namespace", func(t *testing.T) {
		created := s.WaitForRootCA(t, s.Namespace(t), bundle)
		assert.Len(t, created.Data, 1)
		assert.NotEmpty(t, created.Annotations[descriptionKey])
		assert.Equal(t, []string{"credkeeper"}, harness.Managers(created))
		d.WaitForLog(t, created.Namespace)
	})
	t.Run("edited", func(t *testing.T) {
		edited := s.WaitForRootCA(t, s.Namespace(t), bundle)
		edited.Labels = map[string]string{"team": "blue"}
		edited.Annotations = map[string]string{"note": "kept", descriptionKey: "in our own words"}
		edited.Data = map[string]string{"ca.crt": string(s.CA.PEM), "extra": "key"}
		s.PutConfigMap(t, edited)
		repaired := s.WaitForRootCA(t, edited.Namespace, bundle)
		assert.Len(t, repaired.Data, 1)
		assert.Equal(t, edited.Labels, repaired.Labels)
		assert.Equal(t, edited.Annotations, repaired.Annotations)
	})
	t.Run("deleted", func(t *testing.T) {
		namespace := s.Namespace(t)
		s.DeleteConfigMap(t, namespace, harness.RootCAConfigMap)
		s.WaitForRootCA(t, namespace, bundle)
	})
	t.Run("terminating", func(t *testing.T) {
		assert.Empty(t, s.requests(t, harness.Query{Namespace: terminating, WritesOnly: true}))
		d.WaitForMetricAtLeast(t, 1, rootCASyncTotal, "code=200")
		d.WaitForMetricAtLeast(t, 1, "root_ca_cert_publisher_sync_duration_seconds", "code=200")
	})

	require.Zero(t, d.Stop(t))
	t.Run("restart", func(t *testing.T) { s.expectNoPublishing(t, s.waitForRootCAEverywhere(t, bundle), flag) })
}

func TestRootCAFillsGapsWithoutAFile(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	rotated, _ := s.newBundle(t)
	foreign := harness.NewCA(t, "someone else's").PEM
	s.PutConfigMap(t, rootCA(kubeSystem, rotated))
	valid := s.PutConfigMap(t, rootCA(s.Namespace(t), foreign))
	empty := s.PutConfigMap(t, rootCA(s.Namespace(t), nil))

	d := s.start(t, controllers(rootCAPublisher))
	s.WaitForRootCA(t, empty.Namespace, rotated)
	s.WaitForRootCA(t, s.Namespace(t), rotated)
	require.Zero(t, d.Stop(t))
	s.WaitForRootCA(t, valid.Namespace, foreign)

	// Only the certificates of a copy in kube-system may spread.
	_, key := s.CA.Issue(t)
	s.PutConfigMap(t, rootCA(kubeSystem, slices.Concat(rotated, key)))
	s.start(t, controllers(rootCAPublisher))
	s.WaitForRootCA(t, s.Namespace(t), rotated)
}

func TestRootCAFallsBackToTheKubeconfig(t *testing.T) {
	t.Parallel()
	for name, byPath := range map[string]bool{"inline": false, "by path": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := inNamespace(t)
			if byPath {
				s.config.CAData, s.config.CAFile = nil, harness.WriteFile(t, "ca.crt", s.CA.PEM)
			}
			s.start(t, controllers(rootCAPublisher))
			s.WaitForRootCA(t, s.namespace, s.CA.PEM)
		})
	}
}

func TestRootCAPublishesTheFileByteForByte(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	untidy := slices.Concat([]byte("# in use\n"), s.CA.PEM, []byte("and the next one:\n"), harness.NewCA(t, "next").PEM)
	untidy = bytes.ReplaceAll(bytes.TrimSpace(untidy), []byte("\n"), []byte("\r\n"))
	s.start(t, controllers(rootCAPublisher), rootCAFlag(t, slices.Concat([]byte("\ufeff"), untidy)))
	s.WaitForRootCA(t, s.namespace, untidy)
}

func TestRootCARefusesABadFile(t *testing.T) {
	t.Parallel()
	good := shared.CA.PEM
	block, _ := pem.Decode(good)
	_, key := shared.CA.Issue(t)
	corrupt := pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes[10:]})
	for name, file := range map[string]struct {
		content []byte
		cause   string
	}{
		"text":    {[]byte("hello\n"), "no .*certificate"},
		"cut":     {slices.Concat(good, good[:len(good)/2]), "cut"},
		"corrupt": {slices.Concat(good, corrupt), "corrupt"},
		"key":     {slices.Concat(good, key), "private key"},
		"binary":  {block.Bytes, `\bDER\b`},
		"no mark": {inUTF16(t, good)[2:], "UTF-16"},
		"mixed":   {slices.Concat(inUTF16(t, good), key), "UTF-16"},
		"huge":    {bytes.Repeat(good, 1+(1<<20)/len(good)), "large|MiB|bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			path := harness.WriteFile(t, "bundle.pem", file.content)
			output := inNamespace(t).refusal(t, controllers(rootCAPublisher), "--root-ca-file="+path)
			assert.Contains(t, output, path)
			assert.Regexp(t, file.cause, strings.ReplaceAll(output, path, ""))
			assert.False(t, harness.Leaks(output, strings.Split(string(key), "\n")[1]), "the key is in the output")
		})
	}
}

// Depends on the version: KCM must want the same data and annotation.
func TestRootCALivesInPeaceWithKCM(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	bundle, flag := s.newBundle(t)
	s.StartKCM(t, "--controllers="+rootCAPublisher, flag)
	namespaces := s.waitForRootCAEverywhere(t, bundle)

	t.Run("the same file", func(t *testing.T) { s.expectNoPublishing(t, namespaces, flag) })
	t.Run("no file", func(t *testing.T) { s.expectNoPublishing(t, namespaces) })
}
