package checkrotation

import (
	"testing"

	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/released"
)

func TestReleasedJSONFields(t *testing.T) {
	released.ExpectFieldsKept[checklist](t, "check-rotation")
}

func TestReleasedCheckNames(t *testing.T) {
	released.ExpectKept(t, "checks", check.CheckNames())
}

func TestEveryBadFlagIsNamed(t *testing.T) {
	_, err := clitest.Execute(t, NewCommand("test"), "--kubeconfig="+clitest.StartCluster(t).Kubeconfig,
		"--before=later", "--old-ca=absent", "--timeout=-1s", "--ignore=pod")
	expect.Error(t, err, "--before", "--timeout", `no check "pod"`, "--new-ca", "--old-ca")
}
