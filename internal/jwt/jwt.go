// Package jwt reads when a token expires.
package jwt

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"
)

// lastSecond is the end of the year 9999.
const lastSecond = 253402300799

// Expiry returns when a token expires, or zero if it is no JWT or
// never expires. It checks no signature, so it is fit only for metrics.
func Expiry(token string) time.Time {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return time.Time{}
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	var claims struct {
		Expiry float64 `json:"exp"`
	}
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Expiry < 1 || claims.Expiry > lastSecond {
		return time.Time{}
	}
	return time.Unix(int64(claims.Expiry), 0)
}
