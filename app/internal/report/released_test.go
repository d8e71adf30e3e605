package report

import (
	"testing"

	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/testing/released"
)

func TestReleasedJSONFields(t *testing.T) {
	released.ExpectFieldsKept[status](t, "status")
	released.ExpectFieldsKept[fleetStatus](t, "status --fleet-namespaces")
	released.ExpectFieldsKept[legacyReport](t, "legacy-tokens")
	released.ExpectFieldsKept[fleetLegacyReport](t, "legacy-tokens --fleet-namespaces")
	released.ExpectFieldsKept[checklist](t, "check-rotation")
}

func TestReleasedCheckNames(t *testing.T) {
	released.ExpectKept(t, "checks", check.CheckNames())
}
