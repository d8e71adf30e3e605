package harness

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Daemon is a running credkeeper.
type Daemon struct {
	*Process
	// URL is the plain HTTP port, for health and metrics.
	URL string
}

// StartDaemon runs the built binary and waits until it serves HTTP.
func StartDaemon(t T, args ...string) *Daemon {
	t.Helper()
	return StartDaemonFrom(t, Binary(t), args...)
}

// StartDaemonFrom is StartDaemon for another build.
func StartDaemonFrom(t T, binary string, args ...string) *Daemon {
	t.Helper()
	d := launch(t, binary, nil, args)
	d.waitForHTTP(t, d.URL+"/livez")
	return d
}

// LaunchDaemon runs the built binary with env, and waits for nothing. Unless
// args say otherwise, its only port is a free one on loopback.
func LaunchDaemon(t T, env []string, args ...string) *Daemon {
	t.Helper()
	return launch(t, Binary(t), env, args)
}

func launch(t T, binary string, env, args []string) *Daemon {
	t.Helper()
	const metricsFlag = "--metrics-bind-address="
	address := FreeAddress(t)
	for _, arg := range args {
		if chosen, ok := strings.CutPrefix(arg, metricsFlag); ok {
			address = chosen
		}
	}
	defaults := []string{metricsFlag + address, "--secure-port=0"}
	return &Daemon{Process: StartProcess(t, binary, append(defaults, args...), env), URL: "http://" + address}
}

// WaitUntilReady waits for /readyz to pass.
func (d *Daemon) WaitUntilReady(t T) {
	t.Helper()
	d.waitForHTTP(t, d.URL+"/readyz")
}

// Metric sums the series of name that have all of labels, each "key=value".
// A histogram gives its count. It is an error if no series matches.
func (d *Daemon) Metric(ctx context.Context, name string, labels ...string) (float64, error) {
	page, err := Get(ctx, d.URL+"/metrics")
	if err != nil {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	if err != nil {
		return 0, err
	}
	sum, found := 0.0, false
	for _, series := range families[name].GetMetric() {
		if hasLabels(series, labels) {
			found = true
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	if !found {
		return 0, fmt.Errorf("there is no series %s%v", name, labels)
	}
	return sum, nil
}

func hasLabels(series *dto.Metric, labels []string) bool {
	for _, label := range labels {
		if !slices.ContainsFunc(series.GetLabel(), func(pair *dto.LabelPair) bool { return pair.GetName()+"="+pair.GetValue() == label }) {
			return false
		}
	}
	return true
}

// WaitForMetric waits until Metric gives want.
func (d *Daemon) WaitForMetric(t T, want float64, name string, labels ...string) {
	t.Helper()
	d.waitForMetric(t, Equal[float64], want, name, labels)
}

// WaitForMetricAtLeast waits until Metric gives want or more.
func (d *Daemon) WaitForMetricAtLeast(t T, want float64, name string, labels ...string) {
	t.Helper()
	d.waitForMetric(t, AtLeast[float64], want, name, labels)
}

func (d *Daemon) waitForMetric(t T, compare func(got, want float64) error, want float64, name string, labels []string) {
	t.Helper()
	Eventually(t, fmt.Sprint(name, labels), func() error {
		got, err := d.Metric(t.Context(), name, labels...)
		if err != nil {
			return err
		}
		return compare(got, want)
	})
}

// Get returns the body at url, and an error unless the status is 200.
func Get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Client{Timeout: 10 * time.Second}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}
