// Package fence lets leader election veto a write at the last moment. A
// process that was frozen past its Lease resumes with workers that have not
// heard of it yet.
package fence

import (
	"context"
	"net/http"
)

type key struct{}

// With returns a context under which a write is sent only while check returns nil.
func With(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, key{}, check)
}

// Transport enforces the check in each request's context.
type Transport struct{ Next http.RoundTripper }

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if check, fenced := request.Context().Value(key{}).(func() error); fenced && request.Method != http.MethodGet {
		if err := check(); err != nil {
			if request.Body != nil {
				_ = request.Body.Close()
			}
			return nil, err
		}
	}
	return t.Next.RoundTrip(request)
}
