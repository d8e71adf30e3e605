package connection

import (
	"cmp"
	"io"
	"net/http"

	"golang.org/x/time/rate"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/newconn"
)

// sendOnce sends a request over a connection of its own. It treats every server as untrusted, so that no
// redirect can lead a token elsewhere, and because client-go would keep a transport of its own making.
func (c *Connection) sendOnce(request *http.Request, as newconn.Identity) (*http.Response, error) {
	config := c.current.Load().config
	if as.Token != "" {
		anonymous := rest.AnonymousClientConfig(config)
		anonymous.Transport = config.Transport
		anonymous.BearerToken = as.Token
		config = anonymous
	}
	config = forTransport(config)
	if as.CA != nil {
		config.CAData, config.CAFile, config.Insecure = []byte(*as.CA), "", false
	}
	config.ServerName = cmp.Or(as.ServerName, config.ServerName)
	config.Dial = c.tracked(config.Dial)
	reads := c.reads
	if reads == nil {
		reads = rate.NewLimiter(readRate, readBurst)
	}
	// The request's deadline takes the place of pings. net/http does not stop the timer for the next ping
	// when a connection closes, and that timer keeps the connection's buffers in memory.
	transport, err := untrustedTransport(config, reads, 0)
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Close = true
	response, err := transport.RoundTrip(request)
	if err != nil {
		utilnet.CloseIdleConnectionsFor(transport)
		return nil, err
	}
	response.Body = closingBody{response.Body, transport}
	return response, nil
}

// closingBody closes a transport's connections with the body of its only reply.
type closingBody struct {
	io.ReadCloser
	transport http.RoundTripper
}

func (b closingBody) Close() error {
	defer utilnet.CloseIdleConnectionsFor(b.transport)
	return b.ReadCloser.Close()
}
