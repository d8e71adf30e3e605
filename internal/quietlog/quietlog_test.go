package quietlog

import (
	"testing"

	"github.com/go-logr/logr/funcr"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestDropsTheLevelsThatCarryBodies(t *testing.T) {
	var lines []string
	loud := funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{Verbosity: 10})
	logger := klog.FromContext(Context(klog.NewContext(t.Context(), loud))).WithName("a").WithValues("b", 1).WithCallDepth(1)
	for level := range 11 {
		logger.V(level).Info("line")
	}
	expect.Equal(t, "levels logged", len(lines), 8)
}
