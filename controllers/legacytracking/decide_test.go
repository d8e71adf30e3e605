package legacytracking

import (
	"maps"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestPropertyOnlyAnUnreadableDateChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now := time.Unix(rapid.Int64Range(0, 4e9).Draw(t, "now"), 0).In(time.FixedZone("", 13*3600))
		current := configMap(rapid.MapOf(rapid.SampledFrom([]string{"since", "a", "b"}), rapid.StringMatching(`20\d\d-[01]\d-[0-3]\d\s?|.*`)).Draw(t, "data"))
		before := maps.Clone(current.Data)
		_, unreadable := time.Parse(time.DateOnly, before["since"])

		wanted := dated(current, now)
		if !maps.Equal(current.Data, before) || (wanted != nil) != (unreadable != nil) {
			t.Fatalf("%q became %v", before, wanted)
		}
		if wanted == nil {
			return
		}
		before["since"] = now.UTC().Format(time.DateOnly)
		if !maps.Equal(wanted.Data, before) || dated(wanted, now.AddDate(1, 0, 0)) != nil {
			t.Fatalf("got %q, want %q for good", wanted.Data, before)
		}
	})
}
