package connection

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/newconn"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestAConnectionForOneRequestIsFreedWithItsReply(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)

	var freed atomic.Bool
	config := &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := (&net.Dialer{}).DialContext(ctx, network, address)
		if err == nil {
			runtime.AddCleanup(socket.(*net.TCPConn), freed.Store, true)
		}
		return socket, err
	}
	c, err := New(config, false, nil)
	expect.NoError(t, err)
	t.Cleanup(c.Close)

	func() {
		request, err := http.NewRequestWithContext(newconn.With(t.Context(), newconn.Identity{}), http.MethodGet, server.URL, nil)
		expect.NoError(t, err)
		response, err := c.RoundTrip(request)
		expect.NoError(t, err)
		expect.Equal(t, "protocol", response.Proto, "HTTP/2.0")
		expect.NoError(t, response.Body.Close())
	}()

	// A pending ping would hold the connection until pingAfter.
	err = wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, pingAfter/2, true, func(context.Context) (bool, error) {
		runtime.GC()
		return freed.Load(), nil
	})
	if err != nil {
		t.Fatal("the closed connection is still in memory")
	}
}
