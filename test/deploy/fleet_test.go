package deploy

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/credkeeper/credkeeper/test/harness"
)

const fleetScrapeConfig = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
- job_name: credkeeper
  static_configs: [{targets: [%q, %q], labels: {namespace: addons}}]
`

func TestChartRunsAFleetInShards(t *testing.T) {
	t.Parallel()
	const user, clusters = "credkeeper", "clusters"
	home, target := newSite(t), newSite(t)
	home.createNamespace(t, clusters)
	values := "--set=fleet.namespaces={" + clusters + "},fleet.shards=2,serving.securePort=0,serving.plainPort=8080,flowSchema.enabled=true"
	home.install(t, values)
	target.install(t, values, "--set=target.rbacOnlyForUser="+user)
	assert.Equal(t, []string{"deployment.apps/credkeeper-shard-0", "deployment.apps/credkeeper-shard-1"}, home.owned(t, "deployments"))
	assert.Empty(t, home.owned(t, "clusterroles"))
	assert.Empty(t, target.owned(t, "deployments,flowschemas"))
	home.expectAccess(t, home.user(), false,
		action{Verb: "list", Resource: "secrets", Namespace: kubeSystem},
		action{Verb: "update", Resource: "secrets", Namespace: clusters},
		action{Verb: "create", Resource: "configmaps", Namespace: clusters},
		action{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: kubeSystem, Name: "credkeeper"})
	target.expectAccess(t, user, false, action{Verb: "create", Group: "coordination.k8s.io", Resource: "leases", Namespace: kubeSystem})
	shards := []replica{home.startReplicaOf(t, name+"-shard-0"), home.startReplicaOf(t, name+"-shard-1")}

	served := harness.TargetSecret(t, clusters, "served", target.User(t, user))
	served.Data["root-ca.crt"] = append(expiringCA(t), target.CA.PEM...)
	home.PutSecret(t, served)
	claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"iat":1,"exp":%d}`, time.Now().Unix()))
	home.WaitForEvent(t, home.PutSecret(t, harness.TargetSecret(t, clusters, "expired", target.WithToken("e30."+claims+".c2ln"))), "TargetUnreachable")
	home.PutSecret(t, harness.TargetSecret(t, clusters, "refused", target.WithToken("")))
	paused := harness.TargetSecret(t, clusters, "paused", target.WithToken(""))
	paused.Annotations["credkeeper.dev/paused"] = "true"
	home.PutSecret(t, paused)
	target.expectCleaning(t, kubeSystem)
	target.expectPublishing(t, target.Namespace(t), served.Data["root-ca.crt"])
	target.expectTracking(t, user)

	p := scraper{home.StartPrometheus(t, harness.PrometheusOptions{
		Config: fmt.Sprintf(fleetScrapeConfig, deployFile(t, alertsFile), strings.TrimPrefix(shards[0].URL, "http://"), strings.TrimPrefix(shards[1].URL, "http://")),
	})}
	p.waitFor(t, `count(leader_election_master_status == 1) == 2`)
	p.waitFor(t, `ALERTS{alertname="CredkeeperRootCAExpiring", target="clusters/served"}`)
	p.waitFor(t, `ALERTS{alertname="CredkeeperFleetTargetDown", target="clusters/expired"}`)
	p.waitFor(t, `ALERTS{alertname="CredkeeperFleetCredentialExpiring", target="clusters/expired", alertstate="firing"}`)
	p.waitFor(t, `ALERTS{alertname="CredkeeperFleetTargetRefused", target="clusters/refused"}`)
	p.waitFor(t, `credkeeper_fleet_target_paused{target="clusters/paused"}`)
	p.waitFor(t, `absent(ALERTS{alertname=~"CredkeeperFleet.*", target=~"|clusters/served|clusters/paused"})`)
	p.expectSeries(t, "clusters/served", func(selector string) bool {
		if strings.Contains(selector, "_building") || strings.Contains(selector, "_only_in_memory") {
			return false // No target is in these states now.
		}
		return strings.Contains(selector, "_fleet_") || (strings.Contains(selector, "target=") && !strings.Contains(selector, "requestor"))
	})

	home.PatchSecret(t, served, `{"stringData": {"kubeconfig": "a typo"}}`)
	p.waitFor(t, `ALERTS{alertname="CredkeeperFleetTargetOnlyInMemory", target="clusters/served"}`)
	assert.Equal(t, 1, p.count(t, `ALERTS{alertname="CredkeeperFleetTargetOnlyInMemory"}`))

	assert.Zero(t, shards[1].Stop(t))
	p.waitFor(t, `ALERTS{alertname="CredkeeperFleetShardMissing"}`)
	assert.Empty(t, home.Requests(t, harness.Query{User: home.user(), Code: http.StatusForbidden}))
	assert.Empty(t, target.Requests(t, harness.Query{User: user, Code: http.StatusForbidden}))
}
