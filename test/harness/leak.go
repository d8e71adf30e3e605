package harness

import (
	"encoding/base64"
	"encoding/hex"
	"regexp"
	"strings"
)

// hexDumpRow matches a row of hex.Dump, which is how client-go logs protobuf.
var hexDumpRow = regexp.MustCompile(`[0-9a-f]{8}  ((?:[0-9a-f]{2} {1,2}){1,16})`)

// Leaks reports whether text holds secret, be it plain, in base64, in hex or
// in a hex dump. The secret should be long enough not to occur by chance.
func Leaks(text, secret string) bool {
	undumped := undump(text)
	for _, form := range encodings(secret) {
		if strings.Contains(text, form) || strings.Contains(undumped, form) {
			return true
		}
	}
	return false
}

func encodings(secret string) []string {
	forms := []string{secret, hex.EncodeToString([]byte(secret))}
	// Base64 works in groups of three bytes, so what a secret becomes depends
	// on where it starts. Whole groups do not depend on their neighbours.
	for skip := range 3 {
		groups := []byte(secret[skip:])
		groups = groups[:len(groups)/3*3]
		forms = append(forms, base64.StdEncoding.EncodeToString(groups), base64.URLEncoding.EncodeToString(groups))
	}
	return forms
}

func undump(text string) string {
	var raw []byte
	for _, row := range hexDumpRow.FindAllStringSubmatch(text, -1) {
		raw, _ = hex.AppendDecode(raw, []byte(strings.ReplaceAll(row[1], " ", ""))) // The pattern admits only hex.
	}
	return string(raw)
}
