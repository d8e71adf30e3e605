package duration

import (
	"testing"
	"time"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestParseTakesDays(t *testing.T) {
	for text, hours := range map[string]int{
		"30d": 720, "1d12h": 36, "12h1d": 36, "1.5d": 36, ".5d": 12, "-1d1h": -25, "0d": 0, "106751d": 106751 * 24,
	} {
		parsed, err := Parse(text)
		expect.NoError(t, err)
		expect.Equal(t, text, parsed, time.Duration(hours)*time.Hour)
	}
	for _, text := range []string{"", "30", "d", ".d", "1dd", "1ds", "1d12", "1d-1h", "1.2.3d", "1 d", "1w", "106752d"} {
		_, err := Parse(text)
		expect.Error(t, err, "such as 90s, 24h or 30d")
	}
}

func FuzzParseKeepsWhatGoAccepts(f *testing.F) {
	for _, text := range []string{"0", "1.5h", "30m1h", "-2s", "+1µs", "720h0m0s"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if want, err := time.ParseDuration(text); err == nil {
			parsed, err := Parse(text)
			expect.NoError(t, err)
			expect.Equal(t, text, parsed, want)
		}
	})
}
