package target

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/restclient"
	_ "k8s.io/component-base/metrics/prometheus/workqueue"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/legacytracking"
	"github.com/credkeeper/credkeeper/controllers/rootca"
	"github.com/credkeeper/credkeeper/controllers/tokencleaner"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func spec(name string, build func(controllers.Env) (controllers.Controller, error)) Spec {
	return Spec{Name: name, Build: func(env controllers.Env) (controllers.Controller, Routes, error) {
		controller, err := build(env)
		return controller, nil, err
	}}
}

// fleet runs targets with the three default controllers, each on a server of its own.
type fleet struct {
	t           *testing.T
	ca          *testcert.Pair
	controllers []Spec
	// sockets counts the connections that the servers have open.
	sockets atomic.Int64
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, ca: testcert.NewCA(t, "root")}
	source, err := bundle.OpenFile(testcert.File(t, f.ca.PEM))
	expect.NoError(t, err)
	f.controllers = []Spec{
		spec(rootca.Name, func(env controllers.Env) (controllers.Controller, error) {
			// A known address spares most of the guard's handshakes.
			address := strings.TrimPrefix(env.Cluster.Server(), "https://")
			return rootca.New(env, rootca.Config{Source: source, Workers: 16, APIServerAddresses: address})
		}),
		spec(tokencleaner.Name, func(env controllers.Env) (controllers.Controller, error) {
			return tokencleaner.New(env, tokencleaner.Config{Namespace: "kube-system", Workers: 2})
		}),
		spec(legacytracking.Name, func(env controllers.Env) (controllers.Controller, error) {
			return legacytracking.New(env, legacytracking.Config{})
		}),
	}
	return f
}

func (f *fleet) serve() (*fakeapi.Server, *httptest.Server) {
	api := fakeapi.New()
	api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system"}})
	server := httptest.NewUnstartedServer(api)
	server.EnableHTTP2, server.TLS = true, &tls.Config{Certificates: []tls.Certificate{f.ca.Server(f.t).TLS()}}
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		f.sockets.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1}[state])
	}
	server.StartTLS()
	f.t.Cleanup(server.Close)
	return api, server
}

// runOnce builds a target, lets it publish, gives it new credentials and stops it.
func (f *fleet) runOnce(api *fakeapi.Server, server *httptest.Server) {
	t := f.t
	connection := &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(f.ca.PEM)}}
	expect.Eventually(t, "earlier targets' sockets are closed", func() bool { return f.sockets.Load() == 0 })
	target, err := New(Config{Connection: connection, Cluster: cluster.Options{QPS: -1, HostAlias: "target"}, Controllers: f.controllers})
	expect.NoError(t, err)
	expect.Equal(t, "sockets once it is built", f.sockets.Load(), 0)

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { target.Run(ctx) })
	running.Go(func() { target.Lead(ctx) })
	expect.Eventually(t, "it has published and is ready", func() bool {
		var errs []error
		for _, check := range target.Status() {
			errs = append(errs, check.Ready(), check.Alive())
		}
		return errors.Join(errs...) == nil && len(api.Requests("configmaps", "create")) >= 2
	})
	connection.BearerToken = "new"
	expect.NoError(t, target.UpdateCredentials(ctx, connection))
	families, err := target.Metrics().Gather()
	expect.NoError(t, err)
	expect.Equal(t, "it has metrics of its own", len(families) > 0, true)
}

// globalSeries returns the process-wide series, without the labels whose few values depend on timing.
func globalSeries(t *testing.T) map[string]bool {
	families, err := legacyregistry.DefaultGatherer.Gather()
	expect.NoError(t, err)
	series := map[string]bool{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				if name := label.GetName(); name != "code" && name != "verb" && name != "method" && name != "result" {
					series[fmt.Sprint(name, "=", label.GetValue())] = true
				}
			}
		}
	}
	return series
}

func TestTwoHundredTargetsLeaveNothingBehind(t *testing.T) {
	const targets = 200
	f := newFleet(t)
	// The servers outlive the targets, so that only a target can have closed its sockets.
	apis, servers := make([]*fakeapi.Server, targets), make([]*httptest.Server, targets)
	for i := range targets {
		apis[i], servers[i] = f.serve()
	}
	goroutines := goleak.IgnoreCurrent()
	f.runOnce(apis[0], servers[0])
	series := globalSeries(t)
	expect.Equal(t, "client-go's metrics are on", series["host=target"], true)
	for i := 1; i < targets; i++ {
		f.runOnce(apis[i], servers[i])
	}

	expect.Eventually(t, "every socket is closed", func() bool { return f.sockets.Load() == 0 })
	expect.Eventually(t, "every goroutine has ended", func() bool { return goleak.Find(goroutines) == nil })
	expect.Equal(t, "process-wide series", globalSeries(t), series)
}

func TestEveryControllerThatCannotBeBuiltIsNamed(t *testing.T) {
	broken := func(controllers.Env) (controllers.Controller, error) { return nil, errors.New("broken") }
	_, err := New(Config{Connection: fakeapi.New().Config(), Controllers: []Spec{spec("first", broken), spec("second", broken)}})
	expect.Error(t, err, "first: broken", "second: broken")
}
