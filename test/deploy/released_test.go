package deploy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// --reuse-values keeps the old chart's defaults too, so every newer value is absent.
func TestTheReleasedChartUpgradesWithReusedValues(t *testing.T) {
	t.Parallel()
	for _, commit := range harness.ReleaseCommits(t) {
		t.Run(commit, func(t *testing.T) {
			t.Parallel()
			release, err := harness.Released(t, commit)
			if err != nil {
				t.Skip(err)
			}
			upgradeWithReusedValues(t, release)
		})
	}
}

func upgradeWithReusedValues(t *testing.T, release harness.Release) {
	s := newSite(t)
	bundle := harness.Bundle(s.CA, harness.NewCA(t, "next"))
	s.putCA(t, "cluster-ca", bundle)
	s.ServiceAccount(t, s.namespace, "reader")
	s.run(t, "helm", "install", name, release.Chart, "--set=rootCA.configMap=cluster-ca,leaderElection.leaseName=ours",
		"--set=controllers={*,token-requestor}", "--set=tokenRequestor.namespaces={"+s.namespace+"}")
	before := s.owned(t, allKinds)
	require.NotEmpty(t, before)

	s.install(t, "--reuse-values", "--set=image.tag=next")
	assert.Subset(t, s.owned(t, allKinds), before)
	assert.Equal(t, "credkeeper:next", s.podSpec(t, name).Containers[0].Image)
	r := s.startReplica(t)
	s.expectCleaning(t, kubeSystem)
	s.expectPublishing(t, s.Namespace(t), bundle)
	s.WaitForNewToken(t, s.PutSecret(t, harness.RequestSecret(s.namespace, "asking", "reader", "token")), "token", "")
	s.WaitForRequest(t, harness.Query{User: s.user(), Resource: "leases", Verb: "update", Name: "ours"})
	s.expectNothingForbidden(t, r, s.user())
}
