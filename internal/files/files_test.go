package files

import (
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// follow returns a function that lists the distinct contents loaded so far, and one that reads the gauge.
func follow(t *testing.T, path string) (loaded func() []string, failing func() bool) {
	t.Helper()
	var mu sync.Mutex
	var contents []string
	registry := prometheus.NewRegistry()
	expect.NoError(t, Follower{
		Name:  "test",
		Paths: func() []string { return []string{path} },
		Reload: func(context.Context) error {
			content, err := ReadSettled(path, MaxPEM)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				contents = slices.Compact(append(contents, string(content)))
			}
			return err
		},
	}.Start(registry, func(task func(context.Context)) { expect.Running(t, task) }))
	loaded = func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(contents)
	}
	return loaded, func() bool {
		families, err := registry.Gather()
		return err == nil && families[0].GetMetric()[0].GetGauge().GetValue() == 1
	}
}

func awaitLoaded(t *testing.T, loaded func() []string, want ...string) {
	t.Helper()
	expect.Eventually(t, "the file is loaded", func() bool { return len(loaded()) >= len(want) })
	expect.Equal(t, "contents", loaded(), want)
}

func TestFollowsWritesAndRenames(t *testing.T) {
	t.Parallel()
	path := testcert.File(t, "first")
	loaded, failing := follow(t, path)
	awaitLoaded(t, loaded, "first")

	file, err := os.Create(path)
	expect.NoError(t, err)
	for range 20 { // a slow writer, which takes longer in all than the file must be still
		_, err = file.WriteString("x")
		expect.NoError(t, err)
		time.Sleep(stillFor / 10)
	}
	expect.NoError(t, file.Close())
	awaitLoaded(t, loaded, "first", strings.Repeat("x", 20))

	expect.NoError(t, os.Remove(path))
	expect.Eventually(t, "the loss is reported", failing)
	testcert.Write(t, path, "renamed")
	awaitLoaded(t, loaded, "first", strings.Repeat("x", 20), "renamed")
	expect.Eventually(t, "the report ends", func() bool { return !failing() })
}

func TestFollowsTheKubeletsLinkSwap(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	project := func(content string) {
		expect.NoError(t, os.Mkdir(filepath.Join(dir, content), 0o700))
		testcert.Write(t, filepath.Join(dir, content, "file"), content)
		expect.NoError(t, os.Symlink(content, filepath.Join(dir, "..data_tmp")))
		expect.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	project("one")
	expect.NoError(t, os.Symlink("..data/file", filepath.Join(dir, "file")))
	loaded, _ := follow(t, filepath.Join(dir, "file"))
	awaitLoaded(t, loaded, "one")
	project("two")
	awaitLoaded(t, loaded, "one", "two")
}

func TestRefusesWhatIsNoSmallFile(t *testing.T) {
	dir := t.TempDir()
	pipe, huge := filepath.Join(dir, "pipe"), testcert.File(t, "")
	expect.NoError(t, syscall.Mkfifo(pipe, 0o600))
	expect.NoError(t, os.Truncate(huge, 10<<30))
	for path, cause := range map[string]string{dir: "directory", pipe: "nothing writes", "/dev/zero": "device", huge: "larger than", dir + "/absent": "no such file"} {
		_, err := Read(path, MaxPEM)
		expect.Error(t, err, path, cause)
	}
}

func TestPipeIsReadOnceWithinTheLimit(t *testing.T) {
	t.Parallel()
	fill := func(content string) string {
		path := filepath.Join(t.TempDir(), "pipe")
		expect.NoError(t, syscall.Mkfifo(path, 0o600))
		go func() { _ = os.WriteFile(path, []byte(content), 0) }() // It fails beyond the limit.
		return path
	}
	small, endless := fill("content"), fill(strings.Repeat("x", 1<<20))
	for range 2 {
		content, err := ReadSettled(small, MaxToken)
		expect.NoError(t, err)
		expect.Equal(t, "content", string(content), "content")
		_, err = Read(endless, MaxToken)
		expect.Error(t, err, "larger than")
	}
}

func TestTokenInUTF16IsTheSameFromAFileAndFromASecret(t *testing.T) {
	saved := testcert.UTF16(binary.LittleEndian, "secret\n")
	fromFile, err := ReadToken(testcert.File(t, saved))
	expect.NoError(t, err)
	fromSecret, err := CleanToken([]byte(saved))
	expect.NoError(t, err)
	expect.Equal(t, "tokens", []string{fromFile, fromSecret}, []string{"secret", "secret"})

	_, err = CleanToken([]byte(saved[2:]))
	expect.Error(t, err, "as UTF-8")
}
