package cluster

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

// informersByFactory asks each namespace's factory how many informers it has started.
func informersByFactory(t *testing.T, c *Cluster) map[string]int {
	counts := map[string]int{}
	for namespace, f := range c.informers.factories {
		counts[namespace] = len(f.WaitForCacheSyncWithContext(t.Context()).Synced)
	}
	return counts
}

func TestANamespaceHasOneFactoryForAllItsInformers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, api := newCluster(t, Options{})
		values := watchValues(t, c, "ns")
		watchValues(t, c, "other")
		sizes, err := Watch(c, configMapsIn("ns"), func(configMap *corev1.ConfigMap) int { return len(configMap.Data) })
		expect.NoError(t, err)
		synctest.Wait()
		expect.Equal(t, "informers", informersByFactory(t, c), map[string]int{"ns": 2, "other": 1})

		sizes.Stop()
		api.Put(configMap("a", "1"))
		pass(time.Minute)
		expect.Equal(t, "open watches after one has stopped", api.OpenWatches(), 2)
		expect.Equal(t, "value in its neighbour", valueOf(t, values, "a"), "1")
	})
}

func TestInFleetIsAPresetOfThreeSettings(t *testing.T) {
	for options, want := range map[Options][]bool{
		{}:                     {false, false, false},
		{Untrusted: true}:      {true, false, false},
		{LightInformers: true}: {false, true, false},
		{RareIdleWork: true}:   {false, false, true},
		{InFleet: true}:        {true, true, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, api := newCluster(t, options)
			api.Put(configMap(fmt.Sprintf("%0300d", 0), "a name that no real server would send"))
			informer := watchValues(t, c, "ns")
			pass(time.Second)
			got := []bool{informer.Ready() != nil, len(c.informers.factories) == 0, c.RareIdleWork()}
			expect.Equal(t, fmt.Sprintf("refusing, light and rare with %+v", options), got, want)
		})
	}
}

// BenchmarkInformerMemory reports the heap and stacks of one empty, synced informer.
// The figure includes the fake server's side of the watch, which is the same for both kinds.
func BenchmarkInformerMemory(b *testing.B) {
	const informers = 500
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc + stats.StackInuse)
	}
	for name, light := range map[string]bool{"factory": false, "light": true} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				c, err := New(fakeapi.New().Config(), Options{LightInformers: light})
				expect.NoError(b, err)
				stop := expect.Running(b, c.Run)
				before := inUse()
				for i := range informers {
					informer, err := Watch(c, configMapsIn(fmt.Sprint("ns-", i)), summarizeValue)
					expect.NoError(b, err)
					<-informer.Synced()
				}
				b.ReportMetric((inUse()-before)/informers/1024, "KiB/informer")
				stop()
			}
		})
	}
}
