package check

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// fixture has had the old CA in kube-system and "a" for an hour.
// The fake has no TLS or discovery, so two checks are left to test/e2e.
type fixture struct {
	*fakeapi.Server
	t        *testing.T
	old, new *testcert.Pair
	clients  Clients
	question Question
}

func run(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Server: fakeapi.New(), t: t, old: testcert.NewCA(t, "old"), new: testcert.NewCA(t, "new")}
		c, err := cluster.New(f.Config(), cluster.Options{})
		expect.NoError(t, err)
		prober, err := apiservers.NewProber(c, apiservers.None, false)
		expect.NoError(t, err)
		config := c.Config("test")
		f.clients = Clients{Cluster: c, Clients: inventory.Clients{
			Config:   config,
			Core:     corev1client.NewForConfigOrDie(config),
			Metadata: metadata.NewForConfigOrDie(config),
			Servers:  prober,
			Address:  ownAddress,
		}}
		f.question = Question{
			Before:       Switch,
			NewCA:        bundle.Read(f.new.PEM),
			Settle:       2 * time.Minute,
			MaxReportAge: 24 * time.Hour,
			Ignore:       []string{"trust-bundles", "api-servers"},
		}
		f.publish(f.old.PEM, "kube-system", "a")
		time.Sleep(time.Hour)
		test(t, f)
	})
}

func (f *fixture) both() string { return f.old.PEM + f.new.PEM }

func written(namespace, name string, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Data: data, ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, ManagedFields: []metav1.ManagedFieldsEntry{{Time: new(metav1.Now())}},
	}}
}

func (f *fixture) publish(content string, namespaces ...string) {
	for _, name := range namespaces {
		f.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, written(name, bundle.ConfigMapName, map[string]string{"ca.crt": content}))
	}
}

const ownAddress = "https://cluster.invalid"

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func kubeconfigWith(ca string) string { return kubeconfigFor("https://balancer.invalid", ca, "") }

func kubeconfigFor(server, ca, certificate string) string {
	return fmt.Sprintf(`{
		"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority-data": %q}}],
		"users": [{"name": "u", "user": {"client-certificate-data": %q}}],
		"contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}]
	}`, server, encode(ca), encode(certificate))
}

// secret returns a Secret in "a" that is written now.
func secret(name, key, value string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: written("a", name, nil).ObjectMeta, Data: map[string][]byte{key: []byte(value)}}
}

func legacySecret(ca string) *corev1.Secret {
	legacy := secret("legacy", "ca.crt", ca)
	legacy.Type = corev1.SecretTypeServiceAccountToken
	return legacy
}

// publishBoth publishes both CAs, and lets an hour pass.
func (f *fixture) publishBoth() {
	f.publish(f.both(), "kube-system", "a")
	time.Sleep(time.Hour)
}

// verifyClientsBy sets the API servers' --client-ca-file.
func (f *fixture) verifyClientsBy(cas string) {
	f.Put(written("kube-system", inventory.AuthenticationConfigMap, map[string]string{inventory.ClientCAKey: cas}))
}

// withHome gives the cluster a home, and returns that home and the beginning of an anchor that names it.
func (f *fixture) withHome() (*fakeapi.Server, issued.Anchor) {
	home := fakeapi.New()
	system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system"}}
	home.Put(system)
	f.clients.Home = &Home{Core: corev1client.NewForConfigOrDie(home.Config())}
	return home, issued.Anchor{Home: fakeapi.Get(home, system).UID, Account: cache.NewObjectName("a", "deployer")}
}

// expectText checks the words of the first item of a check.
func (f *fixture) expectText(report Report, check, problem, fix string) {
	f.t.Helper()
	item := report.Checks[slices.IndexFunc(report.Checks, func(r Result) bool { return r.Name == check })].Items[0]
	if !strings.Contains(item.Problem, problem) || !strings.Contains(item.Fix, fix) {
		f.t.Errorf("got %+v, want the problem %q and the fix %q", item, problem, fix)
	}
}

func (f *fixture) expectWarning(report Report, part string) {
	f.t.Helper()
	if len(report.Warnings) != 1 || !strings.Contains(report.Warnings[0], part) {
		f.t.Errorf("got the warnings %q, want one with %q", report.Warnings, part)
	}
}

// expect checks which checks are not safe, each as "name status: offenders".
func (f *fixture) expect(want ...string) Report {
	f.t.Helper()
	report := Check(f.t.Context(), f.clients, f.question)
	var got []string
	for _, check := range report.Checks {
		if line := check.Name + " " + string(check.Status) + ":"; check.Status != OK && check.Status != Ignored {
			for _, item := range check.Items {
				line += " " + item.Name
			}
			got = append(got, line)
		}
	}
	expect.Equal(f.t, "checks", got, want)
	expect.Equal(f.t, "safe", report.Safe, len(want) == 0)
	return report
}

// facts summarizes a certificate as a node with both CAs does.
func (f *fixture) facts(pair *testcert.Pair) *certfacts.Certificate {
	return new(certfacts.Of(pair.Certificate, []*x509.Certificate{f.old.Certificate, f.new.Certificate}))
}

// report returns the report of a worker that trusts some CAs, and whose kubelet has just started with a client
// certificate from signer.
func (f *fixture) report(name, cas string, signer *testcert.Pair) *nodereport.Report {
	trusted := factsOf(bundle.Read(cas).Certificates)
	return &nodereport.Report{
		Version:   nodereport.Version,
		Node:      name,
		Taken:     time.Now(),
		Published: time.Now(),
		Kubelet:   nodereport.Process{Name: "kubelet", Started: time.Now()},
		Files: []nodereport.File{
			{Path: "/kubelet.conf", Role: nodereport.Kubeconfig, CAs: trusted},
			{Path: "/ca.crt", Role: nodereport.ClusterCA, CAs: trusted},
			{
				Path:        "/client.pem",
				Role:        nodereport.KubeletClient,
				Changed:     time.Now(),
				Certificate: f.facts(signer.Client(f.t, "system:node:"+name)),
			},
		},
	}
}

func node(name, trustsCA string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: name, Annotations: map[string]string{inventory.TrustsCAAnnotation: trustsCA},
	}}
}

func (f *fixture) reporting(report *nodereport.Report) *corev1.Node {
	content, err := json.Marshal(report)
	expect.NoError(f.t, err)
	reporting := node(report.Node, "")
	reporting.Annotations[nodereport.Annotation] = string(content)
	return reporting
}

func down(n *corev1.Node) *corev1.Node {
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	return n
}
