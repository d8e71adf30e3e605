package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// applyOverlay installs a kustomization that moves the base to the site's namespace.
// In moreFields, %[1]s stands for the path of the base.
func (s site) applyOverlay(t *testing.T, moreFields string) {
	t.Helper()
	dir := t.TempDir()
	base, err := filepath.Rel(dir, deployFile(t, "."))
	require.NoError(t, err)
	overlay := fmt.Appendf(nil, "resources: [%[1]s]\nnamespace: %[2]s\n"+moreFields, base, s.namespace)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), overlay, 0o600))
	manifest, err := execute(t, "kubectl", "kustomize", dir)
	require.NoError(t, err)
	_, err = execute(t, "kubectl", "apply", "--warnings-as-errors", "--kubeconfig="+harness.Kubeconfig(t, s.Admin(t)),
		"--filename="+harness.WriteFile(t, "manifest.yaml", []byte(manifest)))
	require.NoError(t, err)
}

func TestKustomizeBaseWorksInAnotherNamespace(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	readSecrets := func(namespace string) action {
		return action{Verb: "list", Resource: "secrets", Namespace: namespace}
	}

	s.applyOverlay(t, "")
	r := s.startReplica(t)
	r.WaitForMetric(t, 1, "leader_election_master_status")
	s.expectPublishing(t, s.Namespace(t), s.CA.PEM)
	s.expectNothingForbidden(t, r, s.user())
	s.expectAccess(t, s.user(), false, readSecrets(kubeSystem), readSecrets(s.namespace))

	s.applyOverlay(t, "transformers: [%[1]s/kube-system]\n")
	s.expectAccess(t, s.user(), true, readSecrets(kubeSystem))
	r = s.startReplica(t)
	s.expectCleaning(t, kubeSystem)
	s.expectTracking(t, s.user())
	s.expectNothingForbidden(t, r, s.user())
	s.expectAccess(t, s.user(), false, readSecrets(s.namespace))
	assert.Empty(t, s.Requests(t, harness.Query{User: s.user(), Resource: "leases", Namespace: kubeSystem}))
}
