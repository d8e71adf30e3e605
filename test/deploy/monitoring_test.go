package deploy

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

const alertsFile = "chart/alerts.yaml"

type ruleFile struct {
	Groups []struct {
		Rules []struct{ Alert, Expr, For string }
	}
}

type dashboard struct {
	Panels []struct {
		Targets []struct{ Expr string }
	}
}

const scrapeConfig = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
- job_name: credkeeper
  scheme: https
  authorization: {credentials: %q}
  tls_config: {ca_file: %q, server_name: credkeeper.addons.svc}
  static_configs: [{targets: [%q], labels: {namespace: addons}}]
`

// selector matches a name with an underscore and its labels, or else the start of a call.
var selector = regexp.MustCompile(`\b[a-z]+(_[a-z0-9]+)+(\{[^}]*\}|\()?`)

// grouping matches a list of labels, which may have underscores too.
var grouping = regexp.MustCompile(`\bby \([^)]*\)`)

// scraper is a Prometheus that has loaded the rules.
type scraper struct{ *harness.Prometheus }

// count returns how many series a query gives.
func (p scraper) count(t *testing.T, query string) int {
	t.Helper()
	body, err := harness.Get(t.Context(), p.DirectURL+"/api/v1/query?query="+url.QueryEscape(query))
	require.NoError(t, err, query)
	var reply struct {
		Data struct{ Result []struct{} }
	}
	require.NoError(t, json.Unmarshal([]byte(body), &reply))
	return len(reply.Data.Result)
}

func (p scraper) waitFor(t *testing.T, query string) {
	t.Helper()
	harness.Eventually(t, query, func() error { return harness.AtLeast(p.count(t, query), 1) })
}

// expressions returns the PromQL of every alert and panel.
func expressions(t *testing.T, target string) (all []string) {
	t.Helper()
	for _, group := range decode[ruleFile](t, alertsFile).Groups {
		for _, rule := range group.Rules {
			all = append(all, rule.Expr)
		}
	}
	variables := strings.NewReplacer("$job", "credkeeper", "$namespace", "addons", "$target", target, "$__rate_interval", "1m")
	for _, panel := range decode[dashboard](t, "chart/dashboard.json").Panels {
		for _, target := range panel.Targets {
			all = append(all, variables.Replace(target.Expr))
		}
	}
	return all
}

// expectSeries runs every query, and requires a series for each selector that applies.
func (p scraper) expectSeries(t *testing.T, target string, applies func(selector string) bool) {
	t.Helper()
	for _, expression := range expressions(t, target) {
		p.count(t, expression)
		selectors := selector.FindAllString(grouping.ReplaceAllString(expression, ""), -1)
		assert.NotEmpty(t, selectors, expression)
		for _, found := range selectors {
			if !strings.HasSuffix(found, "(") && applies(found) {
				assert.Positive(t, p.count(t, found), "no series matches %s", found)
			}
		}
	}
}

func expiringCA(t *testing.T) []byte {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "old"}, NotAfter: time.Now().AddDate(0, 0, 7), IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, public, private)
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func TestPrometheusScrapesTheSecurePortAndAlerts(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	certificate, key := s.CA.Issue(t, "credkeeper.addons.svc")
	s.putSecret(t, "serving", map[string][]byte{"tls.crt": certificate, "tls.key": key})
	s.putCA(t, "cluster-ca", slices.Concat(s.CA.PEM, expiringCA(t)))
	queried := s.startQueriedPrometheus(t)
	// The front accepts the API server's audience alone, so it rejects this token.
	s.install(t, "--set=serving.tlsSecret=serving,rootCA.configMap=cluster-ca,prometheus.url="+queried.URL,
		"--set=prometheus.ca.configMap=prometheus-ca,prometheus.token.audience=elsewhere",
		"--set=prometheus.gateway=true,controllers={*,token-requestor,kubeconfig-issuer},tokenRequestor.namespaces={addons}",
		"--set=kubeconfigIssuer.namespaces={addons},kubeconfigIssuer.accountNamespaces={addons}")
	r := s.startReplica(t)
	r.WaitUntilReady(t)

	_, token := s.ServiceAccount(t, s.namespace, "prometheus")
	s.run(t, "kubectl", "create", "clusterrole", "metrics-reader", "--verb=get", "--non-resource-url=/metrics")
	s.run(t, "kubectl", "create", "clusterrolebinding", "metrics-reader", "--clusterrole=metrics-reader", "--serviceaccount=addons:prometheus")
	p := scraper{s.StartPrometheus(t, harness.PrometheusOptions{
		Config: fmt.Sprintf(scrapeConfig, deployFile(t, alertsFile), token, harness.WriteFile(t, "ca.crt", s.CA.PEM), r.secureAddress),
	})}

	p.waitFor(t, `credkeeper_build_info{version!=""}`)
	p.waitFor(t, `ALERTS{alertname="CredkeeperRootCAExpiring", alertstate="firing", subject="CN=old"}`)
	assert.Equal(t, 1, p.count(t, `ALERTS{alertname="CredkeeperRootCAExpiring"}`))
	// The other rules wait for minutes, so they get only as far as pending.
	p.waitFor(t, `ALERTS{alertname="CredkeeperPrometheusTokenRejected", status="rejected"}`)
	assert.Zero(t, p.count(t, `ALERTS{alertname!~"CredkeeperRootCAExpiring|CredkeeperPrometheusTokenRejected"}`))
	assert.Empty(t, s.Requests(t, harness.Query{User: s.user(), Code: http.StatusForbidden}))

	abandoned := harness.RequestSecret(s.namespace, "abandoned", "absent", "token")
	abandoned.Annotations["credkeeper.dev/token-expires-at"] = harness.In(0)
	s.PutSecret(t, abandoned)
	p.waitFor(t, `ALERTS{alertname="CredkeeperTokenRenewalsFailing", state="invalid"}`)
	p.waitFor(t, `ALERTS{alertname="CredkeeperRequestedTokenExpiring", alertstate="firing"}`)
	unserved := harness.KubeconfigRequest(s.namespace, "unserved", "addons/absent", "")
	unserved.Annotations["credkeeper.dev/token-expires-at"] = harness.In(0)
	s.PutSecret(t, unserved)
	p.waitFor(t, `ALERTS{alertname="CredkeeperKubeconfigRenewalsFailing", state="invalid"}`)
	p.waitFor(t, `ALERTS{alertname="CredkeeperIssuedKubeconfigExpiring", alertstate="firing"}`)
	p.waitFor(t, `count(ALERTS{secret_namespace="addons"}) == 4`)
	p.expectSeries(t, ".*", func(selector string) bool {
		return !strings.Contains(selector, "_fleet_") && !strings.Contains(selector, "_template")
	})

	s.run(t, "kubectl", "delete", "clusterrolebinding", "credkeeper:addons:root-ca-publisher")
	s.expectAccess(t, s.user(), false, action{Verb: "create", Resource: "configmaps", Namespace: s.namespace})
	s.DeleteConfigMap(t, s.namespace, harness.RootCAConfigMap)
	p.waitFor(t, `ALERTS{alertname="CredkeeperSyncsFailing"}`)
	p.waitFor(t, `ALERTS{alertname="CredkeeperNamespacesBehind"}`)

	s.run(t, "helm", "upgrade", name, deployFile(t, "chart"), "--reuse-values", "--set=leaderElection.leaseName=another")
	p.waitFor(t, `ALERTS{alertname="CredkeeperNoLeader"}`)
	r.Kill()
	p.waitFor(t, `ALERTS{alertname="CredkeeperDown"}`)
}

func TestDocsCoverEveryAlertAndItsMetrics(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "reference", "metrics.md"))
	require.NoError(t, err)
	for _, group := range decode[ruleFile](t, alertsFile).Groups {
		for _, rule := range group.Rules {
			for _, word := range append(regexp.MustCompile(`credkeeper_\w+`).FindAllString(rule.Expr, -1), rule.Alert) {
				assert.True(t, strings.Contains(string(page), "`"+word+"`"), "docs/reference/metrics.md lacks %s", word)
			}
		}
	}
}
