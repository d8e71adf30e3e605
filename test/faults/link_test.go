package faults

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

// link lies between the replicas and the API server. It can fail as HTTP, and below that as TCP.
type link struct {
	url         string
	interceptor atomic.Pointer[harness.Interceptor]
	// flow is write-locked while nothing passes.
	flow sync.RWMutex
	// watches ends the watches that are open.
	watches atomic.Pointer[chan struct{}]
}

func newLink(t *testing.T, c *harness.Cluster) *link {
	t.Helper()
	l := &link{}
	l.watches.Store(new(make(chan struct{})))
	// The replicas' own tokens pass, so that the server judges them.
	proxy := forwarder(t, c.URL, c.WithToken(""))
	front := c.CA.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isWatch(r) {
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			go func(broken <-chan struct{}) {
				select {
				case <-broken:
					cancel()
				case <-ctx.Done():
				}
			}(*l.watches.Load())
			r = r.WithContext(ctx)
		}
		if intercept := l.interceptor.Load(); intercept != nil {
			(*intercept)(w, r, proxy)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))

	listener, err := net.Listen("tcp", harness.FreeAddress(t))
	harness.Check(t, err)
	t.Cleanup(func() { harness.Check(t, listener.Close()) })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go l.relay(near, front.Listener.Addr().String())
		}
	}()
	l.url = "https://" + listener.Addr().String()
	return l
}

// forwarder passes on a failure to reach upstream as a reset, not as a 502.
func forwarder(t *testing.T, upstream string, config *rest.Config) *httputil.ReverseProxy {
	t.Helper()
	target, err := url.Parse(upstream)
	harness.Check(t, err)
	transport, err := rest.TransportFor(config)
	harness.Check(t, err)
	return &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
}

func isWatch(r *http.Request) bool { return r.URL.Query().Has("watch") }

func (l *link) relay(near net.Conn, address string) {
	defer near.Close()
	far, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer far.Close()
	ended := make(chan struct{}, 2)
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(gated{to, &l.flow}, from)
		ended <- struct{}{}
	}
	go pass(far, near)
	go pass(near, far)
	<-ended
}

type gated struct {
	to   io.Writer
	flow *sync.RWMutex
}

func (g gated) Write(data []byte) (int, error) {
	g.flow.RLock()
	defer g.flow.RUnlock()
	return g.to.Write(data)
}

// silence holds back every byte, on old connections and new, until restore is called.
func (l *link) silence() (restore func()) {
	l.flow.Lock()
	return l.flow.Unlock
}

func (l *link) intercept(interceptor harness.Interceptor) (restore func()) {
	l.interceptor.Store(&interceptor)
	return func() { l.interceptor.Store(nil) }
}

func (l *link) breakWatches() { close(*l.watches.Swap(new(make(chan struct{})))) }

// flakyPrometheus is a real Prometheus behind a front that can misbehave.
type flakyPrometheus struct {
	url   string
	fault atomic.Pointer[http.HandlerFunc]
}

func newFlakyPrometheus(t *testing.T, c *harness.Cluster) *flakyPrometheus {
	t.Helper()
	p := &flakyPrometheus{}
	proxy := forwarder(t, c.StartPrometheus(t, harness.PrometheusOptions{}).URL, &rest.Config{TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	p.url = c.CA.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fault := p.fault.Load(); fault != nil {
			(*fault)(w, r)
		} else {
			proxy.ServeHTTP(w, r)
		}
	})).URL
	return p
}
