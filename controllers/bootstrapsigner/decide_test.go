package bootstrapsigner

import (
	"maps"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/credkeeper/credkeeper/internal/bootstraptoken"
)

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// drawObservation draws tokens of every kind that expire around the server's time, and a cluster-info whose
// signatures are right, wrong, missing or left over.
func drawObservation(t *rapid.T) observation {
	o := observation{data: map[string]string{"kubeconfig": "content"}, serverTime: epoch}
	o.localTime = epoch.Add(time.Duration(rapid.IntRange(-2, 2).Draw(t, "clock skew")) * time.Hour)
	if rapid.Bool().Draw(t, "has another key") {
		o.data["jws-note"] = "not a signature"
	}
	states := []bootstraptoken.State{"", bootstraptoken.Live, bootstraptoken.NeverExpiring, bootstraptoken.Malformed}
	for _, id := range []string{"aaaaaa", "bbbbbb", "cccccc", "dddddd"} {
		if stored := rapid.SampledFrom([]string{"", "by " + id, "wrong"}).Draw(t, "stored"); stored != "" {
			o.data["jws-kubeconfig-"+id] = stored
		}
		if !rapid.Bool().Draw(t, "exists") {
			continue
		}
		expiry := bootstraptoken.Expiry{State: rapid.SampledFrom(states).Draw(t, "state")}
		if expiry.State == bootstraptoken.Live {
			expiry.Time = epoch.Add(time.Duration(rapid.IntRange(-3, 3).Draw(t, "seconds left")) * time.Second)
		}
		signature := rapid.SampledFrom([]string{"by " + id, ""}).Draw(t, "signature")
		o.tokens = append(o.tokens, signedToken{token: token{Expiry: expiry, id: id}, signature: signature})
	}
	return o
}

func TestPropertyExactlyTheUsableTokensSign(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawObservation(t)
		before := maps.Clone(o.data)
		d, past := decide(o, rewrites{})

		want := map[string]string{"kubeconfig": "content"}
		if note, found := before["jws-note"]; found {
			want["jws-note"] = note
		}
		var wantRecheck time.Duration
		for _, token := range o.tokens {
			expiresLater := token.State == bootstraptoken.Live && token.Time.After(epoch)
			if token.signature != "" && (expiresLater || token.State == bootstraptoken.NeverExpiring) {
				want["jws-kubeconfig-"+token.id] = token.signature
			}
			if after := token.Time.Sub(epoch) + time.Second; expiresLater && (wantRecheck == 0 || after < wantRecheck) {
				wantRecheck = after
			}
		}
		switch {
		case !maps.Equal(d.data, want):
			t.Fatalf("the data is %v, want %v", d.data, want)
		case !maps.Equal(o.data, before):
			t.Fatalf("the cached data was changed to %v", o.data)
		case d.action == backOff || (d.action == leaveAlone) != maps.Equal(before, want):
			t.Fatalf("the action is %v for %v, where %v is right", d.action, before, want)
		case d.recheckAfter != wantRecheck:
			t.Fatalf("the next look is after %v, want %v", d.recheckAfter, wantRecheck)
		}

		o.data = d.data
		if again, _ := decide(o, past.written(o.localTime)); again.action != leaveAlone {
			t.Fatalf("after the write the action is %v", again.action)
		}
	})
}

func TestPropertyAnotherSignerCannotCauseAFightOrDelayANewToken(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Each write is undone, so every decision starts from this data.
		o := drawObservation(t)
		o.data["jws-kubeconfig-theirs"] = "by another signer"
		var past rewrites
		var writes []time.Time
		for _, seconds := range rapid.SliceOf(rapid.IntRange(0, 300)).Draw(t, "delays") {
			o.localTime = o.localTime.Add(time.Duration(seconds) * time.Second)
			var d decision
			d, past = decide(o, past)
			if d.action == backOff {
				if len(writes) < 3 || d.recheckAfter > time.Minute {
					t.Fatalf("a pause of %v after %d writes", d.recheckAfter, len(writes))
				}
				o.localTime = o.localTime.Add(d.recheckAfter)
				d, past = decide(o, past)
			}
			if d.action != update {
				t.Fatalf("the action is %v when a repair is due", d.action)
			}
			past = past.written(o.localTime)
			writes = append(writes, o.localTime)
			for i, since := range writes {
				count, span := len(writes)-i, o.localTime.Sub(since)
				if count > 3+int(span/time.Minute) {
					t.Fatalf("%d writes within %v", count, span)
				}
			}
		}

		forever := bootstraptoken.Expiry{State: bootstraptoken.NeverExpiring}
		o.tokens = append(o.tokens, signedToken{token: token{Expiry: forever, id: "newone"}, signature: "by newone"})
		if d, _ := decide(o, past); d.action != update {
			t.Fatalf("the action is %v for a new token", d.action)
		}
	})
}
