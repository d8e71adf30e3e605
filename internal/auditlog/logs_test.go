package auditlog

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func namedPipe(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "pipe")
	expect.NoError(t, syscall.Mkfifo(path, 0o600))
	return path
}

func TestValidateNamesEachMistake(t *testing.T) {
	dir, file := t.TempDir(), testcert.File(t, "")
	valid := Logs{Paths: []string{file, file, namedPipe(t), "-"}, Stdin: strings.NewReader("")}
	expect.NoError(t, valid.Validate())

	invalid := Logs{Paths: []string{dir, dir + "/absent", os.DevNull, "", "-", "-"}}
	expect.Error(t, invalid.Validate(),
		dir+" is a directory", "absent does not exist", "is a device", "is empty", "nothing is piped in", "given twice")

	if os.Getuid() != 0 {
		expect.NoError(t, os.Chmod(file, 0))
		expect.Error(t, valid.Validate(), "may not be read", "sudo")
	}
}

func TestMergesLogsAndNamesTheOneWithAGap(t *testing.T) {
	newer, older := testcert.File(t, line(9, named("jo"))), testcert.File(t, gzipped(line(1, named("jo"))))
	empty, absent := testcert.File(t, ""), filepath.Join(t.TempDir(), "absent")
	usage := (&Logs{Paths: []string{newer, empty, older, empty, absent}}).Read(t.Context())
	expect.Equal(t, "callers", usage.Callers, map[Caller]Use{
		{Unidentified, "jo", ""}: {First: at(1), Last: at(9), Address: "10.0.0.9", Agent: "agent/9", Log: newer},
	})
	expect.Equal(t, "gaps", len(usage.Gaps), 2)
	expect.Equal(t, "the first gap", usage.Gaps[0].Log, empty)
	expect.Equal(t, "the second", usage.Gaps[1], Gap{absent, "it cannot be read: no such file or directory"})
}

func TestReadsAgainOnlyWhatHasChanged(t *testing.T) {
	file, pipe := testcert.File(t, ""), namedPipe(t)
	go func() { _ = os.WriteFile(pipe, []byte(line(1, named("pipe"))), 0) }()
	var progress [2]int64
	logs := Logs{
		Paths:    []string{file, pipe, "-"},
		Stdin:    strings.NewReader(line(1, named("stdin"))),
		Progress: func(done, total int64) { progress = [2]int64{done, total} },
	}
	first := logs.Read(t.Context())
	expect.Equal(t, "users", users(first), []string{"pipe", "stdin"})
	expectGap(t, first, "empty")
	expect.Equal(t, "the total of streams", progress[1], 0)

	progress = [2]int64{}
	expect.Equal(t, "usage", logs.Read(t.Context()), first)
	expect.Equal(t, "progress", progress, [2]int64{})

	written := line(2, named("before rotation"))
	testcert.Write(t, file, written)
	expect.Equal(t, "gaps", logs.Read(t.Context()).Gaps, nil)
	expect.Equal(t, "progress", progress, [2]int64{int64(len(written)), int64(len(written))})

	testcert.Write(t, file, line(3, named("after rotation")))
	expect.Equal(t, "users", users(logs.Read(t.Context())),
		[]string{"after rotation", "before rotation", "pipe", "stdin"})
	expect.Equal(t, "users of the first result", users(first), []string{"pipe", "stdin"})
}

func TestAStoppedReadOfAFileIsAGapAndIsRepeated(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	file := testcert.File(t, strings.Repeat(line(1, named("early")), 5000)+line(2, named("late")))
	logs := Logs{Paths: []string{file}, Progress: func(int64, int64) { cancel() }}
	stopped := logs.Read(ctx)
	expect.Equal(t, "users", users(stopped), []string{"early"})
	expectGap(t, stopped, "stopped")

	whole := logs.Read(t.Context())
	expect.Equal(t, "users", users(whole), []string{"early", "late"})
	expect.Equal(t, "gaps", whole.Gaps, nil)
}

func TestAStalledStreamEndsWithTheContextAndStaysAGap(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	reader, writer := io.Pipe()
	defer writer.Close()
	go func() {
		_, _ = io.WriteString(writer, line(1, named("jo")))
		cancel()
	}()
	logs := Logs{Paths: []string{"-"}, Stdin: reader}
	expectGap(t, logs.Read(ctx), "stopped")
	expectGap(t, logs.Read(t.Context()), "stopped")
}

func TestAPipeWithoutAWriterIsAGap(t *testing.T) {
	t.Parallel()
	expectGap(t, (&Logs{Paths: []string{namedPipe(t)}}).Read(t.Context()), "nothing writes")
}
