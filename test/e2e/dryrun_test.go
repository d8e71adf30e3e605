package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestDryRunLogsEachWriteAndMakesNone(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	s.keepAPIServerFromTracking(t)
	s.PutConfigMap(t, configMap(kubeSystem, harness.TrackingConfigMap, map[string]string{"since": "unreadable"}))
	token := s.createToken(t, longAgo)
	empty, stale := s.Namespace(t), s.Namespace(t)
	s.PutConfigMap(t, rootCA(stale, s.CA.PEM))
	_, bundleFlag := s.newBundle(t)
	d := s.start(t, controllers("*"), "--dry-run", bundleFlag)

	for path, verb := range map[string]string{
		kubeSystem + "/secrets/" + token.Name:                   "delete",
		kubeSystem + "/configmaps/" + harness.TrackingConfigMap: "update",
		empty + "/configmaps":                                   "create",
		stale + "/configmaps/" + harness.RootCAConfigMap:        "update",
	} {
		d.WaitForLog(t, "Dry run", verb, "/api/v1/namespaces/"+path)
	}
	d.WaitUntilReady(t)
	assert.Zero(t, d.Stop(t))

	assert.Len(t, d.LogLines(t, "Dry run", "delete", token.Name), 1)
	assert.NotEmpty(t, s.requests(t, harness.Query{Verb: "watch"}))
	assert.Empty(t, s.requests(t, harness.Query{WritesOnly: true}))
	assert.Empty(t, s.requests(t, harness.Query{Resource: "leases"}))
	assert.True(t, s.SecretExists(t, token))
}

func TestDryRunStillReviewsCallers(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	p := s.startSecure(t, "--dry-run")
	scraper := s.caller(t, "/metrics")
	p.expect(t, http.StatusOK, "/metrics", scraper)
	p.expect(t, http.StatusForbidden, "/configz", scraper)
}
