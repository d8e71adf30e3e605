package faults

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/test/harness"
)

func isStreamedList(r *http.Request) bool { return r.URL.Query().Has("sendInitialEvents") }

// isFullList tells a list from the probe for the server's revision, which has no limit.
func isFullList(r *http.Request) bool { return isStreamedList(r) || r.URL.Query().Has("limit") }

// watchesCut ends every watch three times, as a proxy with a time limit does.
func (w *world) watchesCut() {
	w.awaitConvergence()
	var lists, resumed atomic.Int64
	defer w.link.intercept(func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		if isFullList(r) {
			lists.Add(1)
		} else if isWatch(r) && r.URL.Path == "/api/v1/configmaps" {
			resumed.Add(1)
		}
		next.ServeHTTP(reply, r)
	})()
	for cuts := range 3 {
		w.link.breakWatches()
		harness.Eventually(w.t, "both replicas to watch again", func() error { return harness.AtLeast(int(resumed.Load()), 2*(cuts+1)) })
		w.startRollout()
	}
	if lists.Load() > 0 {
		w.t.Errorf("cut watches caused %d requests for lists", lists.Load())
	}
}

// listsCut expires every watch, and breaks off each streamed list that follows after its first bytes.
func (w *world) listsCut() {
	var expire atomic.Bool
	expire.Store(true)
	tooOld := answering(apierrors.NewResourceExpired("too old"))
	w.failing(8, func(r *http.Request) bool { return isStreamedList(r) || (isWatch(r) && expire.Load()) },
		func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
			if !isStreamedList(r) {
				tooOld(reply, r, next)
				return
			}
			expire.Store(false)
			next.ServeHTTP(&truncated{ResponseWriter: reply, left: 2000}, r)
		}, func() {
			w.link.breakWatches()
			w.rotate(w.replicas[:]...)
			harness.Eventually(w.t, "a streamed list", func() error { return harness.Equal(expire.Load(), false) })
		})
}

// truncated resets a reply after some bytes.
type truncated struct {
	http.ResponseWriter
	left int
}

func (t *truncated) Unwrap() http.ResponseWriter { return t.ResponseWriter }

func (t *truncated) Write(data []byte) (int, error) {
	n, err := t.ResponseWriter.Write(data[:min(len(data), t.left)])
	t.left -= n
	if err == nil && n < len(data) {
		_ = http.NewResponseController(t.ResponseWriter).Flush()
		err = http.ErrAbortHandler
	}
	return n, err
}

// muted drops what is written once silent is set.
type muted struct {
	http.ResponseWriter
	silent *atomic.Bool
}

func (m muted) Unwrap() http.ResponseWriter { return m.ResponseWriter }

func (m muted) Write(data []byte) (int, error) {
	if m.silent.Load() {
		return len(data), nil
	}
	return m.ResponseWriter.Write(data)
}

// HTTP/1.1 has no pings, so only a deadline on the watch can notice the silence.
func TestWatchBehindASilentHTTP1ProxyIsGivenUp(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.ClusterOptions{})
	proxy := forwarder(t, c.URL, c.Admin(t))
	var silent atomic.Bool
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		if isWatch(r) && !silent.Load() {
			reply = muted{reply, &silent}
		}
		r.Header.Del("Authorization")
		proxy.ServeHTTP(reply, r)
	}))
	pair, err := tls.X509KeyPair(c.CA.Issue(t))
	harness.Check(t, err)
	front.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	front.StartTLS()
	t.Cleanup(front.Close)

	config := c.WithToken("replaced-by-the-proxy")
	config.Host = front.URL
	c.ServiceAccount(t, kubeSystem, "reader")
	harness.StartDaemon(t, "--kubeconfig="+harness.Kubeconfig(t, config), "--controllers=token-requestor", "--token-requestor-namespaces="+kubeSystem).WaitUntilReady(t)
	c.WaitForNewToken(t, c.PutSecret(t, harness.RequestSecret(kubeSystem, "before", "reader", "token")), "token", "")

	silent.Store(true)
	secret := c.PutSecret(t, harness.RequestSecret(kubeSystem, "after", "reader", "token"))
	harness.EventuallyWithin(t, 150*time.Second, "a token in the new Secret", func() error {
		return harness.Equal(len(c.CurrentSecret(t, secret).Data["token"]) > 0, true)
	})
}
