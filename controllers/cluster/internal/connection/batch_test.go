package connection

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

// batchedPipe has no buffer of its own, so a write stays under way until far reads it.
func batchedPipe(t *testing.T) (near, far net.Conn) {
	t.Helper()
	socket, far := net.Pipe()
	near, err := batching(func(context.Context, string, string) (net.Conn, error) { return socket, nil })(t.Context(), "", "")
	expect.NoError(t, err)
	return near, far
}

func TestBatchesKeepTheOrderAndHoldLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := batchedPipe(t)
		sent := make([]byte, 1<<20)
		_, _ = rand.Read(sent)
		var accepted atomic.Int64
		go func() {
			for piece := range slices.Chunk(sent, 1000) {
				n, _ := near.Write(piece)
				accepted.Add(int64(n))
			}
			_ = near.Close()
		}()
		synctest.Wait()
		expect.Equal(t, "writers wait for a slow reader", accepted.Load() < 3*maxBatch, true)

		var received []byte
		writes := 0
		for buffer := make([]byte, len(sent)); ; writes++ {
			n, err := far.Read(buffer)
			received = append(received, buffer[:n]...)
			if errors.Is(err, io.EOF) {
				break
			}
			synctest.Wait()
		}
		expect.Equal(t, "all arrived, in order", bytes.Equal(received, sent), true)
		expect.Equal(t, "in few writes", writes < 50, true)
	})
}

func TestFailedBatchEndsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := batchedPipe(t)
		expect.NoError(t, far.Close())
		_, _ = near.Write([]byte("lost"))
		synctest.Wait()
		_, err := near.Write([]byte("next"))
		expect.Error(t, err, "closed pipe")
	})
}

func TestCloseDoesNotWaitForASilentPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := batchedPipe(t)
		_, _ = near.Write([]byte("never read"))
		expect.NoError(t, near.Close())
	})
}
