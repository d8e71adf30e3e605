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
// never expires. It checks no signature.
func Expiry(token string) time.Time { return timeOf(timesIn(token).Expiry) }

// IssuedAt is like Expiry, for when a token was issued.
func IssuedAt(token string) time.Time { return timeOf(timesIn(token).IssuedAt) }

// times are a token's claims in Unix seconds.
type times struct {
	IssuedAt float64 `json:"iat"`
	Expiry   float64 `json:"exp"`
}

func timesIn(token string) times {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return times{}
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err != nil {
		return times{}
	}
	var claims times
	_ = json.Unmarshal(payload, &claims) // A claim that cannot be read stays zero.
	return claims
}

func timeOf(seconds float64) time.Time {
	if seconds < 1 || seconds > lastSecond {
		return time.Time{}
	}
	return time.Unix(int64(seconds), 0)
}
