package cluster

import (
	"context"
	"net/http"
)

type fenceKey struct{}

// WithFence returns a context under which a write is sent only while check
// returns nil. Leader election needs it because a process that was frozen past
// its Lease resumes with workers that have not noticed yet.
func WithFence(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, fenceKey{}, check)
}

// fence enforces the check in each request's context.
type fence struct{ next http.RoundTripper }

func (f fence) RoundTrip(request *http.Request) (*http.Response, error) {
	check, fenced := request.Context().Value(fenceKey{}).(func() error)
	if fenced && request.Method != http.MethodGet {
		if err := check(); err != nil {
			if request.Body != nil {
				_ = request.Body.Close()
			}
			return nil, err
		}
	}
	return f.next.RoundTrip(request)
}
