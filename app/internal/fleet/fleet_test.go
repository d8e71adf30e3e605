package fleet

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/rootca"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// fixture is a leading Fleet that runs the publisher.
type fixture struct {
	*Fleet
	t    *testing.T
	home *fakeapi.Server
	ca   *testcert.Pair
	// sockets counts the connections that the targets have open.
	sockets atomic.Int64
	endTerm func()
}

func newFixture(t *testing.T) *fixture { return newFixtureWith(t, func(*Fleet) {}) }

func newFixtureWith(t *testing.T, adjust func(*Fleet)) *fixture {
	f := &fixture{t: t, home: fakeapi.New(), ca: testcert.NewCA(t, "root")}
	home, err := cluster.New(f.home.Config(), cluster.Options{})
	expect.NoError(t, err)
	directory, err := targets.NewDirectory(home, targets.Selection{Namespaces: []string{"fleet"}, ShardCount: 1})
	expect.NoError(t, err)
	f.Fleet, err = New(Config{
		Targets: directory, Home: home, Cluster: cluster.Options{QPS: -1},
		Controllers: func(s Settings) []target.Spec {
			return []target.Spec{{Name: rootca.Name, Build: func(env controllers.Env) (controllers.Controller, target.Routes, error) {
				controller, err := rootca.New(env, rootca.Config{Source: s.RootCA, Workers: 2})
				return controller, nil, err
			}}}
		},
	})
	expect.NoError(t, err)
	adjust(f.Fleet)
	expect.Running(t, home.Run)
	f.endTerm = expect.Running(t, f.Lead)
	expect.Eventually(t, "the fleet is ready", func() bool { return f.controller.Ready() == nil })
	return f
}

func (f *fixture) serve(handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.TLS = true, &tls.Config{Certificates: []tls.Certificate{f.ca.Server(f.t).TLS()}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		f.sockets.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1}[state])
	}
	server.StartTLS()
	f.t.Cleanup(func() {
		f.endTerm()
		server.Close()
	})
	return server.URL
}

func newAPI() *fakeapi.Server {
	api := fakeapi.New()
	api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system"}})
	return api
}

func (f *fixture) secret(name, server string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: name, Labels: map[string]string{"credkeeper.dev/fleet-target": "true"}},
		Data:       map[string][]byte{"kubeconfig": kubeconfigFor(server, base64.StdEncoding.EncodeToString([]byte(f.ca.PEM)), "hunter2")},
	}
}

// series returns the values of those whose name and labels, as name{label=value,}, hold all of parts.
func (f *fixture) series(parts ...string) (values []float64) {
	families, err := f.Metrics().Gather()
	expect.NoError(f.t, err)
	for _, family := range families {
		for _, metric := range family.Metric {
			text := describeSeries(family, metric)
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
				values = append(values, metric.Gauge.GetValue()+metric.Counter.GetValue())
			}
		}
	}
	return values
}

func describeSeries(family *dto.MetricFamily, metric *dto.Metric) string {
	text := family.GetName() + "{"
	for _, label := range metric.Label {
		text += label.GetName() + "=" + label.GetValue() + ","
	}
	return text + "}"
}

func (f *fixture) await(want float64, parts ...string) {
	f.t.Helper()
	expect.Eventually(f.t, fmt.Sprint(parts, " is ", want), func() bool { return slices.Equal(f.series(parts...), []float64{want}) })
}

func TestTargetsThatLeaveLeaveNothingBehind(t *testing.T) {
	const targets = 50
	f, api := newFixture(t), newAPI()
	server, goroutines := f.serve(api), goleak.IgnoreCurrent()
	for i := range targets {
		f.home.Put(f.secret(fmt.Sprint(i), server))
	}
	f.await(targets, "state=serving")
	expect.Equal(t, "histograms, and any for one target", []int{len(f.series("duration_seconds{code=200")), len(f.series("duration_seconds", "target="))}, []int{1, 0})
	expect.Equal(t, "lockout gauges", len(f.series("credkeeper_root_ca_lockout{target=fleet/")), targets)

	for i := range targets {
		f.home.Remove(f.secret(fmt.Sprint(i), server))
	}
	expect.Eventually(t, "their series are gone", func() bool { return len(f.series("target=")) == 0 })
	expect.Eventually(t, "their sockets are closed", func() bool { return f.sockets.Load() == 0 })
	// The fleet's own workers may have started after the count.
	own := goleak.IgnoreAnyFunction("k8s.io/client-go/util/workqueue.(*Typed[...]).Get")
	expect.Eventually(t, "their goroutines have ended", func() bool { return goleak.Find(goroutines, own) == nil })
	expect.Equal(t, "deletes", api.Requests("configmaps", "delete"), nil)
}

func TestTheEndOfATermDisconnects(t *testing.T) {
	f := newFixture(t)
	f.home.Put(f.secret("a", f.serve(newAPI())))
	f.await(1, "target_up")
	f.endTerm()
	expect.Equal(t, "series of targets", f.series("target="), nil)
	expect.Eventually(t, "the socket is closed", func() bool { return f.sockets.Load() == 0 })
}

// slowLister is a controller whose first list arrives when the test says so.
type slowLister struct {
	*listers
	listed atomic.Bool
}

// listers counts the slowListers of a test.
type listers struct {
	running, listed atomic.Int64
	// tooMany is set if more than maxStarting ever had their first list on the way.
	tooMany atomic.Bool
	release chan struct{}
}

func (l *slowLister) Run(ctx context.Context) {
	if l.running.Add(1)-l.listers.listed.Load() > maxStarting {
		l.tooMany.Store(true)
	}
	select {
	case <-l.release:
		l.listers.listed.Add(1)
		l.listed.Store(true)
	case <-ctx.Done():
	}
}

func (l *slowLister) Ready() error {
	if l.listed.Load() {
		return nil
	}
	return cluster.ErrFirstList
}

func (*slowLister) Alive() error { return nil }

func TestOnlySomeTargetsListAtOnce(t *testing.T) {
	const count = maxStarting + 10
	all := &listers{release: make(chan struct{})}
	f := newFixtureWith(t, func(fleet *Fleet) {
		fleet.maxTurn = time.Hour
		build := func(controllers.Env) (controllers.Controller, target.Routes, error) {
			return &slowLister{listers: all}, nil, nil
		}
		fleet.config.Controllers = func(Settings) []target.Spec { return []target.Spec{{Name: "slow", Build: build}} }
	})
	api := newAPI()
	server := f.serve(api)
	for i := range count {
		f.home.Put(f.secret(fmt.Sprint(i), server))
	}
	expect.Eventually(t, "all are probed", func() bool { return len(api.Requests("configmaps", "get")) >= count })
	// Each list that arrives lets one more target start.
	for arrived := range int64(count) {
		expect.Eventually(t, "all turns are taken", func() bool {
			return all.running.Load() >= min(maxStarting+arrived, count)
		})
		all.release <- struct{}{}
	}
	f.await(count, "state=serving")
	expect.Equal(t, "more listed at once than the limit", all.tooMany.Load(), false)
}

func TestEventsAtHomeNeverQuoteTheTarget(t *testing.T) {
	f := newFixture(t)
	answering := func(code int) string {
		return f.serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "https://internal.invalid")
			http.Error(w, "internal", code)
		}))
	}
	causes := map[string]string{
		"redirect": answering(http.StatusFound), "401": answering(http.StatusUnauthorized), "status 503": answering(http.StatusServiceUnavailable),
		"not that of a Kubernetes": answering(http.StatusForbidden), "tls-server-name": strings.Replace(answering(http.StatusOK), "127.0.0.1", "localhost", 1),
	}
	for cause, server := range causes {
		f.home.Put(f.secret(strings.ToLower(strings.Fields(cause)[0]), server))
	}
	f.await(float64(len(causes)), "state=unreachable")
	expect.Eventually(t, "each has its Event", func() bool { return len(f.home.Events()) == len(causes) })
	for cause := range causes {
		if !slices.ContainsFunc(f.home.Events(), func(e *corev1.Event) bool {
			return e.Reason == "TargetUnreachable" && strings.Contains(e.Message, cause) && !strings.Contains(e.Message, "internal")
		}) {
			t.Errorf("there is no Event with just %q in %v", cause, f.home.Events())
		}
	}
}

func TestASecretThatCannotBeReadIsReportedAndCanStillPause(t *testing.T) {
	f := newFixture(t)
	secret := f.secret("a", f.serve(newAPI()))
	f.home.Put(secret)
	f.await(1, "target_up")

	f.home.Fail("get", "secrets", apierrors.NewForbidden(corev1.Resource("secrets"), "a", io.EOF))
	secret.Annotations = map[string]string{"other": "edit"}
	f.home.Put(secret)
	f.await(1, "target_refused")
	f.await(1, "target_up")

	answer := make(chan struct{})
	f.home.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
		if r.Verb == "get" {
			select {
			case <-answer:
			case <-t.Context().Done():
			}
		}
		return nil, nil
	})
	secret.Annotations = map[string]string{"credkeeper.dev/paused": "true"}
	f.home.Put(secret)
	f.await(1, "state=paused")
	close(answer)
	f.await(0, "target_refused")
}

func TestABundleWaitsForItsCredentialsAndHalfOfThoseAreUndone(t *testing.T) {
	f, api := newFixture(t), newAPI()
	var lastToken atomic.Pointer[string]
	server := f.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lastToken.Store(new(r.Header.Get("Authorization")))
		api.ServeHTTP(w, r)
	}))
	good, bad, other := f.secret("a", server), f.secret("a", server), testcert.NewCA(t, "other")
	good.Data["root-ca.crt"] = []byte(f.ca.PEM)
	bad.Data = map[string][]byte{"kubeconfig": kubeconfigFor(server, base64.StdEncoding.EncodeToString([]byte(other.PEM)), "next"), "root-ca.crt": []byte("broken")}
	f.home.Put(good)
	f.await(1, "credkeeper_root_ca_namespaces{state=current")
	f.home.Put(bad)
	expect.Eventually(t, "the credentials are refused", func() bool {
		return slices.ContainsFunc(f.home.Events(), func(e *corev1.Event) bool { return strings.Contains(e.Message, "changed credential") })
	})
	expect.Equal(t, "Events, of which none is about the bundle", len(f.home.Events()), 1)

	f.home.Put(good)
	f.await(0, "target_refused")
	expect.Eventually(t, "the first token is back", func() bool { return *lastToken.Load() == "Bearer hunter2" })
}

func TestTargetsWithoutPermissionsKeepNoOtherWaiting(t *testing.T) {
	f, api := newFixture(t), newAPI()
	api.Intercept(func(fakeapi.Request) (runtime.Object, error) {
		return nil, apierrors.NewForbidden(corev1.Resource("all"), "", io.EOF)
	})
	f.home.Put(f.secret("a", f.serve(api)))
	expect.Eventually(t, "it has tried", func() bool {
		return len(api.Requests("namespaces", "list")) > 1 && len(api.Requests("configmaps", "list")) > 1
	})
	expect.Equal(t, "every turn is free", f.controller.Term().turns.TryAcquire(maxStarting), true)
}

func TestANewServerDoesNotGetTheOldOnesBundle(t *testing.T) {
	f, other := newFixture(t), newAPI()
	secret := f.secret("a", f.serve(newAPI()))
	secret.Data["root-ca.crt"] = []byte(f.ca.PEM)
	f.home.Put(secret)
	f.await(1, "credkeeper_root_ca_namespaces{state=current")

	secret.Data = f.secret("a", f.serve(other)).Data
	secret.Data["root-ca.crt"] = []byte("broken")
	f.home.Put(secret)
	f.await(1, "target_refused")
	expect.Eventually(t, "the new server is told", func() bool { return slices.Contains(other.Warnings(), "RootCAFileRefused") })
	f.await(0, "target_up")
	expect.Equal(t, "writes", other.Requests("configmaps", "create", "update"), nil)
}

func TestATargetCannotChooseHowManySeriesItHas(t *testing.T) {
	f, api := newFixture(t), newAPI()
	var many strings.Builder
	for i := range 60 {
		many.WriteString(testcert.NewCA(t, strings.Repeat("long", 100)).PEM)
		api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(400 + i%32 + i/32*100)}})
	}
	api.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: bundle.ConfigMapName}, Data: map[string]string{"ca.crt": many.String()}})
	api.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
		var code int32
		if _, err := fmt.Sscan(r.Namespace, &code); err != nil || r.Resource != "configmaps" {
			return nil, nil
		}
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code}}
	})
	f.home.Put(f.secret("a", f.serve(api)))
	expect.Eventually(t, "it has met many codes", func() bool { return len(f.series("duration_seconds")) > 32 })
	// Its token has no time of issue and no expiry, which would make forty.
	expect.Equal(t, "series", len(f.series("target=fleet/a")), 38)
	expect.Equal(t, "certificates", len(f.series(certificateExpiry)), maxCertificates)
	expect.Equal(t, "long subjects", f.series(strings.Repeat("long", 70)), nil)
	f.await(0, "credkeeper_root_ca_lockout")
}

func kubeconfigFor(server, ca, token string) []byte {
	return fmt.Appendf(nil, "contexts: [{name: c, context: {cluster: k, user: u}}]\nusers: [{name: u, user: {token: %q}}]\n"+
		"clusters: [{name: k, cluster: {server: %q, certificate-authority-data: %q}}]\n", token, server, ca)
}

func TestAJoinedTargetWhoseTokenIsRejectedIsDownAtOnceAndSaysToJoin(t *testing.T) {
	var instance atomic.Pointer[cluster.Cluster]
	f := newFixtureWith(t, func(fleet *Fleet) {
		publisher := fleet.config.Controllers
		fleet.config.Controllers = func(s Settings) []target.Spec {
			spec := publisher(s)[0]
			return []target.Spec{{Name: spec.Name, Build: func(env controllers.Env) (controllers.Controller, target.Routes, error) {
				instance.Store(env.Cluster)
				return spec.Build(env)
			}}}
		}
	})
	api := newAPI()
	secret := f.secret("a", f.serve(api))
	secret.Labels[targets.JoinedLabel] = "mark"
	f.home.Put(secret)
	f.await(1, "target_up")

	// The watches stay open, as a real server's do, so only another request can notice.
	api.Intercept(func(fakeapi.Request) (runtime.Object, error) { return nil, apierrors.NewUnauthorized("no") })
	expect.Error(t, targets.Probe(t.Context(), instance.Load()), "401")
	f.await(1, "state=unreachable")
	expect.Eventually(t, "there is an Event", func() bool { return len(f.home.Events()) > 0 })
	expect.Error(t, errors.New(f.home.Events()[0].Message), "run `credkeeper join` again")
}
