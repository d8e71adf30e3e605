package rootca

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

// fixture is a publisher on a fake API server, whose certificate it chooses.
type fixture struct {
	*testenv.Env
	t        *testing.T
	old, new *testcert.Pair
	// outside and inside are the server's certificates, by the name asked for.
	outside, inside atomic.Pointer[testcert.Pair]
	// servers, when set, takes the place of those two.
	servers atomic.Pointer[apiservers.Survey]
	// samples counts the connections that were asked for on each route.
	samples   atomic.Int64
	publisher *publisher
	source    *testSource
	stop      func()
}

// newFixture has the old CA published in kube-system, kube-public and two tenants' namespaces.
func newFixture(t *testing.T, env *testenv.Env) *fixture {
	f := &fixture{Env: env, t: t, old: testcert.NewCA(t, "old"), new: testcert.NewCA(t, "new")}
	f.serve(f.old)
	for _, name := range []string{"kube-system", "kube-public", "a", "b"} {
		f.API.Put(namespace(name), configMap(name, f.old.PEM))
	}
	return f
}

func run(t *testing.T, test func(*testing.T, *fixture)) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) { test(t, newFixture(t, env)) })
}

func (f *fixture) serve(ca *testcert.Pair) {
	f.outside.Store(ca.Server(f.t))
	f.inside.Store(ca.Server(f.t))
}

func (f *fixture) both() string { return f.old.PEM + f.new.PEM }

// start runs a publisher that owns content, or that only fills gaps if that is empty.
func (f *fixture) start(content string, config Config) {
	f.t.Helper()
	config.Workers = 16
	if content != "" {
		f.source = &testSource{pem: content, changed: make(chan struct{})}
		config.Source = f.source
	}
	var err error
	f.publisher, err = newPublisher(f.Env.Env, config, f.probe)
	expect.NoError(f.t, err)
	f.resume()
}

// resume begins a new term.
func (f *fixture) resume() {
	f.stop = expect.Running(f.t, f.publisher.controller.Run)
	testenv.Pass(0)
}

func (f *fixture) probe(_ context.Context, samples int) apiservers.Survey {
	f.samples.Add(int64(samples))
	if survey := f.servers.Load(); survey != nil {
		return apiservers.Survey{Chains: slices.Clone(survey.Chains), Failures: survey.Failures}
	}
	return apiservers.Survey{Sampled: true, Chains: []apiservers.Chain{chainAt("outside", f.outside.Load()), chainAt("inside", f.inside.Load())}}
}

func chainAt(route string, leaf *testcert.Pair) apiservers.Chain {
	return apiservers.Chain{Route: route, Certificates: []*x509.Certificate{leaf.Certificate}}
}

// message returns that of the first Event with a reason, or "".
func (f *fixture) message(reason string) string {
	for _, event := range f.API.Events() {
		if event.Reason == reason {
			return event.Message
		}
	}
	return ""
}

func (f *fixture) parse(content string) *bundle.Bundle {
	parsed, err := bundle.Parse(content)
	expect.NoError(f.t, err)
	return parsed
}

// want changes the source, and waits for as long as the canary takes.
func (f *fixture) want(content string) {
	f.source.set(content)
	testenv.Pass(canaryPeriod)
}

func (f *fixture) put(objects ...fakeapi.Object) {
	f.API.Put(objects...)
	testenv.Pass(0)
}

func (f *fixture) stored(namespace string) *corev1.ConfigMap {
	return cmp.Or(fakeapi.Get(f.API, configMap(namespace, "")), &corev1.ConfigMap{})
}

func (f *fixture) expectBundle(content string, namespaces ...string) {
	f.t.Helper()
	for _, namespace := range namespaces {
		expect.Equal(f.t, "bundle in "+namespace, f.stored(namespace).Data["ca.crt"], content)
	}
}

func (f *fixture) writes() int {
	return len(f.API.Requests("configmaps", "create", "update", "delete"))
}

// states are the counts of namespaces that are current, behind and blocked.
func (f *fixture) states(want ...float64) {
	f.t.Helper()
	var got []float64
	for _, s := range []namespaceState{upToDate, behind, blocked} {
		got = append(got, f.Metric(`credkeeper_root_ca_namespaces{state="`+string(s)+`"}`))
	}
	expect.Equal(f.t, "current, behind and blocked", got, want)
}

func (f *fixture) denyUpdates(in func(namespace string) bool) {
	f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
		if r.Verb == "update" && in(r.Namespace) {
			return nil, apierrors.NewForbidden(corev1.Resource("configmaps"), r.Name, errors.New("policy says no"))
		}
		return nil, nil
	})
}

// otherWriter puts the old CA back in a namespace whenever it finds another.
func (f *fixture) otherWriter(namespace string) (stop func()) {
	return expect.Running(f.t, func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(300 * time.Millisecond) {
			if f.stored(namespace).Data["ca.crt"] != f.old.PEM {
				theirs := configMap(namespace, f.old.PEM)
				theirs.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "other"}}
				f.API.Put(theirs)
			}
		}
	})
}

func namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func configMap(namespace, content string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: bundle.ConfigMapName, Annotations: map[string]string{descriptionKey: "theirs"}},
		Data:       map[string]string{"ca.crt": content},
	}
}

// testSource is a Source in memory.
type testSource struct {
	mu      sync.Mutex
	pem     string
	changed chan struct{}
}

func (s *testSource) Current() (string, <-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pem, s.changed, nil
}

func (s *testSource) Ready() error { return nil }

func (s *testSource) set(pem string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.pem, s.changed = pem, make(chan struct{})
}
