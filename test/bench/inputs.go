package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
	"github.com/credkeeper/credkeeper/test/hostile"
)

// measureInput starts a fleet on input that is stored already, and records its peak once await has returned.
func (b *bench) measureInput(work string, f fleet, flags []string, await func(fleetProcess)) {
	p := b.startFleet(credkeeper, f, flags...)
	defer p.Kill()
	await(p)
	time.Sleep(b.idleFor)
	b.record(work, credkeeper, p.peakMiB())
}

func (b *bench) newFleet() fleet {
	b.growTo(len(b.namespaces)+1, b.cluster.CA.PEM)
	return fleet{namespace: b.namespaces[len(b.namespaces)-1]}
}

// costlyInputs has no GOMEMLIMIT, which would hide what an input takes.
func (b *bench) costlyInputs() {
	b.kubeconfigsOfEmptyUsers()
	b.listOfEmptyConfigMaps(emptyListMemory, 256<<10, hostile.Refusal)
	b.listOfEmptyConfigMaps(allowedListMemory, 40_000, "Cannot watch")
	b.rootCAsOfEmptyKeys()
	b.manyAccountNamespaces()
	b.manyInvalidRequests()
}

func (b *bench) kubeconfigsOfEmptyUsers() {
	const secrets = 8
	f := b.newFleet()
	for i := range secrets {
		secret := harness.TargetSecret(b.t, f.namespace, fmt.Sprint("users-", i), b.cluster.WithToken(""))
		secret.Data["kubeconfig"] = hostile.Kubeconfig()
		b.cluster.PutSecret(b.t, secret)
	}
	b.inTurns([]contestant{credkeeper}, func(contestant) {
		b.measureInput(emptyUsersMemory, f, nil, func(p fleetProcess) { p.awaitLines(hostile.Refusal, secrets, time.Now()) })
	})
}

func (b *bench) listOfEmptyConfigMaps(work string, items int, line string) {
	f := b.newFleet()
	b.register(f.namespace, "lists-", 1, hostile.ListsEmptyConfigMaps(b.t, b.cluster, items))
	b.inTurns([]contestant{credkeeper}, func(contestant) {
		b.measureInput(work, f, nil, func(p fleetProcess) { p.awaitLines(line, 1, time.Now()) })
	})
}

func (b *bench) rootCAsOfEmptyKeys() {
	const tenants = 16
	f := b.newFleet()
	b.register(f.namespace, "real-", 1, b.cluster.Admin(b.t))
	b.growTo(len(b.namespaces)+tenants, b.cluster.CA.PEM)
	namespaces := b.namespaces[len(b.namespaces)-tenants:]
	b.inTurns([]contestant{credkeeper}, func(contestant) {
		for _, namespace := range namespaces {
			hostile.PutRootCAOfEmptyKeys(b.t, b.cluster, namespace, b.emptyKeys)
		}
		b.measureInput(emptyKeysMemory, f, nil, func(p fleetProcess) { p.awaitLines("Updated the root CA", tenants, time.Now()) })
		b.verify(b.cluster.CA.PEM)
	})
}

func (b *bench) manyAccountNamespaces() {
	const targets = 5
	f, names := b.newFleet(), make([]string, b.accountNamespaces)
	for i := range names {
		names[i] = fmt.Sprint("accounts-", i)
	}
	for i := range targets {
		secret := harness.TargetSecret(b.t, f.namespace, fmt.Sprint("wide-", i), b.cluster.Admin(b.t))
		secret.Annotations["credkeeper.dev/issue-from"] = strings.Join(names, ",")
		b.cluster.PutSecret(b.t, secret)
	}
	b.inTurns([]contestant{credkeeper}, func(contestant) {
		b.measureInput(issueFromMemory, f, withIssuer(f), func(p fleetProcess) { p.awaitLines(servingLine, targets, time.Now()) })
	})
}

func (b *bench) manyInvalidRequests() {
	f := b.newFleet()
	b.load(b.invalidRequests, func(ctx context.Context, i int) error {
		_, err := b.client.CoreV1().Secrets(f.namespace).Create(ctx, hostile.InvalidRequest(f.namespace, fmt.Sprint("invalid-", i)), metav1.CreateOptions{})
		return err
	})
	b.inTurns([]contestant{credkeeper}, func(contestant) {
		b.measureInput(invalidRequestsMemory, f, withIssuer(f), func(p fleetProcess) {
			daemon := &harness.Daemon{Process: p.Process, URL: p.url}
			daemon.WaitForMetricAtLeast(b.t, float64(b.invalidRequests), "credkeeper_controller_syncs_total", "controller=kubeconfig-requests")
		})
	})
}

func withIssuer(f fleet) []string {
	return []string{"--controllers=*,kubeconfig-issuer", "--kubeconfig-issuer-namespaces=" + f.namespace}
}

// largeTargets checks the formula for memory where the namespaces count for more than the targets.
func (b *bench) largeTargets() {
	f := b.newFleet()
	f.targets = max(1, b.targets*6/100)
	b.register(f.namespace, "cluster-", f.targets, b.cluster.Admin(b.t))
	for _, size := range []struct {
		work       string
		namespaces int
	}{{largeTargetsMemory, b.few}, {hugeTargetsMemory, b.many}} {
		b.growTo(size.namespaces, b.cluster.CA.PEM)
		b.measureInput(size.work, f, nil, func(p fleetProcess) {
			harness.EventuallyWithin(b.t, 5*stallLimit, "every namespace of every target", func() error {
				time.Sleep(b.idleFor / 5)
				daemon := &harness.Daemon{Process: p.Process, URL: p.url}
				syncs, _ := daemon.Metric(b.t.Context(), "credkeeper_controller_syncs_total", "controller=root-ca-certificate-publisher-controller")
				return harness.AtLeast(int(syncs), f.targets*size.namespaces)
			})
		})
	}
}
