package nodestep

import (
	"regexp"
	"testing"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func newRequest(t testing.TB) Request {
	return Request{
		Version: "v1", Node: "w1", Rotation: "0123abcd", SealedKey: []byte{0xfb, 0xff},
		From: testcert.NewCA(t, "old").Certificate.Raw, To: testcert.NewCA(t, "new").Certificate.Raw,
	}
}

func TestRequestSurvivesAShellAndATerminal(t *testing.T) {
	request := newRequest(t)
	encoded := request.Encode()
	expect.Equal(t, "is one plain word", regexp.MustCompile(`^[\w-]+$`).MatchString(encoded), true)
	decoded, err := Decode(encoded[:80] + " \r\n  " + encoded[80:] + "\n")
	expect.NoError(t, err)
	expect.Equal(t, "decoded", decoded, request)
	goal, err := decoded.Goal()
	expect.NoError(t, err)
	move := goal.(Move)
	expect.Equal(t, "direction", move.From.Subject.CommonName+" to "+move.To.Subject.CommonName, "old to new")

	for length := range len(encoded) {
		_, err := Decode(encoded[:length])
		expect.Error(t, err, "cut or damaged")
	}
}

func TestIncompleteRequestHasNoMove(t *testing.T) {
	whole := newRequest(t)
	for _, request := range []Request{
		{From: whole.From, To: whole.To}, {Rotation: "ab", From: whole.From}, {Rotation: "ab", To: whole.To},
	} {
		_, err := request.Goal()
		expect.Error(t, err, "not for this step")
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(newRequest(f).Encode())
	f.Add(Request{}.Encode())
	for _, id := range []string{"..", "a/../../b", "a\x00b", "A"} {
		f.Add(Request{Node: "w1", Rotation: id}.Encode())
	}
	isPlainName := regexp.MustCompile(`^[0-9a-f]*$`).MatchString
	f.Fuzz(func(t *testing.T, encoded string) {
		request, err := Decode(encoded)
		if err != nil {
			return
		}
		if request.Node == "" || !isPlainName(request.Rotation) {
			t.Fatalf("accepted %+v", request)
		}
		_, _ = request.Goal()
		again, err := Decode(request.Encode())
		expect.NoError(t, err)
		expect.Equal(t, "encoded again", again, request)
	})
}
