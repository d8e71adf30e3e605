package fakeapi

import (
	"io"
	"maps"
	"net/http"
)

// ServeHTTP puts the server behind a socket, for tests that run on the real clock.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength == 0 {
		r.Body = nil
	}
	response, err := s.RoundTrip(r)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer func() { _ = response.Body.Close() }()
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	stream := flushing{w}
	_, _ = stream.Write(nil) // A watch needs its header before its first event.
	_, _ = io.Copy(stream, response.Body)
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(data []byte) (int, error) {
	n, err := f.w.Write(data)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}
