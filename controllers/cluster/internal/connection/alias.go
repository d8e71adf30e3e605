package connection

import "net/http"

// Aliased returns a transport for clients that know the server by another host
// name. It puts the real one into each request.
func (c *Connection) Aliased() http.RoundTripper {
	return roundTripperFunc(func(request *http.Request) (*http.Response, error) {
		request = request.Clone(request.Context())
		request.URL.Host, request.Host = c.server.Host, ""
		return c.RoundTrip(request)
	})
}
