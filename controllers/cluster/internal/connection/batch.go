package connection

import (
	"context"
	"net"
	"runtime"
	"sync"
	"time"

	"k8s.io/client-go/util/connrotation"
)

const (
	// maxBatch is how much may wait to be sent before a writer waits too.
	maxBatch = 64 << 10
	// closeGrace is for TLS's last alert, which tells the server why we leave.
	closeGrace = 100 * time.Millisecond
)

// batchingConn sends what is written at about the same time in one system call.
// HTTP/2 flushes each request's headers and its body apart, and each call costs
// both ends more than the bytes do. Like the kernel's own buffer, it reports a
// failure on a later write, and it closes the socket so that readers see one too.
type batchingConn struct {
	net.Conn

	mu       sync.Mutex
	progress sync.Cond
	pending  []byte
	sending  bool
	err      error
}

func batching(dial connrotation.DialFunc) connrotation.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		c := &batchingConn{Conn: socket}
		c.progress.L = &c.mu
		return c, nil
	}
}

func (c *batchingConn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.pending) >= maxBatch && c.err == nil {
		c.progress.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	c.pending = append(c.pending, data...)
	if !c.sending {
		c.sending = true
		go c.send()
	}
	return len(data), nil
}

func (c *batchingConn) send() {
	runtime.Gosched() // Other requests that are ready join this batch.
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.pending) > 0 && c.err == nil {
		batch := c.pending
		c.pending = nil
		c.mu.Unlock()
		_, err := c.Conn.Write(batch)
		if err != nil {
			_ = c.Conn.Close()
		}
		c.mu.Lock()
		c.err = err
		// A small buffer is used again, and a large one is not kept for an idle connection.
		if c.pending == nil && cap(batch) <= maxBatch/4 {
			c.pending = batch[:0]
		}
		c.progress.Broadcast()
	}
	c.sending = false
	c.progress.Broadcast()
}

func (c *batchingConn) Close() error {
	_ = c.SetWriteDeadline(time.Now().Add(closeGrace)) // It fails only on a socket that is closed.
	c.mu.Lock()
	for c.sending {
		c.progress.Wait()
	}
	c.err = net.ErrClosed
	c.mu.Unlock()
	return c.Conn.Close()
}
