package testcert

import (
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// UTF16 returns text as Windows PowerShell saves it: with CRLF, in UTF-16 with a byte order mark.
func UTF16(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"))) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}
