package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	contestedMetric = "credkeeper_root_ca_contested"
	kcmManager      = "kube-controller-manager"
	// fightWindow is how long writes are counted, to show that there is no fight.
	fightWindow = 15 * time.Second
)

func (s *site) startRival(t *testing.T, bundle []byte) *harness.Process {
	t.Helper()
	return s.StartKCM(t, "--controllers="+rootCAPublisher, rootCAFlag(t, bundle))
}

// overwrites counts everyone's updates of the root CA.
func (s *site) overwrites(t *testing.T) int {
	t.Helper()
	return len(s.Requests(t, harness.Query{Name: harness.RootCAConfigMap, Verb: "update", Code: http.StatusOK}))
}

// Depends on the version: KCM is recognized by its field manager.
func TestRootCAStandsDownForKCMAndThenTakesOver(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	for range 20 {
		s.Namespace(t)
	}
	kcm := s.startRival(t, s.CA.PEM)
	s.waitForRootCAEverywhere(t, s.CA.PEM)

	ours, _ := s.newBundle(t)
	d, _ := s.publish(t, ours)
	s.waitForWarning(t, d, kubeSystem, "RootCAContested", kcmManager, "-root-ca-cert-publisher")
	d.WaitForMetric(t, 1, contestedMetric, "field_manager="+kcmManager)
	harness.Consistently(t, fightWindow, "few writes by both", func() error { return harness.AtMost(s.overwrites(t), 10) })
	t.Logf("%d writes by both", s.overwrites(t))
	assert.Len(t, s.rootCAWrites(t, kubeSystem), 3)
	assert.Len(t, s.rootCAWrites(t, ""), 3)

	kcm.Kill()
	s.WaitForRootCA(t, s.Namespace(t), ours)
	assert.Empty(t, d.LogLines(t, "Keeping the root CA in every namespace"), "a new namespace should not wait for the takeover")
	s.waitForRootCAEverywhere(t, ours)
	d.WaitForMetric(t, 0, contestedMetric)
}

func TestRootCAStandsDownForAKCMThatComesLater(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	ours, _ := s.newBundle(t)
	d, _ := s.publish(t, ours)
	s.waitForRootCAEverywhere(t, ours)
	d.WaitForLog(t, "Keeping the root CA in every namespace")

	s.startRival(t, s.CA.PEM)
	d.WaitForMetric(t, 1, contestedMetric, "field_manager="+kcmManager)
	namespaces := s.waitForRootCAEverywhere(t, s.CA.PEM)
	d.WaitForMetric(t, namespaces, namespacesMetric, "state=behind")
	assert.LessOrEqual(t, len(s.requests(t, harness.Query{Resource: "configmaps", Verb: "update", Code: http.StatusOK})), 3*int(namespaces))
}

// Depends on the version: KCM's publisher writes the same ConfigMaps.
func TestRootCAByDefaultUndoesNothingOfKCMsRotation(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	old, next := s.CA, harness.NewCA(t, "next")
	d := s.start(t, controllers("*"))
	s.waitForRootCAEverywhere(t, old.PEM)

	for _, bundle := range [][]byte{harness.Bundle(old, next), next.PEM} {
		kcm := s.startRival(t, bundle)
		namespaces := s.waitForRootCAEverywhere(t, bundle)
		kcm.Kill()
		d.WaitForMetric(t, 1, "credkeeper_root_ca_bundle_info", "fingerprint="+fingerprint(bundle))
		d.WaitForMetric(t, namespaces, namespacesMetric, "state=current")
		s.WaitForRootCA(t, s.Namespace(t), bundle)
	}
	assert.Empty(t, s.requests(t, harness.Query{Name: harness.RootCAConfigMap, Verb: "update"}))
}

func TestRootCASlowsOnlyTheNamespaceOfATenantRival(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	noisy, quiet := s.Namespace(t), s.Namespace(t)
	d, _ := s.publish(t, s.CA.PEM)
	d.WaitForLog(t, "Keeping the root CA in every namespace")
	spoil := func(namespace string) {
		s.WaitForRootCA(t, namespace, s.CA.PEM)
		_, err := s.Client.CoreV1().ConfigMaps(namespace).Patch(t.Context(), harness.RootCAConfigMap, types.MergePatchType,
			[]byte(`{"data": {"ca.crt": "theirs"}}`), metav1.PatchOptions{FieldManager: "tenant-operator"})
		require.NoError(t, err)
	}
	for range 4 {
		spoil(noisy)
	}
	s.waitForWarning(t, d, noisy, "RootCAContested", "tenant-operator")

	spoil(quiet)
	s.WaitForRootCA(t, quiet, s.CA.PEM)
	assert.Equal(t, "theirs", s.publishedIn(t, noisy).Data["ca.crt"])
	d.WaitForMetric(t, 1, namespacesMetric, "state=behind")
	d.WaitForMetric(t, 0, contestedMetric)
}
