// Command bench measures credkeeper beside kube-controller-manager and a bare
// client, on control planes that it starts on loopback. It needs Linux's /proc.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/credkeeper/credkeeper/test/harness"
)

// size is how much work a run does.
type size struct {
	rounds int
	// few and many are numbers of namespaces.
	few, many       int
	tokens, samples int
	unrelatedMB     int
	largeBundleKB   int
	rateLimitedFor  time.Duration
	idleFor         time.Duration
	// largeCopies is how many namespaces have a bundle of 1 MB.
	largeCopies          int
	connections, callers int
	callPeriod           time.Duration
	// targets is the size of the large fleet. fleetIdleFor outlasts every watch, and the period of each check.
	targets               int
	fleetIdleFor, deadFor time.Duration
	// secrets and auditLogMB are what the inventory reads.
	secrets, auditLogMB int
	// These are the sizes of the costly inputs.
	emptyKeys, accountNamespaces, invalidRequests int
	extraFlags                                    []string
	// releasedBinary is empty in a run without the last release.
	releasedBinary string
}

func fullSize() size {
	return size{
		rounds: 3, few: 1000, many: 10000, tokens: 5000, samples: 500, unrelatedMB: 200, largeBundleKB: 200,
		rateLimitedFor: 10 * time.Second, idleFor: 5 * time.Second,
		largeCopies: 150, connections: 4000, callers: 2000, callPeriod: 15 * time.Second,
		targets: 1000, fleetIdleFor: 10 * time.Minute, deadFor: time.Minute,
		secrets: 50000, auditLogMB: 2000,
		emptyKeys: 150_000, accountNamespaces: 100, invalidRequests: 6000,
	}
}

// suite is measurements that share a control plane.
type suite struct {
	name           string
	run            func(*bench)
	apiServerFlags []string
}

func suites() []suite {
	return []suite{
		{name: "idle", run: (*bench).idle},
		{name: "latency", run: (*bench).latency},
		{name: "rollout", run: (*bench).rollouts},
		{name: "edit", run: (*bench).edit},
		// No controller makes the ServiceAccounts that pods would need.
		{name: "check", run: (*bench).checkRotation, apiServerFlags: []string{"--disable-admission-plugins=ServiceAccount"}},
		{name: "inventory", run: (*bench).inventory},
		{name: "large-bundle", run: (*bench).largeBundle},
		{name: "tokens", run: (*bench).expireTokens},
		{name: "large-copies", run: (*bench).largeCopiesAfterSmall},
		{name: "requestor", run: (*bench).manyRequestorNamespaces},
		{name: "ports", run: (*bench).ports},
		{name: "inputs", run: (*bench).costlyInputs},
		{name: "large-targets", run: (*bench).largeTargets},
		{name: "fleet-cost", run: (*bench).fleetCost},
		{name: "fleet-trouble", run: (*bench).fleetTrouble},
		{name: "fleet-neighbours", run: (*bench).fleetNeighbours},
		{name: "kubeconfigs", run: (*bench).kubeconfigs},
		{name: "templates", run: (*bench).templates},
	}
}

func main() {
	s := fullSize()
	flag.IntVar(&s.rounds, "rounds", s.rounds, "how often each figure is measured, and the noisiest twice as often less one; the median is reported")
	flag.IntVar(&s.many, "namespaces", s.many, "the size of the large cluster")
	flag.IntVar(&s.secrets, "secrets", s.secrets, "how many Secrets the inventory reads, rounded up to a multiple of 20")
	flag.IntVar(&s.auditLogMB, "audit-log-mb", s.auditLogMB, "the size of the audit log that the inventory reads")
	flag.DurationVar(&s.fleetIdleFor, "fleet-idle", s.fleetIdleFor, "how long an idle fleet is measured")
	var names []string
	for _, suite := range suites() {
		names = append(names, suite.name)
	}
	only := flag.String("only", "", "the suites to run, among "+strings.Join(names, ",")+"; none only redraws the report")
	out := flag.String("out", "dist/bench", "where results are kept, by Kubernetes version, with the table and chart of them all")
	withRelease := flag.Bool("release", true, "also measure the last release, and compare with it")
	flag.Func("flag", "a further flag for credkeeper; may be repeated", func(value string) error {
		s.extraFlags = append(s.extraFlags, value)
		return nil
	})
	flag.Parse()

	if err := runSuites(s, *only, *out, *withRelease); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func runSuites(s size, only, out string, withRelease bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, suite := range suites() {
		if only != "" && !slices.Contains(strings.Split(only, ","), suite.name) {
			continue
		}
		err := harness.Run(ctx, func(t harness.T) {
			if withRelease {
				release, err := harness.Released(t, harness.ReleaseCommits(t)[0])
				harness.Check(t, err)
				s.releasedBinary = release.Binary
			}
			version, found := measure(t, suite, s)
			found.mergeInto(t, filepath.Join(out, version+".json"))
		})
		if err != nil {
			return err
		}
	}
	return harness.Run(ctx, func(t harness.T) { fmt.Print(writeReport(t, out)) })
}

// bench is one suite's control plane and findings.
type bench struct {
	size
	t       harness.T
	cluster *harness.Cluster
	// client speaks protobuf and has no rate limit.
	client     kubernetes.Interface
	namespaces []string
	// filled is how many of namespaces have been given a ConfigMap.
	filled  int
	figures figures
	// copies holds the path of each binary's copy, and built that of each program's binary.
	copies, built map[string]string
	// env is that of credkeeper.
	env []string
}

func measure(t harness.T, suite suite, s size) (version string, found figures) {
	b := &bench{size: s, t: t, figures: figures{}, copies: map[string]string{}, built: map[string]string{}}
	b.cluster = harness.StartCluster(t, harness.ClusterOptions{
		DisableAudit: true, APIServerFlags: suite.apiServerFlags,
	})
	config := b.cluster.Admin(t)
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	var err error
	b.client, err = kubernetes.NewForConfig(config)
	harness.Check(t, err)
	b.namespaces = []string{metav1.NamespaceSystem, metav1.NamespacePublic, metav1.NamespaceDefault, corev1.NamespaceNodeLease}
	server, err := b.client.Discovery().ServerVersion()
	harness.Check(t, err)

	suite.run(b)
	return strings.TrimPrefix(server.GitVersion, "v"), b.figures
}

func (b *bench) record(work string, who contestant, value float64) {
	b.t.Logf("%-12s %9.2f  %s", who, value, work)
	b.figures.add(work, who, value)
}

// inTurns lets the contestants alternate, so that a drift of the machine falls on all alike.
// Every other round goes backwards, since a turn also pays for what the one before has left in the server.
func (b *bench) inTurns(contestants []contestant, turn func(contestant)) {
	alternate(b.rounds, contestants, turn)
}

// inMoreTurns is for figures that vary by more than the contestants differ.
func (b *bench) inMoreTurns(contestants []contestant, turn func(contestant)) {
	alternate(2*b.rounds-1, contestants, turn)
}

func alternate(rounds int, contestants []contestant, turn func(contestant)) {
	for range rounds {
		for _, who := range contestants {
			turn(who)
		}
		slices.Reverse(contestants)
	}
}
