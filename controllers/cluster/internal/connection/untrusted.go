package connection

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"
)

// What a server that is not trusted can make us read.
const (
	maxHeaders    = 64 << 10
	maxErrorReply = 8 << 10
	maxReply      = 8 << 20
	// maxUnread is how much of one reply the server may send ahead.
	maxUnread = 1 << 20
	readRate  = 8 << 20
	readBurst = 32 << 20
)

// Pings are rare, since there may be very many such connections, and none of them renews a Lease.
const (
	pingAfter   = 20 * time.Second
	pingTimeout = 10 * time.Second
)

var errTooLarge = fmt.Errorf("the server sent a reply or a watch event of more than %d MiB", maxReply>>20)

// untrustedTransport takes the place of client-go's, whose limits and pings can only be set for the whole process.
// It pings a connection that has been quiet for quietFor, and never if that is zero.
func untrustedTransport(config *rest.Config, reads *rate.Limiter, quietFor time.Duration) (http.RoundTripper, error) {
	if config.Transport != nil {
		return rest.HTTPWrappersForConfig(config, boundedReplies{config.Transport, reads})
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:                  config.Proxy,
		DialContext:            config.Dial,
		TLSClientConfig:        tlsConfig,
		TLSHandshakeTimeout:    10 * time.Second,
		IdleConnTimeout:        90 * time.Second,
		MaxIdleConnsPerHost:    16,
		MaxResponseHeaderBytes: maxHeaders,
		ForceAttemptHTTP2:      true,
		HTTP2: &http.HTTP2Config{
			SendPingTimeout: quietFor, PingTimeout: pingTimeout,
			MaxReceiveBufferPerStream: maxUnread, MaxReadFrameSize: 16 << 10, MaxDecoderHeaderTableSize: 1024,
		},
	}
	if transport.Proxy == nil {
		transport.Proxy = http.ProxyFromEnvironment
	}
	return rest.HTTPWrappersForConfig(config, boundedReplies{transport, reads})
}

// boundedReplies limits what is read of each reply.
// It lies below the credentials, so it knows which token an error must not repeat.
type boundedReplies struct {
	next  http.RoundTripper
	reads *rate.Limiter
}

// WrappedRoundTripper lets apimachinery close idle connections.
func (b boundedReplies) WrappedRoundTripper() http.RoundTripper { return b.next }

func (b boundedReplies) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// After a 101 the body is the bare socket, which no deadline reaches.
	if response.StatusCode < http.StatusOK {
		_ = response.Body.Close()
		return nil, errors.New("the server switched protocols, which was not asked for")
	}
	// Without an address, a redirect is an error like any other.
	response.Header.Del("Location")
	response.Header.Del("Warning")
	if response.StatusCode/100 == 2 {
		budget, given := request.Context().Value(budgetKey{}).(*Budget)
		if !given {
			budget = &Budget{}
		}
		response.Body = &boundedBody{ReadCloser: response.Body, ctx: request.Context(), budget: budget, reads: b.reads}
		return response, nil
	}
	// client-go quotes this body in its error, which is logged and may be kept for each object.
	content, err := io.ReadAll(io.LimitReader(response.Body, maxErrorReply))
	_ = response.Body.Close()
	token := strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")
	if err != nil || (token != "" && bytes.Contains(content, []byte(token))) {
		content = nil
	}
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(content)), int64(len(content))
	return response, nil
}

// Budget counts what has been read of one reply from a server that is not trusted.
type Budget struct{ used atomic.Int64 }

type budgetKey struct{}

// WithBudget is for a watch, which must call Reset after each event.
func WithBudget(ctx context.Context) (context.Context, *Budget) {
	budget := &Budget{}
	return context.WithValue(ctx, budgetKey{}, budget), budget
}

// Reset starts the count afresh, for the next event.
func (b *Budget) Reset() { b.used.Store(0) }

type boundedBody struct {
	io.ReadCloser
	ctx    context.Context
	budget *Budget
	reads  *rate.Limiter
}

func (b *boundedBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer[:min(len(buffer), maxUnread)])
	if b.budget.used.Add(int64(n)) > maxReply {
		return 0, errTooLarge
	}
	if err := b.reads.WaitN(b.ctx, n); err != nil {
		return 0, err
	}
	return n, err
}
