package promtoken

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// secretKey is the key of TokenSecret that holds the token.
const secretKey = "prometheusAuthToken"

// Config configures the Prometheus token controller. With neither TokenSecret
// nor TokenFile, the token is the pod's own, and outside a pod there is none.
type Config struct {
	// URL is Prometheus' address, with any port and path prefix.
	URL string
	// CAFile holds roots to trust beside the system's and the pod's.
	CAFile string
	// TokenSecret names a Secret whose key prometheusAuthToken holds the token.
	TokenSecret types.NamespacedName
	// TokenFile holds the token.
	TokenFile string
	// AllowHTTP lets the token go to an http:// URL.
	AllowHTTP bool
	// ProbeInterval is how often the token is proved with a query.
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
	case c.ProbeInterval <= 0:
		return nil, errors.New("promtoken.Config needs a positive ProbeInterval")
	}
	return address, nil
}

// ParseURL checks a value for Config.URL, and keeps its port and path prefix.
// Its errors do not quote the address, which may hold a password.
func ParseURL(address string) (*url.URL, error) {
	parsed, err := url.Parse(strings.TrimSpace(address))
	switch {
	case err != nil || parsed.Hostname() == "" || (parsed.Scheme != "https" && parsed.Scheme != "http"):
		return nil, errors.New("it is not an HTTP URL: write it as https://host:port/prefix")
	case parsed.User != nil:
		return nil, errors.New("it holds a user or a password: remove them, and give a token instead")
	case parsed.RawQuery != "" || parsed.Fragment != "":
		return nil, errors.New("it has a query or a fragment: end it before the ? or the #")
	}
	parsed.Path, parsed.RawPath = strings.TrimRight(parsed.Path, "/"), strings.TrimRight(parsed.RawPath, "/")
	return parsed, nil
}
