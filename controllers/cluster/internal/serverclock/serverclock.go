// Package serverclock reads the API server's time from the Date headers of its replies.
package serverclock

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// sampleLifetime is how long one Date header is reused. It is short, so
	// that the drift of the local clock plays no part.
	sampleLifetime = 100 * time.Millisecond
	// minJump is more than the rounding of two Date headers explains.
	minJump = 2 * time.Second
)

var errNoDate = errors.New("its reply has no Date header: let any proxy in between pass that header on")

// Clock is an http.RoundTripper that notes the time of each reply.
type Clock struct {
	next   http.RoundTripper
	probe  func(context.Context, http.RoundTripper) error
	onJump func()

	probing sync.Mutex
	latest  atomic.Pointer[sample]
}

// sample is a Date header and the local time at which it arrived.
type sample struct{ date, received time.Time }

// New returns a Clock in front of next. probe sends any request through the
// given transport. onJump is called when the server's clock has gained on ours.
func New(next http.RoundTripper, probe func(context.Context, http.RoundTripper) error, onJump func()) *Clock {
	return &Clock{next: next, probe: probe, onJump: onJump}
}

// RoundTrip implements http.RoundTripper.
func (c *Clock) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	// A 5xx may come from a load balancer, with that machine's time.
	if err == nil && response.StatusCode < http.StatusInternalServerError {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			c.record(&sample{date: date, received: time.Now()})
		}
	}
	return response, err
}

func (c *Clock) record(s *sample) {
	if last := c.latest.Swap(s); last != nil && s.date.Sub(last.date)-s.received.Sub(last.received) >= minJump {
		c.onJump()
	}
}

// Now returns a time that the server's clock has reached for certain.
func (c *Clock) Now(ctx context.Context) (time.Time, error) {
	c.probing.Lock()
	defer c.probing.Unlock()
	s := c.latest.Load()
	if s == nil || time.Since(s.received) > sampleLifetime {
		stale := s
		err := c.probe(ctx, c)
		s = c.latest.Load()
		if s == stale {
			if err == nil {
				err = errNoDate
			}
			return time.Time{}, fmt.Errorf("asking the API server for its time: %w", err)
		}
	}
	return s.date.Add(time.Since(s.received)), nil
}

// Skew is how far the local clock was ahead of the server's at the last reply.
func (c *Clock) Skew() time.Duration {
	s := c.latest.Load()
	if s == nil {
		return 0
	}
	// Date is cut to the second, so the best guess is the middle of it.
	return s.received.Sub(s.date.Add(time.Second / 2))
}
