package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	namespacesOfATarget = 20
	scrapePeriod        = 30 * time.Second
	// servingLine is logged by both contestants. Polling the metrics of a fleet would be load of its own.
	servingLine = "The target is serving"
)

// fleet is Secrets in one namespace, all of which name the bench's one server.
type fleet struct {
	namespace string
	targets   int
	// The rest name its figures.
	memory, cpu, seconds string
}

// fleetProcess is a contestant that serves a fleet.
type fleetProcess struct {
	process
	who contestant
	fleet
	url string
}

func (b *bench) register(namespace, prefix string, count int, config *rest.Config) {
	secret := harness.TargetSecret(b.t, namespace, "", config)
	b.load(count, func(ctx context.Context, i int) error {
		named := secret.DeepCopy()
		named.Name = fmt.Sprint(prefix, i)
		_, err := b.client.CoreV1().Secrets(namespace).Create(ctx, named, metav1.CreateOptions{})
		return err
	})
}

// newFleets returns a small one and one of ten times its size.
func (b *bench) newFleets() (small, large fleet) {
	b.growTo(namespacesOfATarget, b.cluster.CA.PEM)
	small = fleet{b.namespaces[len(b.namespaces)-2], b.targets / 10, smallFleetMemory, smallFleetCPU, smallFleetSeconds}
	large = fleet{b.namespaces[len(b.namespaces)-1], b.targets, largeFleetMemory, largeFleetCPU, largeFleetSeconds}
	return small, large
}

func (b *bench) startFleet(who contestant, f fleet, flags ...string) fleetProcess {
	kubeconfig := harness.Kubeconfig(b.t, b.cluster.Admin(b.t))
	if who == baseline {
		return fleetProcess{process: process{harness.StartProcess(b.t, b.build("baseline"), []string{kubeconfig, f.namespace}, nil), b.t}, who: who, fleet: f}
	}
	address := harness.FreeAddress(b.t)
	flags = append([]string{
		"--kubeconfig=" + kubeconfig, "--fleet-namespaces=" + f.namespace, "--metrics-bind-address=" + address,
		"--leader-elect-resource-name=bench-" + utilrand.String(8),
	}, flags...)
	flags = append(append(flags, listenFlags(b.t, harness.FreeAddress(b.t))...), b.extraFlags...)
	return fleetProcess{process{harness.StartProcess(b.t, b.copyOf(harness.Binary(b.t)), flags, nil), b.t}, who, f, "http://" + address}
}

// awaitLines returns how long it took until the log had a line that often.
func (p fleetProcess) awaitLines(line string, count int, since time.Time) (seconds float64) {
	harness.EventuallyWithin(p.t, 2*stallLimit, line, func() error { return harness.AtLeast(strings.Count(p.Log(p.t), line), count) })
	return time.Since(since).Seconds()
}

// fleetCost measures starts in turns, and then one long idle time for all together.
func (b *bench) fleetCost() {
	small, large := b.newFleets()
	b.build("baseline")
	for _, f := range []fleet{small, large} {
		b.register(f.namespace, "cluster-", f.targets, b.cluster.Admin(b.t))
	}
	var idle []fleetProcess
	for _, f := range []fleet{small, large} {
		b.inTurns([]contestant{credkeeper, baseline}, func(who contestant) {
			started := time.Now()
			p := b.startFleet(who, f)
			defer p.Kill()
			b.record(f.seconds, who, p.awaitLines(servingLine, f.targets, started))
		})
	}
	for _, f := range []fleet{small, large} {
		for _, who := range []contestant{credkeeper, baseline} {
			p := b.startFleet(who, f)
			p.awaitLines(servingLine, f.targets, time.Now())
			idle = append(idle, p)
		}
	}
	b.measureIdle(append(idle, b.startAuditingFleet(large)))
}

// startAuditingFleet has the requestor in place of the cleaner and the tracker, which leaves each target four watches.
// Each target finds one stored token, and so keeps checking that token and the signing key.
func (b *bench) startAuditingFleet(f fleet) fleetProcess {
	const namespace = metav1.NamespaceDefault
	flags := []string{"--controllers=root-ca-cert-publisher,token-requestor", "--token-requestor-namespaces=" + namespace}
	b.cluster.ServiceAccount(b.t, namespace, "reader")
	filler := b.start(credkeeper, b.cluster.CA.PEM, flags...)
	b.cluster.WaitForNewToken(b.t, b.cluster.PutSecret(b.t, harness.RequestSecret(namespace, "token", "reader", "token")), "token", "")
	filler.Kill()

	f.memory, f.cpu = auditingFleetMemory, auditingFleetCPU
	p := b.startFleet(credkeeper, f, flags...)
	p.awaitLines(servingLine, f.targets, time.Now())
	return p
}

func (b *bench) measureIdle(processes []fleetProcess) {
	before, started := map[fleetProcess]float64{}, time.Now()
	for _, p := range processes {
		before[p] = p.cpuSeconds()
	}
	var page string
	for time.Since(started) < b.fleetIdleFor {
		time.Sleep(min(scrapePeriod, b.fleetIdleFor))
		for _, p := range processes {
			if p.who != credkeeper {
				continue
			}
			scraped, err := harness.Get(b.t.Context(), p.url+"/metrics")
			harness.Check(b.t, err)
			if p.cpu == largeFleetCPU {
				page = scraped
			}
		}
	}
	for _, p := range processes {
		b.record(p.cpu, p.who, 100*(p.cpuSeconds()-before[p])/time.Since(started).Seconds())
		b.record(p.memory, p.who, p.peakMiB())
		// A target that had dropped out meanwhile would have logged it again.
		harness.Check(b.t, harness.Equal(strings.Count(p.Log(b.t), servingLine), p.targets))
	}
	b.record(fleetSeries, credkeeper, float64(strings.Count(page, `target="`))/float64(b.targets))
}

// fleetTrouble has a tenth of the targets behind a link that can fail.
func (b *bench) fleetTrouble() {
	_, f := b.newFleets()
	link, mortal, dead := newLink(b.t, b.cluster.URL), b.cluster.Admin(b.t), f.targets/10
	mortal.Host = link.url
	b.register(f.namespace, "mortal-", dead, mortal)
	b.register(f.namespace, "cluster-", f.targets-dead, b.cluster.Admin(b.t))

	const lease = "--leader-elect-resource-name=bench"
	p := b.startFleet(credkeeper, f, lease)
	p.awaitLines(servingLine, f.targets, time.Now())
	b.inTurns([]contestant{credkeeper}, func(who contestant) {
		next := b.startFleet(who, f, lease)
		(&harness.Daemon{Process: next.Process, URL: next.url}).WaitUntilReady(b.t)
		started := time.Now()
		harness.Check(b.t, harness.Equal(p.Stop(b.t), 0))
		p = next
		b.record(handoverSeconds, who, p.awaitLines(servingLine, f.targets, started))
	})

	link.fail(true)
	p.awaitLines("The target is unreachable", dead, time.Now())
	time.Sleep(b.deadFor / 2) // The backoff reaches its limit.
	refused := link.refused.Load()
	time.Sleep(b.deadFor)
	b.record(deadRequests, credkeeper, float64(link.refused.Load()-refused)/b.deadFor.Seconds())
	link.fail(false)
	b.record(returnSeconds, credkeeper, p.awaitLines(servingLine, f.targets+dead, time.Now()))

	joined := f.targets + dead
	b.inTurns([]contestant{credkeeper}, func(who contestant) {
		config := b.cluster.Admin(b.t)
		started := time.Now()
		b.register(f.namespace, fmt.Sprint("late-", joined, "-"), 1, config)
		joined++
		b.record(joinSeconds, who, p.awaitLines(servingLine, joined, started))
	})
}

// fleetNeighbours times a small cluster's new namespaces, while a large one starts and has a rollout with no rate limit.
func (b *bench) fleetNeighbours() {
	b.growTo(b.many, b.newBundle(0))
	small, f := harness.StartCluster(b.t, harness.ClusterOptions{DisableAudit: true}), fleet{namespace: metav1.NamespaceDefault}
	b.register(f.namespace, "small-", 1, small.Admin(b.t))
	p := b.startFleet(credkeeper, f, unlimited)
	p.awaitLines(servingLine, 1, time.Now())

	large, bundle := harness.TargetSecret(b.t, f.namespace, "large", b.cluster.Admin(b.t)), b.newBundle(0)
	large.Data["root-ca.crt"] = bundle
	done := b.revision() + b.many
	b.cluster.PutSecret(b.t, large)
	var slowest time.Duration
	for deadline := time.Now().Add(2 * stallLimit); b.revision() < done && time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		started := time.Now()
		small.WaitForRootCA(b.t, small.Namespace(b.t), small.CA.PEM)
		slowest = max(slowest, time.Since(started))
	}
	b.verify(bundle)
	b.record(neighbourSeconds, credkeeper, slowest.Seconds())
}
