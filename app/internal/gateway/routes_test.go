package gateway

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func FuzzUpstreamPath(f *testing.F) {
	for _, seed := range []string{query, "/prometheus//api/v1/label/job/values/", "/prometheus/api/v1/label/../admin/values", "/prometheus/api/v1/label/%2e/values"} {
		f.Add(seed)
	}
	plain := []string{"query", "query_range", "query_exemplars", "series", "labels", "metadata", "status/buildinfo"}
	f.Fuzz(func(t *testing.T, requested string) {
		upstream, allowed := upstreamPath(requested)
		if !allowed {
			return
		}
		// As Prometheus would see it, even behind a proxy that decodes it once more.
		sent := (&url.URL{Path: "/"}).JoinPath(upstream)
		decoded, err := url.PathUnescape(sent.Path)
		expect.NoError(t, err)
		endpoint, underAPI := strings.CutPrefix(path.Clean(decoded), "/api/v1/")
		labelValues, _ := path.Match("label/*/values", endpoint)
		if !underAPI || (!labelValues && !slices.Contains(plain, endpoint)) {
			t.Fatalf("%q goes upstream as %q", requested, decoded)
		}
	})
}
