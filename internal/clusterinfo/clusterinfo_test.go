package clusterinfo

import (
	"strings"
	"testing"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestAKubeconfigOfTooManyValuesIsRefusedByName(t *testing.T) {
	_, err := CAs("clusters: [" + strings.Repeat("{},", 100_000) + "{}]")
	expect.Error(t, err, "so many values", "24 MiB")
}
