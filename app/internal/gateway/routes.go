package gateway

import (
	"net/http"
	"path"
	"regexp"
	"strings"
)

// Prefix is where the gateway is served.
const Prefix = "/prometheus/"

// readAPI matches the paths that are forwarded. A label's name may hold nothing that a
// proxy on the way could take for a separator, an escape or a parent directory.
var readAPI = regexp.MustCompile(`^/api/v1/(query|query_range|query_exemplars|series|labels|` +
	`label/[\pL\pN_][\pL\pN_.:-]*/values|metadata|status/buildinfo)$`)

// upstreamPath maps a requested path to Prometheus' own, and reports whether it is part of the read API.
func upstreamPath(requested string) (string, bool) {
	rest, found := strings.CutPrefix(path.Clean(requested), strings.TrimSuffix(Prefix, "/"))
	return rest, found && readAPI.MatchString(rest)
}

// Only these headers cross the gateway, so no credential, cookie or tenant does.
var (
	requestHeaders  = []string{"Accept", "Accept-Encoding", "Content-Type"}
	responseHeaders = []string{"Content-Type", "Content-Encoding", "Content-Length", "Retry-After", "Vary"}
)

// only returns the named headers.
func only(header http.Header, names []string) http.Header {
	kept := http.Header{}
	for _, name := range names {
		if values, found := header[name]; found {
			kept[name] = values
		}
	}
	return kept
}
