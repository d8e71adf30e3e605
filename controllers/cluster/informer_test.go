package cluster

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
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

func watchValues(t *testing.T, c *Cluster, namespace string) *Informer[string] {
	t.Helper()
	informer, err := Watch(c, Scope{Resource: corev1.SchemeGroupVersion.WithResource("configmaps"), Namespace: namespace},
		func(configMap *corev1.ConfigMap) string { return configMap.Data["key"] })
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

func TestInformersAreSharedByScope(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{})
		first := watchValues(t, c, "ns")
		expect.Equal(t, "shared in one scope", watchValues(t, c, "ns") == first, true)
		expect.Equal(t, "shared across scopes", watchValues(t, c, "other") == first, false)
		expect.Equal(t, "lists", len(api.Requests("configmaps", "list")), 2)
	})
}

func TestInformerCatchesUpSoonAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{})
		api.Put(configMap("same", "1"), configMap("edited", "1"), configMap("removed", "1"))
		informer := watchValues(t, c, "ns")
		told := changes(informer)

		api.Intercept(func(fakeapi.Request) (runtime.Object, error) { return nil, syscall.ECONNREFUSED })
		api.BreakWatches()
		api.Put(configMap("edited", "2"), configMap("added", "1"))
		api.Remove(configMap("removed", ""))
		pass(time.Second)
		expect.NoError(t, informer.Ready())
		pass(10 * time.Minute)
		expect.Error(t, informer.Ready(), "configmaps keeps failing", "connection refused")

		api.Intercept(nil)
		pass(3 * time.Second)
		expect.NoError(t, informer.Ready())
		expect.Equal(t, "changes", told(), []string{"added", "edited", "removed"})
	})
}

func TestInformerThatMayListButNotWatchIsNotReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{})
		api.Fail("watch", "configmaps", apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("cannot watch")))
		informer := watchValues(t, c, "ns")
		pass(time.Minute)
		expect.Error(t, informer.Ready(), "cannot watch")
	})
}

func TestInformerOnASilentLinkIsNotReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{})
		informer := watchValues(t, c, "ns")
		restored := make(chan struct{})
		api.Intercept(func(fakeapi.Request) (runtime.Object, error) { <-restored; return nil, nil })
		api.BreakWatches()
		pass(2*failureGrace + time.Second)
		expect.Error(t, informer.Ready(), "does not answer")
		close(restored)
		pass(time.Second)
		expect.NoError(t, informer.Ready())
	})
}

func TestWrote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{})
		informer := watchValues(t, c, "ns")
		told := changes(informer)

		reply := configMap("a", "written")
		reply.ResourceVersion = "2"
		informer.Wrote(reply)
		expect.Equal(t, "value before the echo", valueOf(t, informer, "a"), "written")
		api.Put(reply)
		expect.Equal(t, "changes from the echo", told(), nil)

		api.Remove(reply)
		expect.Equal(t, "changes from the delete", told(), []string{"a"})
		informer.Wrote(reply)
		expect.Equal(t, "value after a late reply", valueOf(t, informer, "a"), "")
	})
}

func TestDisabledCacheReadsLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{DisableCache: true})
		api.Put(configMap("a", "1"))
		informer := watchValues(t, c, "ns")
		kept, found := informer.cached(cache.NewObjectName("ns", "a"))
		expect.Equal(t, "only the name is kept", found && kept == "", true)
		expect.Equal(t, "value", valueOf(t, informer, "a"), "1")
		expect.Equal(t, "reads", len(api.Requests("configmaps", "get")), 1)
	})
}
