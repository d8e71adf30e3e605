package server

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// idleGrace is how long an idle connection is safe from being closed to make room for a new connection.
	idleGrace = 250 * time.Millisecond
	// firstRequestGrace replaces idleGrace after the first byte, to allow for the TLS handshake and the headers.
	firstRequestGrace = 2 * time.Second
)

// cappedListener limits the number of open connections. At the limit it closes an idle connection for each new
// connection. If it only waited, idle connections could keep out the kubelet's probes.
type cappedListener struct {
	net.Listener
	limit int

	mu   sync.Mutex
	open map[*connection]struct{}
}

type connection struct {
	net.Conn
	listener  *cappedListener
	firstByte sync.Once
	// keepUntil and serving are guarded by the listener's mu.
	keepUntil time.Time
	serving   bool
}

func newCappedListener(listener net.Listener, limit int) *cappedListener {
	return &cappedListener{Listener: listener, limit: limit, open: map[*connection]struct{}{}}
}

// Accept leaves further connections in the kernel's queue while none can be closed.
func (l *cappedListener) Accept() (net.Conn, error) {
	const retryPeriod = 5 * time.Millisecond
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: socket, listener: l}
	for !l.admit(c) {
		time.Sleep(retryPeriod)
	}
	return c, nil
}

// admit counts c as open, and closes the idlest connection if that is needed. It reports false if there is no room.
func (l *cappedListener) admit(c *connection) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if len(l.open) >= l.limit {
		var idlest *connection
		for other := range l.open {
			closable := !other.serving && other.keepUntil.Before(now)
			if closable && (idlest == nil || other.keepUntil.Before(idlest.keepUntil)) {
				idlest = other
			}
		}
		if idlest == nil {
			return false
		}
		delete(l.open, idlest)
		_ = idlest.Conn.Close()
	}
	c.keepUntil = now.Add(idleGrace)
	l.open[c] = struct{}{}
	return true
}

// keep protects the connection from admit for the grace period, or for as long as it is serving a request.
func (c *connection) keep(grace time.Duration, serving bool) {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.keepUntil, c.serving = time.Now().Add(grace), serving
}

func (c *connection) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if n > 0 {
		c.firstByte.Do(func() { c.keep(firstRequestGrace, false) })
	}
	return n, err
}

func (c *connection) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.open, c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}

type connectionKey struct{}

// withConnection is the server's ConnContext.
func withConnection(ctx context.Context, socket net.Conn) context.Context {
	if secured, isTLS := socket.(*tls.Conn); isTLS {
		socket = secured.NetConn()
	}
	return context.WithValue(ctx, connectionKey{}, socket)
}

// keepingConnection keeps each request's connection open while next serves it.
func keepingConnection(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := r.Context().Value(connectionKey{}).(*connection)
		c.keep(0, true)
		defer c.keep(idleGrace, false)
		next.ServeHTTP(w, r)
	})
}
