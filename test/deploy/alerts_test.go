package deploy

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

const day = 24 * time.Hour

const pageScrapeConfig = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
- {job_name: credkeeper, honor_labels: true, static_configs: [{targets: [%q]}]}
`

// evaluate has Prometheus run the rules on a page of metrics that never changes. The rules look back two seconds
// in place of lookBack, so it returns once every series counts as unchanged for that long.
func evaluate(t *testing.T, page, lookBack string) scraper {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		_, _ = io.WriteString(w, page)
	}))
	t.Cleanup(server.Close)
	rules, err := os.ReadFile(deployFile(t, alertsFile))
	require.NoError(t, err)
	hastened := harness.WriteFile(t, "alerts.yaml", []byte(strings.ReplaceAll(string(rules), lookBack, "offset 2s")))
	// No query goes through the front, so no cluster has to vouch for a caller.
	p := scraper{new(harness.Cluster).StartPrometheus(t, harness.PrometheusOptions{
		Config: fmt.Sprintf(pageScrapeConfig, hastened, server.Listener.Addr()),
	})}
	p.waitFor(t, `up offset 5s == 1`)
	return p
}

func TestAlertsTellALateRenewalFromAHealthyToken(t *testing.T) {
	t.Parallel()
	var page strings.Builder
	sample := func(metric, labels string, value int64) {
		fmt.Fprintf(&page, "credkeeper_%s{%s} %d\n", metric, labels, value)
	}
	// credential has used a share of its life. The kinds that end in "untold" have no time of issue.
	credential := func(kind string, life time.Duration, used float64) {
		issued := time.Now().Add(-time.Duration(used * float64(life)))
		target := fmt.Sprintf(`target="%s/%v-%v"`, kind, life, used)
		sample("fleet_target_credential_expiry_timestamp_seconds", target, issued.Add(life).Unix())
		if !strings.HasSuffix(kind, "untold") {
			sample("fleet_target_credential_issue_timestamp_seconds", target, issued.Unix())
		}
		if kind == "paused" {
			sample("fleet_target_paused", target, 1)
		}
	}
	lives := []time.Duration{time.Hour, day, 2 * day, 7 * day, 30 * day}
	for _, life := range lives {
		// The issuer renews a target's own token after a third, Cluster API after half, and no owner after 84%.
		for _, used := range []float64{0, 0.34, 0.5, 0.84} {
			credential("healthy", life, used)
		}
		credential("late", life, 0.92)
		credential("paused", life, 1.1)
	}
	credential("healthy", 365*day, 0.98)
	credential("late", 365*day, 0.99)
	credential("healthy-untold", 30*time.Hour, 0.84)
	credential("late-untold", 30*time.Hour, 0.95)
	sample("prometheus_token_expiry_timestamp_seconds", `namespace="healthy"`, time.Now().Add(5*time.Hour).Unix())
	sample("prometheus_token_expiry_timestamp_seconds", `namespace="late"`, time.Now().Add(2*time.Hour).Unix())

	sample("fleet_target_paused", `target="paused/edge"`, 1)
	for _, target := range []string{`target="paused/edge"`, `target="late/edge"`} {
		place := target + `,secret_namespace="gitops"`
		sample("fleet_target_refused", target, 1)
		sample("kubeconfig_issuer_unhealthy_secrets", place+`,state="failing"`, 1)
		sample("kubeconfig_issuer_unhealthy_expiry_timestamp_seconds", place, time.Now().Unix())
	}

	sample("fleet_target_up", `target="late/edge"`, 0)
	sample("fleet_target_up", `target="healthy/new"`, 0)
	sample("fleet_target_building", `target="healthy/new"`, 1)
	for namespace, count := range map[string]int64{"healthy": 0, "late": 1} {
		sample("kubeconfig_templates", `state="invalid",namespace="`+namespace+`"`, count)
		sample("kubeconfig_template_requests", `state="blocked",namespace="`+namespace+`"`, count)
	}
	sample("kubeconfig_template_requests", `state="held",namespace="healthy"`, 1)

	p, late := evaluate(t, page.String(), "offset 1d"), len(lives)+2
	for selector, want := range map[string]int{
		`alertname="CredkeeperFleetCredentialExpiring", target=~"late.*", alertstate="firing"`:           late,
		`alertname="CredkeeperKubeconfigRenewalsFailing", target="late/edge", secret_namespace="gitops"`: 1,
		`alertname="CredkeeperIssuedKubeconfigExpiring", target="late/edge", secret_namespace="gitops"`:  1,
		`alertname="CredkeeperFleetTargetDown", target="late/edge"`:                                      1,
		`alertname="CredkeeperKubeconfigTemplateFailing", namespace="late"`:                              2,
		`alertname="CredkeeperFleetTargetRefused", target="late/edge"`:                                   1,
		`alertname="CredkeeperPrometheusTokenExpiring", namespace="late"`:                                1,
	} {
		p.waitFor(t, fmt.Sprintf("count(ALERTS{%s}) == %d", selector, want))
	}
	assert.Zero(t, p.count(t, `ALERTS{target=~"healthy.*"} or ALERTS{namespace="healthy"}`), "a healthy token alerts")
	assert.Zero(t, p.count(t, `ALERTS{target=~"paused.*"}`), "a paused target alerts")
}

func TestAShortPrometheusTokenAlertsOnlyOnceItsRenewalIsLate(t *testing.T) {
	t.Parallel()
	const series = "credkeeper_prometheus_token_expiry_timestamp_seconds{namespace=%q} %d\n"
	// A token of 25 minutes may be renewed with 4 left.
	page := fmt.Sprintf(series, "healthy", time.Now().Add(4*time.Minute).Unix()) +
		fmt.Sprintf(series, "late", time.Now().Add(time.Minute).Unix())
	p := evaluate(t, page, "offset 2s")
	p.waitFor(t, `ALERTS{alertname="CredkeeperPrometheusTokenExpiring", namespace="late"}`)
	assert.Zero(t, p.count(t, `ALERTS{namespace="healthy"}`), "a healthy token alerts")
}
