package rootca

import (
	"cmp"
	"maps"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestPropertyWritesStayWithinPolicyAndSettle(t *testing.T) {
	ours, theirs := testcert.NewCA(t, "ours").PEM, testcert.NewCA(t, "theirs").PEM
	wanted, err := bundle.Parse(ours)
	expect.NoError(t, err)
	rapid.Check(t, func(t *rapid.T) {
		content := rapid.SampledFrom([]string{ours, theirs, ours + "\n", "junk\n" + theirs, "", "junk", ours[:200]}).Draw(t, "content")
		stored := configMap("ns", content)
		stored.Labels = rapid.MapOf(rapid.StringN(1, 3, -1), rapid.String()).Draw(t, "labels")
		stored.Annotations = rapid.MapOf(rapid.SampledFrom([]string{descriptionKey, "note"}), rapid.String()).Draw(t, "annotations")
		stored.BinaryData = rapid.MapOf(rapid.Just("extra"), rapid.Just([]byte{1})).Draw(t, "binary data")
		p := plan{
			bundle: wanted,
			policy: rapid.SampledFrom([]writePolicy{createOnly, fillGaps, overwriteAll}).Draw(t, "policy"),
			canary: rapid.SampledFrom([]string{"ns", "other"}).Draw(t, "canary"),
		}

		summary := new(summarizer).summarize(stored)
		holdsCertificate := strings.Contains(content, ours) || strings.Contains(content, theirs)
		switch writes := p.needsWrite("ns", summary); {
		case !p.needsWrite("ns", nil):
			t.Fatal("a missing ConfigMap is not created")
		case writes && (p.policy == createOnly || (p.policy == fillGaps && holdsCertificate)):
			t.Fatal("it overwrites beyond its policy")
		case !writes && p.policy == overwriteAll && p.canary != "ns" && content != ours:
			t.Fatal("the owner leaves another bundle")
		}

		// Whether it is rebuilt from the summary or read again, others' metadata stays.
		written := fill(cmp.Or(summary.rebuild(), stored.DeepCopy()), wanted)
		kept := maps.Equal(written.Labels, stored.Labels) && written.Annotations["note"] == stored.Annotations["note"] &&
			written.Annotations[descriptionKey] == cmp.Or(stored.Annotations[descriptionKey], description)
		if !kept || p.needsWrite("ns", new(summarizer).summarize(written)) {
			t.Fatalf("the write loses metadata, or is not the last: %v", written.ObjectMeta)
		}
	})
}

func TestPropertyAnotherWriterCannotCauseAFight(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
		var c conflictBackoff
		var writes []time.Time
		for _, putBackAfter := range rapid.SliceOf(rapid.Int64Range(0, int64(2*conflictMemory))).Draw(t, "delays") {
			now = now.Add(time.Duration(putBackAfter))
			wait := c.wait(nil, now)
			if wait > maxConflictPause || (wait > 0 && len(writes) < maxOverwrites) {
				t.Fatalf("a pause of %v after %d writes", wait, len(writes))
			}
			now = now.Add(wait)
			c, writes = c.overwritten(nil, now), append(writes, now)
			if n := len(writes); n > maxOverwrites && now.Sub(writes[n-1-maxOverwrites]) < minConflictPause {
				t.Fatalf("more than %d writes within %v", maxOverwrites, minConflictPause)
			}
		}
	})
}
