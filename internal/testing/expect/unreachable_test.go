package expect

import (
	"errors"
	"testing"
)

type recordingT struct {
	testing.TB
	failed bool
}

func (r *recordingT) Fatalf(string, ...any) { r.failed = true }

func TestUnreachableSeesThroughEveryKindOfField(t *testing.T) {
	type summary struct {
		bytes   []byte
		pointer *string
		data    map[string][]byte
		err     error
		self    *summary
	}
	cycle := &summary{bytes: []byte("other")}
	cycle.self = cycle
	for kept, want := range map[*summary]bool{
		{bytes: []byte("a secret")}: true, {pointer: new("a secret")}: true, {err: errors.New("a secret")}: true,
		{data: map[string][]byte{"key": []byte("a secret")}}: true, cycle: false,
	} {
		recorder := &recordingT{TB: t}
		Unreachable(recorder, kept, "secret")
		Equal(t, "found", recorder.failed, want)
	}
}
