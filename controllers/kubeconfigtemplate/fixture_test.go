package kubeconfigtemplate

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// The requests of the template "argo" for the fixture's two targets.
const (
	forEdge = "argo.fleet.edge"
	forProd = "argo.team-a.prod-kubeconfig"
)

func secretNamed(namespace, name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, Labels: map[string]string{}, Annotations: map[string]string{},
	}}
}

func argoTemplate() *corev1.Secret {
	s := secretNamed("argocd", "argo")
	s.Labels = map[string]string{issued.TemplateLabel: "true", "team": "platform"}
	s.Annotations = map[string]string{
		selectorAnnotation:             "stage=prod",
		copyLabelsAnnotation:           "stage, topology.example.com/*",
		tokenrequest.AccountAnnotation: "gitops/argocd",
		issued.FormatAnnotation:        "argocd",
	}
	s.Data = map[string][]byte{"project": []byte("platform")}
	return s
}

func labelledTarget(namespace, name string) *corev1.Secret {
	s := secretNamed(namespace, name)
	s.Labels = map[string]string{targets.Label: "true", "stage": "prod"}
	return s
}

func clusterAPITarget(namespace, name string) (*corev1.Secret, *metav1.PartialObjectMetadata) {
	s := secretNamed(namespace, name+"-kubeconfig")
	s.Labels["cluster.x-k8s.io/cluster-name"] = name
	return s, &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "cluster.x-k8s.io/v1beta2", Kind: "Cluster"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"stage": "prod"}},
	}
}

// fixture is a home with the template "argo", the target fleet/edge, and the Cluster team-a/prod.
type fixture struct {
	*testenv.Env
	t         *testing.T
	selection targets.Selection
	stop      func()

	template, edge, prodSecret *corev1.Secret
	prod                       *metav1.PartialObjectMetadata
}

func withFixture(t *testing.T, test func(*testing.T, *fixture)) {
	testenv.RunWith(t, cluster.Options{}, func(t *testing.T, home *testenv.Env) {
		f := &fixture{Env: home, t: t, template: argoTemplate(), edge: labelledTarget("fleet", "edge")}
		f.selection = targets.Selection{Namespaces: []string{"fleet", "team-a", "team-b"}, Source: targets.FromBoth, ShardCount: 1}
		f.prodSecret, f.prod = clusterAPITarget("team-a", "prod")
		f.API.Put(f.template, f.edge, f.prodSecret, f.prod)
		test(t, f)
	})
}

// run is withFixture once the controller has made both requests.
func run(t *testing.T, test func(*testing.T, *fixture)) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.start(f.Env.Env)
		f.expectRequests(forEdge, forProd)
		test(t, f)
	})
}

func (f *fixture) start(env controllers.Env) {
	directory, err := targets.NewDirectory(f.Cluster, f.selection)
	expect.NoError(f.t, err)
	c, err := New(env, Config{Namespaces: []string{"argocd"}, MaxTTL: 48 * time.Hour, Workers: 4, Targets: directory})
	expect.NoError(f.t, err)
	f.stop = expect.Running(f.t, c.Run)
	testenv.Pass(3 * time.Second)
}

// startAnother starts a controller whose metrics the fixture does not show.
func (f *fixture) startAnother() {
	env := f.Env.Env
	env.Metrics = prometheus.NewRegistry()
	f.start(env)
}

func (f *fixture) put(objects ...fakeapi.Object) {
	f.API.Put(objects...)
	testenv.Pass(time.Second)
}

// remove waits out the grace of a target that is gone.
func (f *fixture) remove(objects ...fakeapi.Object) {
	for _, object := range objects {
		f.API.Remove(object)
	}
	testenv.Pass(targetGrace + time.Second)
}

func (f *fixture) request(name string) *corev1.Secret {
	return fakeapi.Get(f.API, secretNamed("argocd", name))
}

func (f *fixture) editRequest(name string, change func(*corev1.Secret)) {
	s := f.request(name)
	change(s)
	f.put(s)
}

// expectRequests checks which of the two usual requests exist.
func (f *fixture) expectRequests(want ...string) {
	f.t.Helper()
	var got []string
	for _, name := range []string{forEdge, forProd} {
		if f.request(name) != nil {
			got = append(got, name)
		}
	}
	expect.Equal(f.t, "the requests", got, want)
}

func (f *fixture) writes() int { return len(f.API.Requests("secrets", "create", "update", "delete")) }

// deleted counts the Secrets that the controller has asked to delete.
// A sync that runs before the watch shows a deletion may ask again, which its preconditions make harmless.
func (f *fixture) deleted() int {
	names := map[string]bool{}
	for _, request := range f.API.Requests("secrets", "delete") {
		names[request.Name] = true
	}
	return len(names)
}

func (f *fixture) count(state standing) float64 {
	return f.Metric(fmt.Sprintf(`credkeeper_kubeconfig_template_requests{state=%q}`, state))
}

// messages returns those of the Events with a reason as one error, or nil.
func (f *fixture) messages(reason string) error {
	var all []string
	for _, event := range f.API.Events() {
		if event.Reason == reason {
			all = append(all, event.InvolvedObject.Name+": "+event.Message)
		}
	}
	if len(all) == 0 {
		return nil
	}
	return errors.New(strings.Join(all, "\n"))
}
