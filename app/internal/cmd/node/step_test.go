package node

import (
	"testing"

	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestStepRefusesBadInput(t *testing.T) {
	request := "--request=" + nodestep.Request{Version: "test", Node: "w1"}.Encode()
	for _, test := range []struct {
		args []string
		want string
	}{
		{[]string{request}, "name one step: report, snapshot, trust"},
		{[]string{"trus", request}, "name one step"},
		{[]string{"trust", "drop", request}, "name one step"},
		{[]string{"trust"}, "--request: copy the whole command"},
		{[]string{"trust", request[:len(request)-4]}, "--request: it is cut or damaged"},
		{[]string{"trust", "--request=" + nodestep.Request{Version: "v0", Node: "w1"}.Encode()}, "the driver of v0"},
		{[]string{"trust", request}, "is not the root of a kubeadm node"},
	} {
		_, err := clitest.Execute(t, NewCommand("test"), append([]string{"step", "--root=" + t.TempDir()}, test.args...)...)
		expect.Error(t, err, test.want)
	}
}
