// Package duration parses the durations that people write in flags and annotations.
package duration

import (
	"errors"
	"regexp"
	"strings"
	"time"
)

var (
	days = regexp.MustCompile(`([0-9.]+)d`)
	// asHours writes N days as 24 terms of N hours. time.ParseDuration adds them up, and refuses an overflow.
	asHours = strings.Repeat("${1}h", 24)
)

// Parse is time.ParseDuration with the further unit d, which is 24 hours. Its error does not quote the text.
//
// Prometheus' parser has days too, but refuses 1.5h and 30m1h. That of kube-openapi reads 1.5d as 5 days.
func Parse(text string) (time.Duration, error) {
	parsed, err := time.ParseDuration(days.ReplaceAllString(text, asHours))
	if err != nil {
		return 0, errors.New("use a duration with its unit, such as 90s, 24h or 30d")
	}
	return parsed, nil
}
