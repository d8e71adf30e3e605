package kubeconfigtemplate

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

func TestWhatDeletesARequestAndWhatKeepsIt(t *testing.T) {
	both := []string{forEdge, forProd}
	for _, c := range []struct {
		name   string
		change func(*fixture)
		stay   []string
	}{
		{"a Cluster stops matching", func(f *fixture) { f.prod.Labels = nil; f.put(f.prod) }, []string{forEdge}},
		{"a Secret stops matching", func(f *fixture) { f.edge.Labels["stage"] = "test"; f.put(f.edge) }, []string{forProd}},
		{"the selector changes", func(f *fixture) { f.template.Annotations[selectorAnnotation] = "x"; f.put(f.template) }, nil},
		{"the template goes", func(f *fixture) { f.remove(f.template) }, nil},
		{"the template is turned off", func(f *fixture) { f.template.Labels[issued.TemplateLabel] = "false"; f.put(f.template) }, nil},
		{"a target goes", func(f *fixture) { f.remove(f.edge) }, []string{forProd}},
		{"a target loses its label", func(f *fixture) { delete(f.edge.Labels, targets.Label); f.put(f.edge) }, []string{forProd}},
		{"a Cluster goes after its Secret", func(f *fixture) { f.remove(f.prodSecret); f.remove(f.prod) }, []string{forEdge}},
		{"a Cluster is being deleted, and its Secret has gone", func(f *fixture) {
			f.prod.DeletionTimestamp = new(metav1.Now())
			f.put(f.prod)
			f.remove(f.prodSecret)
		}, []string{forEdge}},
		{"a target goes while the template is invalid", func(f *fixture) {
			delete(f.template.Annotations, selectorAnnotation)
			f.put(f.template)
			f.remove(f.edge)
		}, []string{forProd}},

		{"the selector has a typo", func(f *fixture) { f.template.Annotations[selectorAnnotation] = "a b"; f.put(f.template) }, both},
		{"the template's label has a typo", func(f *fixture) { f.template.Labels[issued.TemplateLabel] = "ture"; f.put(f.template) }, both},
		{"a target's label has a typo", func(f *fixture) { f.edge.Labels[targets.Label] = "ture"; f.put(f.edge) }, both},
		{"a kubeconfig is deleted for Cluster API to make it again", func(f *fixture) { f.remove(f.prodSecret) }, both},
		{"a Cluster is missing", func(f *fixture) { f.remove(f.prod) }, both},
		{"a target's Secret is replaced", func(f *fixture) {
			f.API.Remove(f.edge)
			testenv.Pass(targetGrace / 2)
			f.put(f.edge)
		}, both},
		{"paused targets stop matching", func(f *fixture) {
			f.prod.Annotations, f.prod.Labels = map[string]string{"cluster.x-k8s.io/paused": ""}, nil
			f.edge.Annotations["credkeeper.dev/paused"], f.edge.Labels["stage"] = "true", "test"
			f.put(f.prod, f.edge)
		}, both},
		{"the template is deleted with --cascade=orphan", func(f *fixture) {
			f.template.DeletionTimestamp, f.template.Finalizers = new(metav1.Now()), []string{metav1.FinalizerOrphanDependents}
			f.put(f.template)
			for _, name := range both {
				f.editRequest(name, func(s *corev1.Secret) { s.OwnerReferences = nil })
			}
			f.remove(f.template)
		}, both},
		{"the daemon gets another selector", func(f *fixture) {
			f.stop()
			f.selection.Selector = "typo"
			f.startAnother()
		}, both},
		{"another release serves other namespaces", func(f *fixture) {
			f.selection.Namespaces = []string{"others"}
			f.startAnother()
		}, both},
	} {
		t.Run(c.name, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				c.change(f)
				testenv.Pass(targetGrace + time.Second)
				f.expectRequests(c.stay...)
				testenv.Pass(20 * time.Minute)
				f.expectRequests(c.stay...)
				expect.Equal(t, "deletions", f.deleted(), len(both)-len(c.stay))
			})
		})
	}
}

func TestWhatWentWhileTheDaemonWasDownIsNoticed(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.stop()
		f.prod.Labels = nil
		f.put(f.prod)
		f.remove(f.edge)
		f.startAnother()
		testenv.Pass(targetGrace)
		f.expectRequests()
	})
}

func TestNothingIsDeletedOnAStaleOrFailedList(t *testing.T) {
	unavailable := apierrors.NewServiceUnavailable("etcd is away")
	empty := func(kind string) runtime.Object {
		return &metav1.List{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: kind}, ListMeta: metav1.ListMeta{ResourceVersion: "9999"}}
	}
	for name, list := range map[string]fakeapi.Interceptor{
		"failed": func(fakeapi.Request) (runtime.Object, error) { return nil, unavailable },
		"stale":  func(fakeapi.Request) (runtime.Object, error) { return empty("PartialObjectMetadataList"), nil },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				f.stop()
				f.API.RefuseStreamedLists()
				f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
					if r.Verb == "list" && r.Namespace != "argocd" {
						return list(r)
					}
					return nil, nil
				})
				reads := len(f.API.Requests("secrets", "get"))
				f.startAnother()
				testenv.Pass(10 * time.Minute)
				f.expectRequests(forEdge, forProd)
				expect.Equal(t, "the server was asked", len(f.API.Requests("secrets", "get")) > reads, name == "stale")
			})
		})
	}
}

func TestAMismatchIsConfirmedByTheServer(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.API.Fail("get", "clusters", errors.New("no route"))
		matching := f.prod.DeepCopy()
		f.prod.Labels = nil
		f.put(f.prod)
		testenv.Pass(30 * time.Second)
		f.expectRequests(forEdge, forProd)
		expect.Equal(t, "blocked", f.count(blocked), 1)

		f.API.SilenceWatches()
		f.API.Put(matching)
		f.API.Intercept(nil)
		testenv.Pass(time.Minute)
		f.expectRequests(forEdge, forProd)
	})
}

func TestATokenThatOutlivesItsTargetIsNamed(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		expiry := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
		for _, name := range []string{forEdge, forProd} {
			f.editRequest(name, func(s *corev1.Secret) {
				s.Annotations[issued.AnchorAnnotation] = "gitops/anchor"
				s.Annotations[tokenrequest.ExpiresAtAnnotation] = expiry
			})
		}
		f.prod.Labels = nil
		f.put(f.prod)
		expect.NoError(t, f.messages("KubeconfigNotRevoked"))
		f.remove(f.edge)
		expect.Error(t, f.messages("KubeconfigNotRevoked"), "argo: ", forEdge, "could not be revoked", expiry, "gitops/anchor")
	})
}
