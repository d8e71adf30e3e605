package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	bareWorkers = 16
	// stallLimit ends a measurement in which nothing is written any more.
	stallLimit = 2 * time.Minute
)

// concurrently makes n calls as the bare client does.
func concurrently(ctx context.Context, n int, call func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(bareWorkers)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return call(ctx, i) })
	}
	return group.Wait()
}

func (b *bench) load(n int, call func(ctx context.Context, i int) error) {
	harness.Check(b.t, concurrently(b.t.Context(), n, call))
}

// inBackground is load beside a measurement. wait returns when it is done.
func (b *bench) inBackground(n int, call func(ctx context.Context, i int) error) (wait func()) {
	done := make(chan error, 1)
	go func() { done <- concurrently(b.t.Context(), n, call) }()
	return func() { harness.Check(b.t, <-done) }
}

// newBundle returns one that no namespace has yet, and that verifies the server.
func (b *bench) newBundle(atLeastBytes int) []byte {
	bundle := harness.Bundle(b.cluster.CA, harness.NewCA(b.t, "next"))
	for len(bundle) < atLeastBytes {
		bundle = append(bundle, harness.NewCA(b.t, "another").PEM...)
	}
	return bundle
}

func rootCA(bundle []byte) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: harness.RootCAConfigMap, Annotations: map[string]string{"kubernetes.io/description": "The cluster's root CA."}},
		Data:       map[string]string{"ca.crt": string(bundle)},
	}
}

// growTo brings the cluster to n namespaces, each with a ConfigMap.
func (b *bench) growTo(n int, bundle []byte) {
	existing := len(b.namespaces)
	for i := existing; i < n; i++ {
		b.namespaces = append(b.namespaces, fmt.Sprintf("tenant-%05d", i))
	}
	core, filled := b.client.CoreV1(), b.filled
	b.load(n-filled, func(ctx context.Context, i int) (err error) {
		name := b.namespaces[filled+i]
		if filled+i >= existing {
			_, err = core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		}
		if err == nil {
			_, err = core.ConfigMaps(name).Create(ctx, rootCA(bundle), metav1.CreateOptions{})
		}
		return err
	})
	b.filled = n
}

// revision is etcd's count of writes. Reading it disturbs the server far less
// than a watch would, and is the same for every contestant.
func (b *bench) revision() int {
	list, err := b.client.CoreV1().PodTemplates(metav1.NamespaceDefault).List(b.t.Context(), metav1.ListOptions{Limit: 1})
	harness.Check(b.t, err)
	revision, err := strconv.Atoi(list.ResourceVersion)
	harness.Check(b.t, err)
	return revision
}

// mark is a moment in a run of writes.
type mark struct {
	revision int
	at       time.Time
}

func (m mark) rateSince(earlier mark) float64 {
	return float64(m.revision-earlier.revision) / m.at.Sub(earlier.at).Seconds()
}

func (b *bench) awaitRevision(wanted int) mark {
	for last := (mark{at: time.Now()}); ; time.Sleep(50 * time.Millisecond) {
		now := mark{b.revision(), time.Now()}
		switch {
		case now.revision >= wanted:
			return now
		case now.revision > last.revision+100: // more than Lease renewals account for
			last = now
		case now.at.Sub(last.at) > stallLimit:
			b.t.Fatalf("the writes stopped %d short", wanted-now.revision)
		}
	}
}

// verify checks that the counted writes were the wanted ones.
func (b *bench) verify(bundle []byte) {
	harness.Eventually(b.t, "every namespace to hold the bundle", func() error {
		options, holding := metav1.ListOptions{FieldSelector: "metadata.name=" + harness.RootCAConfigMap, Limit: int64(1 + 20<<20/len(bundle))}, 0
		for more := true; more; more = options.Continue != "" {
			page, err := b.client.CoreV1().ConfigMaps("").List(b.t.Context(), options)
			if err != nil {
				return err
			}
			holding += len(slices.DeleteFunc(page.Items, func(c corev1.ConfigMap) bool { return c.Data["ca.crt"] != string(bundle) }))
			options.Continue = page.Continue
		}
		return harness.Equal(holding, len(b.namespaces))
	})
}
