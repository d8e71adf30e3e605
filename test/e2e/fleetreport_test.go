package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestReportsCoverAFleet(t *testing.T) {
	t.Parallel()
	home, whole, confined, dead := asHome(t), inOwnCluster(t), inNamespace(t), inNamespace(t)
	dead.config.Host = "https://" + harness.FreeAddress(t)
	served := home.PutSecret(t, home.secretFor(t, "whole", whole))
	home.PutSecret(t, home.secretFor(t, "confined", confined))
	unanswering := home.PutSecret(t, home.secretFor(t, "dead", dead))
	whole.createToken(t, "")
	whole.PutSecret(t, harness.LegacySecret(kubeSystem, "pasted", "dashboards"))
	d := home.start(t)
	d.WaitForMetric(t, 4, "credkeeper_root_ca_namespaces", "state=current", harness.TargetLabel(served))
	confined.WaitForRootCA(t, confined.namespace, shared.CA.PEM)
	run := func(code int, args ...string) string {
		return home.output(t, code, home.config, append(args, "--fleet-namespaces="+home.namespace)...)
	}
	lease, expiry := "--leader-elect-resource-namespace="+home.namespace, `\d{4}-\d\d-\d\d`

	table := run(1, "status", lease)
	assert.Regexp(t, `3 of 3 clusters\nLeader: +\S+_\S+ \(Lease `+home.namespace+`/credkeeper-fleet\)`, table)
	assert.Regexp(t, `/whole +`+expiry+` +0 +no +1 \(1 never expiring\) +1 +`+expiry, table)
	assert.Regexp(t, `/confined +`+expiry+` +0 +no +- +0 in `+confined.namespace, table)
	assert.Regexp(t, `(?s)/dead +no answer.*/dead: it refuses connections.*1 of 3 clusters did not answer, or not in full: \S+/dead`, table)
	table = run(1, "legacy-tokens")
	assert.Regexp(t, `/whole +1 +0 `, table)
	assert.Regexp(t, `/confined +0 in `+confined.namespace, table)

	home.Annotate(t, unanswering, "credkeeper.dev/paused", "true")
	var all struct {
		Targets []struct {
			Target            string
			Paused            bool
			CredentialExpires time.Time
			Report            *statusReport
		}
	}
	_, afterProgress, _ := strings.Cut(run(0, "status", "--output=json"), "3 of 3 clusters\n")
	require.NoError(t, json.Unmarshal([]byte(afterProgress), &all))
	require.Len(t, all.Targets, 3)
	assert.True(t, all.Targets[1].Paused && all.Targets[1].Report == nil)
	assert.Equal(t, fingerprint(whole.CA.PEM), all.Targets[2].Report.RootCA.Bundles[0].Fingerprint)
	assert.True(t, all.Targets[2].CredentialExpires.After(time.Now()))

	one := "--fleet-target=" + home.namespace + "/whole"
	assert.Regexp(t, `(?s)Leader: +\S+_.*1 never expiring`, home.output(t, 0, home.config, "status", one, lease))
	assert.Contains(t, run(0, "legacy-tokens", one), "pasted")
	check := []string{"check-rotation", "--before=switch", "--new-ca=" + harness.WriteFile(t, "new.crt", harness.NewCA(t, "new").PEM)}
	assert.Contains(t, run(1, append(check, one)...), "[blocked] namespaces")
	assert.Contains(t, run(1, check...), "--fleet-target: this command looks at one cluster")
	assert.Contains(t, run(1, append(check, one, "--api-server-addresses=endpoints")...), "endpoints of a fleet's target are not trusted")
}
