package cluster

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

func newCluster(t *testing.T, options Options) (*Cluster, *fakeapi.Server) {
	t.Helper()
	api := fakeapi.New()
	c, err := New(api.Config(), options)
	expect.NoError(t, err)
	expect.Running(t, c.Run)
	return c, api
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}, Data: map[string]string{"key": value}}
}

func configMapsIn(namespace string) Scope {
	return Scope{Resource: corev1.SchemeGroupVersion.WithResource("configmaps"), Namespace: namespace}
}

func summarizeValue(configMap *corev1.ConfigMap) string { return configMap.Data["key"] }

// fullLists counts the streamed and the paged ones, without the probes for the server's revision.
func fullLists(api *fakeapi.Server) int {
	return len(slices.DeleteFunc(api.Requests("configmaps", "stream", "list"), func(r fakeapi.Request) bool { return r.FieldSelector != "" }))
}

func watchValues(t *testing.T, c *Cluster, namespace string) *Informer[string] {
	t.Helper()
	informer, err := Watch(c, configMapsIn(namespace), summarizeValue)
	expect.NoError(t, err)
	synctest.Wait()
	return informer
}

func valueOf(t *testing.T, informer *Informer[string], name string) string {
	t.Helper()
	value, _, err := informer.Get(t.Context(), cache.NewObjectName("ns", name))
	expect.NoError(t, err)
	return value
}

// changes returns a function that drains the names of which informer has told.
func changes(informer *Informer[string]) func() []string {
	told := make(chan string, 100)
	informer.OnChange(func(name cache.ObjectName) { told <- name.Name })
	return func() (names []string) {
		for synctest.Wait(); len(told) > 0; {
			names = append(names, <-told)
		}
		slices.Sort(names)
		return names
	}
}

func TestInformersAreSharedByScopeAndFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{})
		api.Put(configMap("a", "1"))
		first := watchValues(t, c, "ns")
		expect.Equal(t, "shared in one scope", watchValues(t, c, "ns") == first, true)
		expect.Equal(t, "shared across scopes", watchValues(t, c, "other") == first, false)
		expect.Equal(t, "lists", fullLists(api), 2)

		// These closures have the same code and the same type.
		for _, prefix := range []string{"x", "y"} {
			informer, err := Watch(c, configMapsIn("ns"), func(configMap *corev1.ConfigMap) string { return prefix + configMap.Data["key"] })
			expect.NoError(t, err)
			synctest.Wait()
			expect.Equal(t, "summary", valueOf(t, informer, "a"), prefix+"1")
		}
	})
}

func TestInformerStopsWithItsLastUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{})
		first, second := watchValues(t, c, "ns"), watchValues(t, c, "ns")
		for i, informer := range []*Informer[string]{first, second} {
			informer.Stop()
			pass(time.Minute)
			expect.Equal(t, "open watches", api.OpenWatches(), 1-i)
		}
		api.Put(configMap("a", "1"))
		expect.Equal(t, "value in a new informer", valueOf(t, watchValues(t, c, "ns"), "a"), "1")
	})
}

func TestObjectOfTheWrongKindIsAnError(t *testing.T) {
	for _, options := range []Options{{}, {DisableCache: true}} {
		synctest.Test(t, func(t *testing.T) {
			c, api := newCluster(t, options)
			api.Put(configMap("a", "1"))
			informer, err := Watch(c, configMapsIn("ns"), func(secret *corev1.Secret) string { return secret.Name })
			expect.NoError(t, err)
			pass(time.Minute)
			informer.RecordWrite(configMap("a", "2"))
			_, _, err = informer.Get(t.Context(), cache.NewObjectName("ns", "a"))
			expect.Error(t, errors.Join(err, informer.Ready()), "*v1.ConfigMap", "*v1.Secret")
		})
	}
}

func TestRecordWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{})
		informer := watchValues(t, c, "ns")
		told := changes(informer)

		reply := configMap("a", "written")
		reply.ResourceVersion = "2"
		informer.RecordWrite(reply)
		expect.Equal(t, "value before the echo", valueOf(t, informer, "a"), "written")
		expect.Equal(t, "names before the echo", informer.Names(), []cache.ObjectName{{Namespace: "ns", Name: "a"}})
		api.Put(reply)
		pass(time.Minute)
		expect.Equal(t, "changes from the echo", told(), nil)

		api.Remove(reply)
		expect.Equal(t, "changes from the delete", told(), []string{"a"})
		informer.RecordWrite(reply)
		expect.Equal(t, "value after a late reply", valueOf(t, informer, "a"), "")
	})
}

func TestWriteThatTheWatchNeverConfirmsIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := newCluster(t, Options{})
		informer := watchValues(t, c, "ns")
		told := changes(informer)
		lost := configMap("a", "written")
		lost.ResourceVersion = "100"
		informer.RecordWrite(lost)
		pass(echoTimeout)
		expect.Equal(t, "changes", told(), []string{"a"})
		expect.Equal(t, "value", valueOf(t, informer, "a"), "")
	})
}

func TestDisabledCacheReadsLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{DisableCache: true})
		api.Put(configMap("a", "the value"))
		informer := watchValues(t, c, "ns")
		expect.Equal(t, "known", informer.Has(cache.NewObjectName("ns", "a")), true)
		_, existing := informer.Peek(cache.NewObjectName("ns", "a"))
		_, missing := informer.Peek(cache.NewObjectName("ns", "b"))
		expect.Equal(t, "what the cache knows", []Knowledge{existing, missing}, []Knowledge{Unknown, Absent})
		expect.Unreachable(t, informer.store.List(), "the value")
		expect.Equal(t, "value", valueOf(t, informer, "a"), "the value")
		expect.Equal(t, "reads", len(api.Requests("configmaps", "get")), 1)
	})
}
