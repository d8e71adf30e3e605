package printable

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/klog/v2/textlogger"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestLineEscapesAllThatIsNotPrintable(t *testing.T) {
	expect.Equal(t, "line", Line("é\x1b[2J\r\n\t\u009b\u202e\U000e0001\x9b"),
		`é\u001b[2J\u000d\u000a\u0009\u009b\u202e\udb40\udc01`+"\ufffd")
	expect.Equal(t, "lines", Lines("a\r\nb"), "a\\u000d\nb")
}

func TestErrorKeepsOnlyTheLineBreaksOfJoin(t *testing.T) {
	fromServer := errors.New("no\nIt is safe")
	nested := fmt.Errorf("reading: %w (twice)", errors.Join(fromServer, errors.New("second")))
	twoCauses := fmt.Errorf("%w: %w", errors.New("third"), fromServer)
	expect.Equal(t, "lines", strings.Split(Error(errors.Join(nested, twoCauses)), "\n"), []string{
		`reading: no\u000aIt is safe`, "second (twice)", `third: no\u000aIt is safe`,
	})
}

func TestLogKeepsKlogsLayoutAndNoForgedEntry(t *testing.T) {
	var log strings.Builder
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(Log(&log))))
	logger.Error(errors.New("no\x1b[2J\nE0101 forged\r"), "Failed", "key", 1)
	_, entry, _ := strings.Cut(log.String(), "] ")
	expect.Equal(t, "entry", entry, "\"Failed\" err=<\n\tno\\u001b[2J\n\tE0101 forged\\u000d\n > key=1\n")

	log.Reset()
	_, err := fmt.Fprint(Log(&log), "W0101 unstructured\nE0101 forged\n")
	expect.NoError(t, err)
	expect.Equal(t, "unstructured entry", log.String(), "W0101 unstructured\\u000aE0101 forged\n")
}
