package rotate

import (
	"net"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

// restarting refuses connections until a time.
type restarting struct {
	http.RoundTripper
	until time.Time
}

func (r restarting) RoundTrip(request *http.Request) (*http.Response, error) {
	if time.Now().Before(r.until) {
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	}
	return r.RoundTripper.RoundTrip(request)
}

func TestConnectingWaitsOnlyForARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		connectAfter := func(outage time.Duration) error {
			config := fakeapi.New().Config()
			config.Transport = restarting{config.Transport, time.Now().Add(outage)}
			_, err := connect(t.Context(), cli.Factory{}, config, balancerPatience)
			return err
		}
		expect.NoError(t, connectAfter(5*time.Second))
		expect.Error(t, connectAfter(time.Hour), "connection refused")
	})
}
