package paging

import (
	"io"
	"net/http"
)

type byteLimitKey struct{}

// byteLimit is how much more of one page may be read.
type byteLimit struct{ left int }

func (l *byteLimit) exceeded() bool { return l.left < 0 }

// LimitPages returns a transport that stops reading a page that the function Each has asked for, if it is too large.
func LimitPages(next http.RoundTripper) http.RoundTripper { return pageLimiter{next} }

type pageLimiter struct{ next http.RoundTripper }

func (p pageLimiter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := p.next.RoundTrip(request)
	if limit, _ := request.Context().Value(byteLimitKey{}).(*byteLimit); limit != nil && err == nil {
		response.Body = limitedBody{response.Body, limit}
	}
	return response, err
}

type limitedBody struct {
	io.ReadCloser
	limit *byteLimit
}

// Read ends with io.EOF at the limit, since client-go would log any other error. The function Each discards the page.
func (b limitedBody) Read(buffer []byte) (int, error) {
	if b.limit.exceeded() {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(buffer)
	b.limit.left -= n
	return n, err
}
