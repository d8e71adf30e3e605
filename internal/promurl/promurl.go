// Package promurl checks the address of a Prometheus server.
package promurl

import (
	"errors"
	"net/url"
	"strings"
)

// Parse keeps the port and the path prefix. Its errors do not quote the
// address, which may hold a password.
func Parse(address string) (*url.URL, error) {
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
