package inventory

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestRefusesBadFlagsBeforeItConnects(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	for flags, want := range map[string]string{
		"--expires-within=-1h":                            "--expires-within: use a time such as 30d",
		"--expires-within=30":                             "--expires-within",
		"--audit-log=" + missing:                          "--audit-log: " + missing + " does not exist",
		"--kubeconfig-file=" + missing:                    "--kubeconfig-file: open " + missing,
		"--kubeconfig-file=" + testcert.File(t, ""):       "is empty or has no cluster",
		"--api-server-addresses=https://x":                "--api-server-addresses: write it as host:port",
		"--fleet-namespaces=fleet --audit-log=-":          "a log belongs to one cluster",
		"--fleet-namespaces=f --api-server-addresses=x:1": "addresses belong to one cluster",
	} {
		_, err := clitest.Execute(t, NewCommand("test"), append(strings.Fields(flags), "--kubeconfig="+missing)...)
		expect.Error(t, err, want)
	}
}

// startWithTokens returns a cluster with a bootstrap token for each expiration, which is named by its key.
func startWithTokens(t *testing.T, expirations map[string]string) *clitest.Cluster {
	cluster := clitest.StartCluster(t)
	for id, expiration := range expirations {
		cluster.Put(&corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "bootstrap-token-" + id},
			Type:       corev1.SecretTypeBootstrapToken,
			Data:       map[string][]byte{"expiration": []byte(expiration)},
		})
	}
	return cluster
}

func inDays(days int) string { return time.Now().AddDate(0, 0, days).Format(time.RFC3339) }

func TestFiltersByExpiryAndFailsOnRequest(t *testing.T) {
	cluster := startWithTokens(t, map[string]string{
		"never": "", "past": inDays(-1), "soon": inDays(29), "late": inDays(31), "bad": "tomorrow",
	})
	list := func(flags ...string) (tokens []string, output string, err error) {
		output, err = clitest.Execute(t, NewCommand("test"), append(flags, "-ojson", "--kubeconfig="+cluster.Kubeconfig)...)
		var parsed struct{ Credentials []map[string]string }
		expect.NoError(t, json.Unmarshal([]byte(output), &parsed))
		for _, row := range parsed.Credentials {
			expect.Equal(t, "fields", len(row), 8)
			if id, isToken := strings.CutPrefix(row["identity"], "system:bootstrap:"); isToken {
				tokens = append(tokens, id)
			}
		}
		return tokens, output, err
	}
	tokens, _, err := list()
	expect.NoError(t, err)
	expect.Equal(t, "all", tokens, []string{"never", "past", "soon", "late", "bad"})

	tokens, output, err := list("--expires-within=30d", "--fail")
	expect.Error(t, err, "--fail: the inventory lists 2 credentials")
	expect.Equal(t, "within 30 days", tokens, []string{"past", "soon"})
	expect.Error(t, errors.New(output), "it hides 1 credential of unknown expiry")

	tokens, _, err = list("--expires-within=0")
	expect.NoError(t, err)
	expect.Equal(t, "expired", tokens, []string{"past"})
}

func TestAnEmptyListPassesOnlyIfAllWasRead(t *testing.T) {
	cluster := startWithTokens(t, map[string]string{"never": ""})
	flags := []string{"--expires-within=30d", "--fail", "--kubeconfig=" + cluster.Kubeconfig}
	output, err := clitest.Execute(t, NewCommand("test"), append(flags, "-ojson")...)
	expect.NoError(t, err)
	expect.Error(t, errors.New(output), `"credentials": [],`)

	cluster.Fail("list", "secrets", apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no")))
	output, err = clitest.Execute(t, NewCommand("test"), flags...)
	expect.Error(t, err, "the inventory is incomplete: it could not read all of Secrets")
	expect.Error(t, errors.New(output), "Nothing that was found expires", "\n  Secrets: not permitted: ")
	expect.Equal(t, "ends with what no tool can see", strings.HasSuffix(output, "has never called\n"), true)
}

func TestTextFromAClusterStaysText(t *testing.T) {
	const hostile, escaped = "a\x1b[2J\u009b\u202e", `a\u001b[2J\u009b\u202e`
	found := &report{
		credentials: []*inventory.Credential{{Identity: hostile}, {Identity: strings.Repeat("x", 5000)}},
		unknown:     []inventory.Unknown{{Source: "x", Reason: hostile}},
	}
	for _, format := range []cli.Format{cli.FormatTable, cli.FormatJSON} {
		var text strings.Builder
		expect.NoError(t, found.print(&text, format))
		expect.Equal(t, "escaped texts", strings.Count(text.String(), escaped), 2)
		expect.Equal(t, "is JSON", json.Valid([]byte(text.String())), format == cli.FormatJSON)
		expect.Equal(t, "a long cell widens no other row", text.Len() < 6000, true)
	}
}

func TestAFileNeedNotOpenEveryTarget(t *testing.T) {
	found := &report{
		credentials: []*inventory.Credential{{Cluster: "fleet/a", Source: inventory.Files, Location: "for-a"}},
		unknown: []inventory.Unknown{
			{Cluster: "fleet/b", Source: "for-a"}, {Cluster: "fleet/a", Source: "stray"}, {Cluster: "fleet/b", Source: "stray"},
		},
	}
	found.mergeNotesOnFile("for-a")
	found.mergeNotesOnFile("stray")
	expect.Equal(t, "gaps", found.unknown, []inventory.Unknown{
		{Source: "stray", Reason: "it has no service-account token or client certificate that opens a target"},
	})
}
