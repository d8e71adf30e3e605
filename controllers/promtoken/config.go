package promtoken

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/types"
)

// secretKey is the key of TokenSecret that holds the token.
const secretKey = "prometheusAuthToken"

// Config configures the Prometheus token controller. With neither TokenSecret
// nor TokenFile, the token is the pod's own, and outside a pod there is none.
type Config struct {
	// URL is Prometheus' address, with any port, path prefix and query.
	URL string
	// Header, when set, is sent with every request. It is a pointer so that a Config can be compared.
	Header *http.Header
	// CAFile holds roots to trust beside the system's and the pod's.
	CAFile string
	// TokenSecret names a Secret whose key prometheusAuthToken holds the token.
	TokenSecret types.NamespacedName
	// TokenFile holds the token.
	TokenFile string
	// AllowHTTP lets the token go to an http:// URL.
	AllowHTTP bool
	// ProbeInterval is how often the token is tested with a query.
	ProbeInterval time.Duration
}

func (c Config) validate() (*url.URL, error) {
	address, err := ParseURL(c.URL)
	switch {
	case err != nil:
		return nil, fmt.Errorf("promtoken.Config.URL: %w", err)
	case c.TokenSecret.Name != "" && c.TokenFile != "":
		return nil, errors.New("promtoken.Config takes a TokenSecret or a TokenFile, not both")
	case (c.TokenSecret.Name == "") != (c.TokenSecret.Namespace == ""):
		return nil, errors.New("promtoken.Config.TokenSecret needs a namespace and a name")
	case c.Header != nil && CheckHeader(*c.Header) != nil:
		return nil, fmt.Errorf("promtoken.Config.Header: %w", CheckHeader(*c.Header))
	case c.ProbeInterval <= 0:
		return nil, errors.New("promtoken.Config needs a positive ProbeInterval")
	}
	return address, nil
}

// ParseURL checks a value for Config.URL, and keeps its port, path prefix and query.
// Its errors do not quote the address, which may hold a password.
func ParseURL(address string) (*url.URL, error) {
	parsed, err := url.Parse(strings.TrimSpace(address))
	switch {
	case err != nil || parsed.Hostname() == "" || (parsed.Scheme != "https" && parsed.Scheme != "http"):
		return nil, errors.New("it is not an HTTP URL: write it as https://host:port/prefix")
	case parsed.User != nil:
		return nil, errors.New("it holds a user or a password: remove them, and give a token instead")
	case parsed.Fragment != "":
		return nil, errors.New("it has a fragment: end it before the #")
	}
	if _, err := url.ParseQuery(parsed.RawQuery); err != nil {
		return nil, errors.New("its query is not valid: write it as ?name=value&name=value, percent-encoded")
	}
	parsed.Path, parsed.RawPath = strings.TrimRight(parsed.Path, "/"), strings.TrimRight(parsed.RawPath, "/")
	return parsed, nil
}

// CheckHeader checks a value for Config.Header. Its errors quote no value.
func CheckHeader(header http.Header) error {
	for name, values := range header {
		name = http.CanonicalHeaderKey(name)
		switch {
		case !httpguts.ValidHeaderFieldName(name) || slices.Contains(values, ""):
			return errors.New("write each as 'Name: value', in quotes")
		case name == "Authorization":
			return errors.New("the header Authorization carries the token: give that in a Secret or a file")
		case slices.Contains([]string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade"}, name):
			return fmt.Errorf("the header %s belongs to HTTP itself: leave it out", name)
		case slices.ContainsFunc(values, func(value string) bool { return !httpguts.ValidHeaderFieldValue(value) }):
			return fmt.Errorf("the value of %s holds a line break or a control character: remove it", name)
		}
	}
	return nil
}
