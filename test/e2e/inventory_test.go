package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

type inventoryRow struct{ Cluster, Kind, Identity, Location, Signer, Expires, LastUsed, UsedBy, Revoke string }

type inventoryReport struct {
	Credentials []inventoryRow
	Unknown     []struct{ Cluster, Source, Reason string }
	// printed has both outputs.
	printed string
}

// inventory runs the command with an input, and expects it to exit with code.
func (s *site) inventory(t *testing.T, code int, input []byte, args ...string) inventoryReport {
	t.Helper()
	args = append([]string{"inventory", "--output=json", "--kubeconfig=" + harness.Kubeconfig(t, s.config)}, args...)
	command := exec.CommandContext(t.Context(), harness.Binary(t), args...)
	var stdout, stderr bytes.Buffer
	command.Env = []string{"HOME=" + t.TempDir()}
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(input), &stdout, &stderr
	_ = command.Run() // The exit code tells.
	report := inventoryReport{printed: stdout.String() + stderr.String()}
	require.Equal(t, code, command.ProcessState.ExitCode(), report.printed)
	require.NoError(t, json.Unmarshal(stdout.Bytes(), &report), report.printed)
	return report
}

func (r inventoryReport) rowsAt(location string) []inventoryRow {
	return slices.DeleteFunc(slices.Clone(r.Credentials), func(row inventoryRow) bool {
		return !strings.HasPrefix(row.Location, location)
	})
}

// only returns the one row whose location begins with a text.
func (r inventoryReport) only(t *testing.T, location string) inventoryRow {
	t.Helper()
	rows := r.rowsAt(location)
	require.Len(t, rows, 1, "at %s in %s", location, r.printed)
	return rows[0]
}

func (r inventoryReport) reason(cluster, source string) string {
	for _, gap := range r.Unknown {
		if gap.Cluster == cluster && gap.Source == source {
			return gap.Reason
		}
	}
	return ""
}

func secretOf(namespace, name, key string, value []byte) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string][]byte{key: value}}
}

// putIssuedCSR stores a CSR as a signer leaves it.
func (s *site) putIssuedCSR(t *testing.T, name string, certificate []byte) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: name}}, key)
	require.NoError(t, err)
	csrs := s.Client.CertificatesV1().CertificateSigningRequests()
	csr, err := csrs.Create(t.Context(), &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request}),
			SignerName: certificatesv1.KubeAPIServerClientSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	csr.Status.Certificate = certificate
	_, err = csrs.UpdateStatus(t.Context(), csr, metav1.UpdateOptions{})
	require.NoError(t, err)
}

// waitForClientCAs waits until the API server has published the CAs by which it verifies clients.
func (s *site) waitForClientCAs(t *testing.T) {
	t.Helper()
	harness.Eventually(t, "the client CAs", func() error {
		_, err := s.Client.CoreV1().ConfigMaps(kubeSystem).Get(t.Context(), "extension-apiserver-authentication", metav1.GetOptions{})
		return err
	})
}

// Depends on the version: the claims of real tokens, and the keys and CAs that the server publishes.
func TestInventoryListsWhatOpensACluster(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	s.waitForClientCAs(t)
	apps := s.Namespace(t)
	user, bound := s.ServiceAccount(t, apps, "argocd-manager")
	legacy := s.IssueLegacyToken(t, harness.LegacySecret(apps, "manager-token", "argocd-manager"))
	bootstrap := s.createToken(t, harness.In(30*time.Minute))
	deployer, laptop := s.User(t, "deployer"), s.User(t, "laptop")
	s.PutSecret(t, secretOf(apps, "argo", "config", fmt.Appendf(nil, `{"bearerToken": %q, "tlsClientConfig": {"caData": %q}}`,
		legacy, base64.StdEncoding.EncodeToString(s.CA.PEM))))
	s.PutSecret(t, secretOf(apps, "env", "TOKEN", []byte(bound)))
	s.putIssuedCSR(t, "jane", s.User(t, "jane").CertData)
	_, err := s.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker"}}, metav1.CreateOptions{})
	require.NoError(t, err)

	// Both kubeconfigs name a port of this test, which must get no connection.
	var calls atomic.Int32
	bait := httptest.NewUnstartedServer(http.NotFoundHandler())
	bait.Config.ConnState = func(net.Conn, http.ConnState) { calls.Add(1) }
	bait.StartTLS()
	t.Cleanup(bait.Close)
	deployer.Host = bait.URL
	s.PutConfigMap(t, configMap(apps, "deploy", map[string]string{"config": string(harness.KubeconfigData(t, deployer))}))
	other := shared.User(t, "stranger")
	other.Host = deployer.Host
	_, other.BearerToken = shared.ServiceAccount(t, shared.Namespace(t), "stranger")
	s.PutSecret(t, secretOf(apps, "other-cluster", "config", harness.KubeconfigData(t, other)))

	file := harness.Kubeconfig(t, laptop)
	report := s.inventory(t, 0, nil, "--kubeconfig-file="+file)
	revoke := "kubectl --namespace " + apps + " delete secret manager-token"
	for _, row := range []inventoryRow{report.only(t, apps+"/manager-token"), report.only(t, apps+"/argo, config")} {
		assert.Equal(t, []string{"legacy-token", user, "", revoke}, []string{row.Kind, row.Identity, row.Expires, row.Revoke})
		assert.Contains(t, report.Credentials[:2], row, "what never expires comes first")
	}
	assert.Equal(t, report.only(t, kubeSystem+"/"+bootstrap.Name), report.Credentials[2], "then the soonest")
	assert.Equal(t, "bound-token", report.only(t, apps+"/env, TOKEN").Kind)
	clientCA := report.only(t, "kube-system/extension-apiserver-authentication")
	for location, name := range map[string]string{apps + "/deploy (ConfigMap)": "deployer", "csr/jane": "jane", file: "laptop"} {
		row := report.only(t, location)
		assert.Equal(t, []string{"client-certificate", "CN=" + name, clientCA.Identity}, []string{row.Kind, row.Identity, row.Signer})
		assert.Contains(t, row.Revoke, "only a rotation")
	}
	assert.Equal(t, report.only(t, "the kubeconfig for").Identity, report.only(t, "the API server at").Signer)
	assert.Empty(t, report.rowsAt(apps+"/other-cluster"))
	assert.Contains(t, report.reason("", "nodes' reports"), "worker has no report")

	table := s.output(t, 0, s.config, "inventory", "--kubeconfig-file="+file)
	assert.Regexp(t, `(?s)^EXPIRES +KIND .*\nnever +legacy-token .*signed offline[^\n]*\n$`, table)
	keyLine := strings.Split(string(deployer.KeyData), "\n")[1]
	for _, secret := range []string{legacy[len(legacy)-40:], bound[len(bound)-40:], string(bootstrap.Data["token-secret"]), keyLine} {
		assert.False(t, harness.Leaks(report.printed+table, secret))
	}
	assert.Zero(t, calls.Load())
	assert.Empty(t, s.requests(t, harness.Query{WritesOnly: true}))
	assert.Empty(t, s.Requests(t, harness.Query{User: user}), "a token that is found is never used")

	soon := s.inventory(t, 1, nil, "--expires-within=45m", "--fail")
	assert.Equal(t, report.Credentials[2:3], soon.Credentials)
	assert.Empty(t, s.inventory(t, 0, nil, "--expires-within=1m", "--fail").Credentials)

	kubectl := strings.Fields(revoke)[1:]
	kubectl = append(kubectl, "--kubeconfig="+harness.Kubeconfig(t, s.Admin(t)))
	require.Zero(t, harness.StartProcess(t, harness.Program(t, "kubectl"), kubectl, nil).Wait(t))
	s.WaitForRevocation(t, legacy)
	assert.Empty(t, s.inventory(t, 0, nil).rowsAt(apps+"/argo"), "the copy of a revoked token opens nothing")

	s.config = laptop
	refused := s.inventory(t, 1, nil)
	assert.Regexp(t, `^not permitted: .*cannot list resource "secrets"`, refused.reason("", "Secrets"))
}

func TestInventoryListsRequestedAndIssuedTokens(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	s.namespace = s.Namespace(t)
	s.PutConfigMap(t, rootCA(s.namespace, s.CA.PEM))
	user, requested := s.request(t, "token")
	s.Consent(t, s.namespace, "app", s.namespace+"/issued")
	issued := s.PutSecret(t, harness.KubeconfigRequest(s.namespace, "issued", s.namespace+"/app", ""))
	d := s.start(t, controllers(tokenRequestor, kubeconfigIssuer),
		"--token-requestor-namespaces="+s.namespace, "--kubeconfig-issuer-namespaces="+s.namespace)
	token := s.WaitForNewToken(t, requested, "token", "")
	s.WaitForKubeconfig(t, issued, s.CA.PEM)
	d.Stop(t)

	report := s.inventory(t, 0, nil)
	expires := time.Unix(claimsOf(t, token).Expires, 0).UTC().Format(time.RFC3339)
	row := report.only(t, s.namespace+"/requested")
	assert.Equal(t, []string{"bound-token", user, expires}, []string{row.Kind, row.Identity, row.Expires})
	assert.Equal(t, "kubectl --namespace "+s.namespace+" delete secret requested", row.Revoke)
	assert.Contains(t, report.only(t, s.namespace+"/issued").Revoke, "credkeeper.dev/reissue")

	// Where the kubeconfig itself cannot be seen, its anchor stands for it.
	s.PatchSecret(t, issued, `{"data": null}`)
	row = s.inventory(t, 0, nil).only(t, s.namespace+"/issued")
	assert.Equal(t, []string{user, "unknown"}, []string{row.Identity, row.Expires})
	assert.Contains(t, row.Revoke, "delete secret credkeeper-anchor-")
}

// Depends on the version: what an audit event says about a credential.
func TestInventoryReadsARealAuditLog(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	s.waitForClientCAs(t)
	apps := s.Namespace(t)
	_, bound := s.ServiceAccount(t, apps, "ci")
	legacy := s.IssueLegacyToken(t, harness.LegacySecret(apps, "used", "ci"))
	s.IssueLegacyToken(t, harness.LegacySecret(apps, "idle", "ci"))
	bootstrap := s.createToken(t, "")
	stored := s.User(t, "stored")
	s.PutSecret(t, secretOf(apps, "certificate", "config", harness.KubeconfigData(t, stored)))
	s.PutSecret(t, secretOf(apps, "token", "token", []byte(bound)))
	outsider, outsidersToken := s.ServiceAccount(t, apps, "outsider")
	for agent, config := range map[string]*rest.Config{
		"legacy": s.WithToken(legacy), "bound": s.WithToken(bound), "stored": stored,
		"bootstrap": s.WithToken(string(bootstrap.Data["token-id"]) + "." + string(bootstrap.Data["token-secret"])),
		"offline":   s.User(t, "offline"), "outsider": s.WithToken(outsidersToken),
	} {
		config.UserAgent = "agent-" + agent
		harness.Eventually(t, "a call by "+agent, func() error { return harness.CallAnew(t.Context(), config, "/api") })
		s.WaitForRequest(t, harness.Query{UserAgent: config.UserAgent, Code: http.StatusOK})
	}

	log, err := os.ReadFile(s.AuditLog())
	require.NoError(t, err)
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err = zipper.Write(log)
	require.NoError(t, err)
	require.NoError(t, zipper.Close())
	for _, path := range []string{s.AuditLog(), harness.WriteFile(t, "audit.log.gz", zipped.Bytes()), "-"} {
		report := s.inventory(t, 0, log, "--audit-log="+path)
		for location, agent := range map[string]string{
			apps + "/used": "legacy", apps + "/token": "bound", apps + "/certificate": "stored", kubeSystem + "/" + bootstrap.Name: "bootstrap",
		} {
			row := report.only(t, location)
			assert.Contains(t, row.UsedBy, "127.0.0.1 agent-"+agent, location)
			lastUsed, err := time.Parse(time.RFC3339, row.LastUsed)
			require.NoError(t, err, location)
			assert.WithinDuration(t, time.Now(), lastUsed, 10*time.Minute)
		}
		assert.Empty(t, report.only(t, apps+"/idle").LastUsed)
		assert.Contains(t, fmt.Sprint(report.rowsAt(path)), "bound-token "+outsider+" "+path+"  unknown")
		// Before Kubernetes 1.32 the log has only the user of a certificate.
		if bytes.Contains(log, []byte("X509SHA256=")) {
			assert.Contains(t, fmt.Sprint(report.rowsAt(path)), "client-certificate offline (SHA-256 ")
		} else {
			assert.Contains(t, report.reason("", "audit logs"), "offline")
		}
	}

	cut := s.inventory(t, 1, zipped.Bytes()[:zipped.Len()/2], "--audit-log=-")
	assert.NotEmpty(t, cut.reason("", "audit logs"))
	assert.NotEmpty(t, cut.rowsAt(apps+"/used"), "the rest is listed")
}

// Depends on the version: the role that join grants must be enough.
func TestInventoryOfAFleetNeedsPermissionAndCoversHome(t *testing.T) {
	t.Parallel()
	home, target, dead := inOwnCluster(t), inOwnCluster(t), inNamespace(t)
	home.namespace = home.Namespace(t)
	edge, fleet := home.namespace+"/edge", "--fleet-namespaces="+home.namespace
	target.waitForClientCAs(t)
	target.PutConfigMap(t, rootCA(kubeSystem, target.CA.PEM))
	apps := target.Namespace(t)
	target.ServiceAccount(t, apps, "argocd-manager")
	legacy := target.IssueLegacyToken(t, harness.LegacySecret(apps, "manager-token", "argocd-manager"))
	argo := home.Namespace(t)
	home.PutSecret(t, secretOf(argo, "cluster-edge", "config", fmt.Appendf(nil, `{"bearerToken": %q, "tlsClientConfig": {}}`, legacy)))
	home.join(t, 0, target)

	refused := home.inventory(t, 1, nil, fleet)
	assert.Regexp(t, `^not permitted: .*--allow-inventory`, refused.reason(edge, "Secrets"))
	assert.Equal(t, joinedUser, refused.only(t, edge+" at home").Identity)
	assert.Regexp(t, edge+`: .*Secrets, ConfigMaps.*: not permitted`, home.output(t, 1, home.config, "inventory", fleet))
	status := home.output(t, 0, home.config, "status", fleet)
	assert.Regexp(t, `(?s)LEGACY TOKENS.*/edge [^\n]* 0 +not permitted .*--allow-inventory`, status)
	assert.NotContains(t, status, "NEVER EXPIRING")
	assert.Regexp(t, `(?s)/edge +not permitted .*--allow-inventory`, home.output(t, 1, home.config, "legacy-tokens", fleet))

	home.join(t, 0, target, "--allow-inventory=true")
	harness.Eventually(t, "the role to take effect", func() error {
		return harness.Equal(home.command(t, home.config, "inventory", fleet).Wait(t), 0)
	})
	for _, scope := range []string{fleet, "--fleet-target=" + edge} {
		report := home.inventory(t, 0, nil, scope)
		for _, row := range []inventoryRow{report.only(t, apps+"/manager-token"), report.only(t, argo+"/cluster-edge at home")} {
			assert.Equal(t, []string{edge, "legacy-token", ""}, []string{row.Cluster, row.Kind, row.Expires})
		}
		assert.Contains(t, report.only(t, edge+" at home").Revoke, "credkeeper.dev/reissue")
		assert.False(t, harness.Leaks(report.printed, legacy[len(legacy)-40:]))
	}
	assert.Regexp(t, `"legacyTokens": {\s+"permitted": true,\s+"count": 1\s`, home.output(t, 0, home.config, "status", fleet, "-ojson"))

	dead.config.Host = "https://" + harness.FreeAddress(t)
	unanswering := home.PutSecret(t, home.secretFor(t, "dead", dead))
	report := home.inventory(t, 1, nil, fleet)
	assert.Contains(t, report.reason(home.namespace+"/dead", "the whole cluster"), "it refuses connections")
	assert.Contains(t, report.only(t, home.namespace+"/dead at home").Identity, dead.user)
	home.Annotate(t, unanswering, "credkeeper.dev/paused", "true")
	assert.Equal(t, "it is paused", home.inventory(t, 0, nil, fleet).reason(home.namespace+"/dead", "the whole cluster"))
}

func TestStatusTakesAFrontsCertificateForNoLockout(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inNamespace(t)
	target.PutConfigMap(t, rootCA(target.namespace, target.CA.PEM))
	frontCA := harness.NewCA(t, "front")
	front := frontCA.Serve(t, harness.Proxy(t, target.config))
	direct := target.config
	target.config = &rest.Config{Host: front.URL, TLSClientConfig: rest.TLSClientConfig{CAData: frontCA.PEM, CertData: direct.CertData, KeyData: direct.KeyData}}
	home.PutSecret(t, home.secretFor(t, "fronted", target))
	status := func(args ...string) string {
		return home.output(t, 0, home.config, slices.Concat([]string{"status"}, home.flags, args)...)
	}
	assert.Regexp(t, `(?s)/fronted +\S+ +0 +unknown .*A front with a CA of its own`, status())
	assert.NotContains(t, status("--output=json"), `"lockout"`)

	behindFront := []string{"--fleet-target=" + home.namespace + "/fronted", "--api-server-addresses=" + strings.TrimPrefix(target.URL, "https://")}
	assert.Contains(t, status(behindFront[0]), "Lockout unknown:")
	assert.NotContains(t, status(behindFront...), "Lockout")
	target.PutConfigMap(t, rootCA(target.namespace, harness.NewCA(t, "wrong").PEM))
	assert.Contains(t, status(behindFront...), "Lockout:")
}
