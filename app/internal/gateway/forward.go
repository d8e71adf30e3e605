package gateway

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
)

// forward returns Prometheus' reply. A reply that is about the gateway's own token or URL becomes a failure instead.
func (g *gateway) forward(r *http.Request, path string, body []byte) (*http.Response, error) {
	response, err := g.send(r, path, body)
	// The token may have been replaced while the request was on its way.
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		_ = response.Body.Close()
		response, err = g.send(r, path, body)
	}
	if err != nil {
		return nil, err
	}
	// Some proxies in front of Prometheus allow only GET. A 405 makes clients try again with GET.
	if response.StatusCode == http.StatusForbidden && r.Method == http.MethodPost {
		_ = response.Body.Close()
		const message = "Prometheus answered the gateway's POST with 403: use GET"
		return nil, &failure{http.StatusMethodNotAllowed, "bad_data", message}
	}
	// A caller would blame its own token for a 401 or 403, and would send that token after a redirect.
	code := response.StatusCode
	if code == http.StatusUnauthorized || code == http.StatusForbidden || code/100 == 3 || code < http.StatusOK {
		_ = response.Body.Close()
		message := fmt.Sprintf("Prometheus answered the gateway with %d: its token or URL needs fixing", code)
		return nil, &failure{http.StatusBadGateway, "unavailable", message}
	}
	return response, nil
}

// send makes one request to Prometheus. It builds a new request, so that nothing of the caller's slips through.
func (g *gateway) send(r *http.Request, path string, body []byte) (*http.Response, error) {
	target := g.Upstream.JoinPath(path)
	target.RawQuery = r.URL.RawQuery
	request, err := http.NewRequestWithContext(r.Context(), r.Method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, &failure{http.StatusBadRequest, "bad_data", "the query string is not valid"}
	}
	request.Header = only(r.Header, requestHeaders)
	if request.Header.Get("Accept-Encoding") == "" {
		request.Header.Set("Accept-Encoding", "identity") // or Prometheus would compress, only for us to undo it
	}
	// A nil Idempotency-Key is not sent, but lets net/http repeat a POST on a connection that had just closed.
	request.Header["Idempotency-Key"] = nil
	return g.Transport.RoundTrip(request)
}

// stream passes a reply on as it arrives.
func stream(w http.ResponseWriter, response *http.Response) {
	maps.Copy(w.Header(), only(response.Header, responseHeaders))
	w.WriteHeader(response.StatusCode)
	if _, err := io.Copy(flushingWriter{w}, response.Body); err != nil {
		panic(http.ErrAbortHandler) // a reply that was cut must not look whole
	}
}

// flushingWriter sends each write to the caller at once.
type flushingWriter struct{ w http.ResponseWriter }

func (f flushingWriter) Write(data []byte) (int, error) {
	n, err := f.w.Write(data)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}
