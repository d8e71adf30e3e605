package promtoken

import (
	"errors"
	"testing"

	"pgregory.net/rapid"
)

func TestPropertyACredentialIsTheTrimmedTokenOrNone(t *testing.T) {
	space := rapid.StringMatching(`[ \t\r\n]*`)
	rapid.Check(t, func(t *rapid.T) {
		token := rapid.StringMatching(`[!-~]{0,40}`).Draw(t, "token")
		saved := rapid.SampledFrom([]string{"", "\uFEFF"}).Draw(t, "mark") + space.Draw(t, "before") + token + space.Draw(t, "after")
		if got := credentialIn(secret(saved)); got.token != token || errors.Is(got.missing, ErrNoToken) != (token == "") {
			t.Fatalf("%q gave %+v", saved, got)
		}
		if got := credentialIn(secret("a" + token + "\r\nX-Injected: b")); got.token != "" || got.missing == nil {
			t.Fatalf("two lines gave %+v", got)
		}
	})
}
