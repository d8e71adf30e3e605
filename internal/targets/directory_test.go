package targets

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

var prod = cache.NewObjectName("fleet", "prod-kubeconfig")

func prodCluster(stage string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: clusterAPIGroup + "/v1beta2", Kind: "Cluster"},
		ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "prod", Labels: map[string]string{"stage": stage}},
	}
}

func startDirectory(t *testing.T, home *testenv.Env) *Directory {
	home.API.Put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: prod.Namespace, Name: prod.Name, Labels: map[string]string{clusterAPILabel: "prod"},
	}})
	d, err := NewDirectory(home.Cluster, Selection{Namespaces: []string{"fleet"}, Source: FromBoth, ShardCount: 1})
	expect.NoError(t, err)
	testenv.Pass(time.Second)
	return d
}

func TestClusterAPIMayBeInstalledAfterTheStart(t *testing.T) {
	testenv.RunWith(t, cluster.Options{}, func(t *testing.T, home *testenv.Env) {
		d := startDirectory(t, home)
		expect.Equal(t, "the labels", d.Get(prod).LabelsState, LabelsMissing)
		expect.NoError(t, d.LabelsReady())
		expect.Equal(t, "the Events", home.API.Warnings(), []string{"ClustersUnreadable"})

		var changes atomic.Int64
		d.OnChange(func(cache.ObjectName) { changes.Add(1) })
		home.API.Put(prodCluster("test"))
		testenv.Pass(clusterCheckPeriod)
		expect.Equal(t, "the labels", d.Get(prod).Labels, labels.Set{"stage": "test"})
		expect.Equal(t, "changes", changes.Load(), 1)

		// Cluster API's controllers write the status all the time.
		home.API.Put(prodCluster("test"))
		testenv.Pass(time.Second)
		expect.Equal(t, "changes after a write that changes no label", changes.Load(), 1)

		paused := prodCluster("test")
		paused.Annotations = map[string]string{clusterAPIPause: "false"}
		home.API.Put(paused)
		testenv.Pass(time.Second)
		expect.Equal(t, "paused, as Cluster API is by any value", d.Get(prod).Paused(), true)
		expect.Equal(t, "changes", changes.Load(), 2)
	})
}

func TestClustersThatMayNotBeReadAreReportedAndNotWaitedFor(t *testing.T) {
	testenv.RunWith(t, cluster.Options{}, func(t *testing.T, home *testenv.Env) {
		home.API.Put(prodCluster("test"))
		home.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if r.Resource == "clusters" {
				return nil, apierrors.NewForbidden(corev1.Resource("clusters"), "", errors.New("no role"))
			}
			return nil, nil
		})
		d := startDirectory(t, home)
		testenv.Pass(clusterCheckPeriod)
		expect.Equal(t, "the target", d.Get(prod).Presence, Present)
		expect.Equal(t, "the labels", d.Get(prod).LabelsState, LabelsMissing)
		expect.Error(t, d.LabelsReady(), "clusters in fleet", "no role")
		expect.Equal(t, "the Events", home.API.Warnings(), []string{"ClustersUnreadable"})
	})
}

func TestAPauseStaysOpenWhileHomeFailsInPassing(t *testing.T) {
	busy := apierrors.NewServiceUnavailable("etcd is away")
	for name, c := range map[string]struct {
		verb, resource string
		err            error
	}{
		"no answer": {"discover", "", errors.New("no route")}, "discovery": {"discover", "", busy}, "the list": {"list", "clusters", busy},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.RunWith(t, cluster.Options{}, func(t *testing.T, home *testenv.Env) {
				home.API.RefuseStreamedLists()
				home.API.Put(prodCluster("test"))
				home.API.Fail(c.verb, c.resource, c.err)
				d := startDirectory(t, home)
				testenv.Pass(patience / 2)
				expect.Equal(t, "the labels", d.Get(prod).LabelsState, LabelsLoading)
				home.API.Intercept(nil)
				testenv.Pass(time.Minute)
				expect.Equal(t, "the labels", d.Get(prod).LabelsState, LabelsKnown)
			})
		})
	}
}
