package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// sampleLifetime is how long one Date header is reused. It is short, so that
// the drift of the local clock plays no part.
const sampleLifetime = 100 * time.Millisecond

// leastJump is more than the rounding of two Date headers explains.
const leastJump = 2 * time.Second

// Now returns a time that the API server's clock has reached for certain, and
// passed by little more than a second. It comes from the Date header of the
// newest reply, and costs a request when there is no recent one.
func (c *Cluster) Now(ctx context.Context) (time.Time, error) { return c.time.now(ctx) }

// OnClockJump registers a function to be told when the server's clock has gained
// on the local one, so that timers set by Now would fire late. It must not block.
func (c *Cluster) OnClockJump(handler func()) {
	c.time.mu.Lock()
	defer c.time.mu.Unlock()
	c.time.onJump = append(c.time.onJump, handler)
}

type serverTime struct {
	ask    func(context.Context) error
	asking sync.Mutex
	latest atomic.Pointer[timeSample]

	mu     sync.Mutex
	onJump []func()
}

// timeSample is a Date header and the local time at which it arrived.
type timeSample struct{ date, received time.Time }

func (s *serverTime) observing(next http.RoundTripper) http.RoundTripper {
	return roundTripperFunc(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		// A 5xx may come from a load balancer, with that machine's time.
		if err == nil && response.StatusCode < http.StatusInternalServerError {
			if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
				s.record(&timeSample{date: date, received: time.Now()})
			}
		}
		return response, err
	})
}

func (s *serverTime) record(sample *timeSample) {
	last := s.latest.Swap(sample)
	if last == nil || sample.date.Sub(last.date)-sample.received.Sub(last.received) < leastJump {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, handler := range s.onJump {
		handler()
	}
}

func (s *serverTime) now(ctx context.Context) (time.Time, error) {
	s.asking.Lock()
	defer s.asking.Unlock()
	sample := s.latest.Load()
	if sample == nil || time.Since(sample.received) > sampleLifetime {
		stale := sample
		err := s.ask(ctx)
		if sample = s.latest.Load(); sample == stale {
			if err == nil {
				err = errNoDate
			}
			return time.Time{}, fmt.Errorf("asking the API server for its time: %w", err)
		}
	}
	return sample.date.Add(time.Since(sample.received)), nil
}

var errNoDate = errors.New("its reply has no Date header: let any proxy in between pass that header on")

func (s *serverTime) skewGauge(cluster string) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "credkeeper_clock_skew_seconds",
		Help:        "How far this process's clock is ahead of the API server's, to within half a second.",
		ConstLabels: prometheus.Labels{"connection": cluster},
	}, func() float64 {
		sample := s.latest.Load()
		if sample == nil {
			return 0
		}
		// Date is cut to the second, so the best guess is the middle of it.
		return sample.received.Sub(sample.date.Add(time.Second / 2)).Seconds()
	})
}
