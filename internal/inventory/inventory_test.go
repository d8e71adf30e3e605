package inventory

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/auditlog"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestSortsWhatNeverExpiresFirstAndTheUnknownLast(t *testing.T) {
	credentials := []*Credential{
		{Location: "unknown", Expires: Expiry{Unknown: true}},
		{Location: "late", Expires: Expiry{Time: time.Unix(120, 0)}},
		{Location: "never"},
		{Location: "soon", Expires: Expiry{Time: time.Unix(60, 0)}},
	}
	Sort(credentials)
	var got []string
	for _, credential := range credentials {
		got = append(got, credential.Location+"="+credential.Expires.String())
	}
	expect.Equal(t, "order", got,
		[]string{"never=", "soon=1970-01-01T00:01:00Z", "late=1970-01-01T00:02:00Z", "unknown=unknown"})
}

func TestARefusedSourceIsAGapAndTheOthersAreRead(t *testing.T) {
	f := newFixture(t)
	f.forbid("secrets")
	inv := New(f.clients(), Options{})
	expect.Error(t, inv.Read(t.Context(), Secrets, APIServers, Secrets), "Secrets: secrets is forbidden")
	expect.Equal(t, "gaps", inv.Unknown,
		[]Unknown{{Source: "Secrets", Reason: "not permitted: secrets is forbidden: no", Failed: true}})
	expect.Equal(t, "rows", rowsOf(inv.List()), []string{"serving-certificate at the API server at own.invalid"})
}

func TestLeavesOutPublicRootsThatAClusterPublishes(t *testing.T) {
	f := newFixture(t)
	published := f.ca.PEM
	var public *testcert.Pair
	for i := range manyCAs {
		public = testcert.NewCA(t, fmt.Sprint("public ", i))
		published += public.PEM
	}
	f.api.Put(publishedCAs(published), secretWith("shop", "tls.crt", public.Client(t, "jane").PEM))
	listed := f.read(Options{}, Secrets).List()
	expect.Equal(t, "rows", len(listed), 1)
	expect.Equal(t, "CA", listed[0].Identity, NameOfCA("CN=kubernetes", certfacts.Key(f.ca.Certificate)))
}

func TestTakesTheServersCAFromTheConnectionWhereNoneIsPublished(t *testing.T) {
	f := newFixture(t)
	f.api.Remove(publishedCAs(""))
	f.api.Put(secretWith("holder", "tls.crt", f.ca.Client(t, "jane").PEM))
	clients := f.clients()
	clients.ServerCA = []byte(testcert.NewCA(t, "front").PEM + f.ca.PEM)
	inv := New(clients, Options{})
	expect.NoError(t, inv.Read(t.Context(), Secrets))
	expect.Equal(t, "rows", len(inv.List()), 2)
	expect.Equal(t, "signer", at(t, inv, "apps/holder, tls.crt").Signer, at(t, inv, "the kubeconfig for own.invalid").Identity)
}

func TestListsTheCertificatesThatTheClusterGaveToCSRs(t *testing.T) {
	f := newFixture(t)
	for name, certificate := range map[string]string{
		"issued": f.ca.Client(t, "jane").PEM, "pending": "", "by-another-signer": testcert.NewCA(t, "other").Client(t, "jane").PEM,
	} {
		f.api.Put(&certificatesv1.CertificateSigningRequest{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Status:     certificatesv1.CertificateSigningRequestStatus{Certificate: []byte(certificate)},
		})
	}
	expect.Equal(t, "rows", rowsOf(f.read(Options{}, CSRs).List()), []string{"client-certificate at csr/issued"})
}

func nodeWithReport(name, report string) *corev1.Node {
	annotations := map[string]string{nodereport.Annotation: report}
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations}}
}

func (f *fixture) reportOf(node string) string {
	factsOf := func(pair *testcert.Pair) certfacts.Certificate { return certfacts.Of(pair.Certificate, nil) }
	kubelet := new(factsOf(f.ca.Client(f.t, "kubelet")))
	clusterCA := []certfacts.Certificate{factsOf(f.ca)}
	report, err := json.Marshal(nodereport.Report{
		Version: nodereport.Version, Node: node, Taken: time.Now(), Published: time.Now(),
		Files: []nodereport.File{
			{Path: "/kubelet.conf", Role: nodereport.Kubeconfig, CAs: clusterCA, Certificate: kubelet},
			{Path: "/client.pem", Role: nodereport.KubeletClient, Certificate: kubelet},
			{Path: "/kubelet.crt", Role: nodereport.KubeletServing, Certificate: new(factsOf(f.ca.Server(f.t)))},
			{Path: "/etcd.crt", Role: nodereport.OtherPKI, CAs: []certfacts.Certificate{factsOf(testcert.NewCA(f.t, "etcd"))}},
		},
		Unreadable: []nodereport.Failure{{Path: "/broken.conf", Reason: "it is cut short"}},
	})
	expect.NoError(f.t, err)
	return string(report)
}

func TestListsWhatNodesReportAndNamesThoseThatDoNot(t *testing.T) {
	f := newFixture(t)
	f.api.Put(nodeWithReport("good", f.reportOf("good")), nodeWithReport("damaged", "{"))
	f.api.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "silent"}})
	inv := f.read(Options{}, Nodes)
	expect.Equal(t, "rows", rowsOf(inv.List()), []string{
		"ca at good:/etcd.crt", "client-certificate at good:/client.pem", "serving-certificate at good:/kubelet.crt",
	})
	expectGap(t, inv, "good:/broken.conf it is cut short", "damaged has a damaged report", "silent has no report: "+HowToReport)
}

// FuzzNodeReport reads any annotation, which a node may write itself.
func FuzzNodeReport(f *testing.F) {
	seeds := newFixture(f)
	f.Add(seeds.reportOf("node"))
	f.Add(`{"version": 1, "node": "node", "published": "2026-01-01T00:00:00Z", "files": [{"certificate": {}, "cas": [{}]}]}`)
	inv := seeds.read(Options{})
	f.Fuzz(func(t *testing.T, report string) {
		inv.Credentials, inv.Unknown = nil, nil
		inv.CAs.listed.Clear()
		node := NodeOf(nodeWithReport("node", report))
		expect.Equal(t, "has a report or a reason", node.Report == nil, node.NoReport != nil)
		if node.Report != nil {
			inv.addReport(node)
		}
		for _, credential := range inv.List() {
			expect.Equal(t, "names its node", strings.HasPrefix(credential.Location, "node:"), true)
			expect.Equal(t, "is taken never to expire", credential.Expires.String() == "", false)
		}
	})
}

func TestListsTheCredentialOfAFileOrSaysThatItHasNone(t *testing.T) {
	f := newFixture(t)
	own := testcert.File(t, kubeconfigOf(ownAddress, f.ca.PEM, f.ca.Client(t, "jane").PEM, ""))
	foreign := testcert.File(t, kubeconfigOf("https://other", "", testcert.NewCA(t, "other").Client(t, "jane").PEM, ""))
	inv := f.read(Options{KubeconfigFiles: []string{own, foreign}}, Files)
	expect.Equal(t, "rows", rowsOf(inv.List()), []string{"client-certificate at " + own})
	expectGap(t, inv, foreign+" it has no service-account token or client certificate that opens this cluster")
}

// event returns a line of an audit log.
func event(user, credentialID, annotations string) string {
	return fmt.Sprintf(`{"user": {"username": %q, "extra": {"authentication.kubernetes.io/credential-id": [%q]}}, `+
		`"sourceIPs": ["192.0.2.7"], "userAgent": "tool/1", "requestReceivedTimestamp": "2026-03-04T05:06:07Z", `+
		`"annotations": {%s}}`+"\n", user, credentialID, annotations)
}

func TestALogWithTooManyTokensIsReadAndCallsNoneIdle(t *testing.T) {
	f := newFixture(t)
	f.api.Put(secretWith("holder", "token", f.boundToken("late", "")))
	var lines strings.Builder
	for i := range 6000 {
		lines.WriteString(event(accountUser, fmt.Sprint("JTI=", i), ""))
	}
	lines.WriteString(event(accountUser, "JTI=late", ""))
	inv := f.read(Options{AuditLogs: &auditlog.Logs{Paths: []string{testcert.File(t, lines.String())}}}, Secrets, AuditLogs)
	expectGap(t, inv, "summed up by account")
	expect.Equal(t, "used by", at(t, inv, "apps/holder, token").UsedBy,
		"192.0.2.7 tool/1, with this or another credential of the user")
}

func TestAnOldLogDoesNotHideALaterUse(t *testing.T) {
	use := auditlog.Use{Last: time.Date(2026, 3, 4, 5, 0, 0, 0, time.UTC), Address: "192.0.2.7"}
	for label, want := range map[string]string{
		"2026-03-04": "2026-03-04T05:00:00Z by 192.0.2.7",
		"2026-03-05": "2026-03-05 by 192.0.2.7, at 2026-03-04T05:00:00Z",
	} {
		credential := &Credential{LastUsed: label}
		credential.setUse(use)
		expect.Equal(t, label, credential.LastUsed+" by "+credential.UsedBy, want)
	}
}

func TestARejectedCredentialGetsItsCure(t *testing.T) {
	f := newFixture(t)
	f.api.Fail("list", "secrets", apierrors.NewUnauthorized("Unauthorized"))
	inv := New(f.clients(), Options{})
	expect.Error(t, inv.Read(t.Context(), Secrets), "Unauthorized")
	expectGap(t, inv, "401: log in again")
}

func TestAuditLogsAddTheLastUseAndTheCallersThatNoSourceKnows(t *testing.T) {
	f := newFixture(t)
	client := f.ca.Client(t, "jane")
	f.api.Put(f.legacySecret("used"), f.legacySecret("idle"))
	f.api.Put(secretWith("holder", "tls.crt", client.PEM, "token", f.boundToken("known", "")))
	log := testcert.File(t, event("jane", "X509SHA256="+certfacts.Of(client.Certificate, nil).SHA256, "")+
		event("offline", "X509SHA256="+strings.Repeat("ab", 32), "")+
		event(accountUser, "JTI=known", "")+event(accountUser, "JTI=one", "")+event(accountUser, "JTI=two", "")+
		event(accountUser, "", `"authentication.k8s.io/legacy-token": "`+accountUser+`", `+
			`"authentication.k8s.io/legacy-token-manual-secret": "used"`)+
		event("jane@example.com", "", ""))

	inv := f.read(Options{AuditLogs: &auditlog.Logs{Paths: []string{log}}}, Secrets, AuditLogs)
	for _, location := range []string{"apps/used", "apps/holder, tls.crt", "apps/holder, token"} {
		used := at(t, inv, location)
		expect.Equal(t, location, used.LastUsed+" "+used.UsedBy, "2026-03-04T05:06:07Z 192.0.2.7 tool/1")
	}
	expect.Equal(t, "last use of the idle token", at(t, inv, "apps/idle").LastUsed, "")
	onlyInLog := slices.DeleteFunc(inv.List(), func(c *Credential) bool { return c.Source != AuditLogs })
	expect.Equal(t, "other callers", rowsOf(onlyInLog), []string{"bound-token at " + log, "client-certificate at " + log})
	expect.Equal(t, "their expiry", onlyInLog[0].Expires.String(), "unknown")
	expectGap(t, inv, "jane@example.com has called")
}

func TestHomeHoldsCredentialsForSeveralClusters(t *testing.T) {
	home, target := newFixture(t), newFixture(t)
	frontCA := testcert.NewCA(t, "front")
	home.api.Put(
		secretWith("edge", "config", kubeconfigOf(ownAddress, target.ca.PEM, target.ca.Client(t, "jane").PEM, "")),
		secretWith("edge-ca", "tls.crt", target.ca.PEM, "tls.key", target.ca.KeyPEM),
		secretWith("for-home", "token", home.boundToken("id", "")),
		secretWith("fronted", "config", kubeconfigOf(ownAddress, frontCA.PEM, frontCA.Client(t, "jane").PEM, "")),
		secretWith("opaque", "config", kubeconfigOf(ownAddress, frontCA.PEM, "", "front-token")))
	secrets := ReadHome(t.Context(), home.clients().Core, nil, nil)

	inv := target.read(Options{}, Secrets)
	inv.AddFromHome(t.Context(), secrets)
	for _, name := range []string{"apps/edge", "apps/fronted", "apps/opaque"} {
		inv.AddTargetSecret(secrets, name)
	}
	expect.Equal(t, "rows", rowsOf(inv.List()), []string{
		"ca at apps/edge-ca at home, with its private key",
		"client-certificate at apps/edge at home, config",
		"client-certificate at apps/fronted at home, config",
	})
	expectGap(t, inv, "apps/opaque at home")
	expect.Equal(t, "held", rowsOf(secrets.HeldFor("apps/edge")), []string{"client-certificate at apps/edge at home, config"})

	itself := home.read(Options{}, Secrets)
	itself.AddFromHome(t.Context(), secrets)
	expect.Equal(t, "home as its own target", rowsOf(itself.List()), []string{"bound-token at apps/for-home, token"})
}
