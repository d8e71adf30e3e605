package faults

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/test/harness"
)

// setting reads a number from the environment.
func setting(t *testing.T, name string, fallback uint64) uint64 {
	t.Helper()
	if os.Getenv(name) == "" {
		return fallback
	}
	value, err := strconv.ParseUint(os.Getenv(name), 10, 64)
	if err != nil {
		t.Fatalf("%s must be a whole number: %v", name, err)
	}
	return value
}

func (w *world) expectPromisesKept() {
	w.t.Helper()
	for _, breach := range w.finish() {
		w.t.Error(breach)
	}
}

// TestMix comes first, since it takes longest.
func TestMix(t *testing.T) {
	t.Parallel()
	seed := setting(t, "FAULTS_SEED", rand.Uint64())
	fmt.Printf("mixing faults with FAULTS_SEED=%d\n", seed)
	random, all := rand.New(rand.NewPCG(seed, 1)), scenarios()
	w := newWorld(t, harness.Binary(t), seed)
	for range setting(t, "FAULTS_STEPS", 4) {
		// The next fault strikes while the cluster is still recovering from the last.
		next := all[random.IntN(len(all))]
		t.Log(next.name)
		next.strike(w)
	}
	w.expectPromisesKept()
}

func TestScenario(t *testing.T) {
	t.Parallel()
	for i, s := range scenarios() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, harness.Binary(t), uint64(i))
			s.strike(w)
			w.expectPromisesKept()
		})
	}
}

func TestCheckerCatchesADeleteWithoutItsPrecondition(t *testing.T) {
	t.Parallel()
	w := newWorld(t, buildWithout(t, "controllers/tokencleaner/cleaner.go", "ResourceVersion: &t.version"), 0)
	w.extendedDuringDelete()
	if breaches := w.finish(); !slices.ContainsFunc(breaches, func(breach string) bool { return strings.HasPrefix(breach, "promise 1") }) {
		t.Errorf("the checker missed it, and found only %q", breaches)
	}
}

// buildWithout builds the daemon as if one file lacked some text.
func buildWithout(t *testing.T, file, text string) string {
	t.Helper()
	file = filepath.Join(harness.Root(t), file)
	source, err := os.ReadFile(file)
	harness.Check(t, errors.Join(err, harness.Equal(bytes.Count(source, []byte(text)), 1)))
	broken := harness.WriteFile(t, "broken.go", bytes.Replace(source, []byte(text), nil, 1))
	overlay := harness.WriteFile(t, "overlay.json", fmt.Appendf(nil, `{"Replace": {%q: %q}}`, file, broken))

	binary := filepath.Join(t.TempDir(), "credkeeper")
	build := exec.CommandContext(t.Context(), "go", "-C", harness.Root(t), "build", "-trimpath", "-ldflags=-s -w", "-overlay="+overlay, "-o", binary, "./cmd/credkeeper")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return binary
}

func TestCheckerCatchesAWriteOverTheSuccessors(t *testing.T) {
	write := func(user, resource string) (r harness.Request) {
		r.User.Name, r.Object.Resource = user, resource
		return r
	}
	late := []harness.Request{write("old", "leases"), write("new", "leases"), write("old", "configmaps"), write("new", "configmaps")}
	harness.Check(t, harness.Equal(len(undoneWrites(late, sets.New("old", "new"))), 0))
	harness.Check(t, harness.Equal(len(undoneWrites(append(late, write("old", "configmaps")), sets.New("old", "new"))), 1))
}
