package leave

import (
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/app/internal/cmd/join"
	"github.com/credkeeper/credkeeper/app/internal/rbac"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/options"
)

// joinedPair returns a pair whose target has joined, and the writes that undo that, in their order.
func joinedPair(t *testing.T) (pair *clitest.Pair, undo []string) {
	t.Helper()
	pair = clitest.StartPair(t)
	grants := func(options.Options, []string) ([]rbac.Grant, error) {
		return []rbac.Grant{rbac.In("*", "publisher"), rbac.In("apps", "issuer")}, nil
	}
	expect.NoError(t, pair.Run(t, join.NewCommand("test", grants)).Err)
	secret := fakeapi.Get(pair.Home.Server, joinedSecret())
	return pair, []string{
		"target: delete rolebindings apps/credkeeper-edge:issuer",
		"target: delete clusterrolebindings credkeeper-edge:publisher",
		"target: delete roles apps/credkeeper-edge:issuer",
		"target: delete clusterroles credkeeper-edge:publisher",
		"target: delete serviceaccounts credkeeper-edge/credkeeper",
		"home: delete secrets fleet/edge",
		"target: delete secrets " + secret.Annotations[issued.AnchorAnnotation],
		"target: delete namespaces credkeeper-edge",
	}
}

func joinedSecret() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: "edge"}}
}

func leave(t *testing.T, pair *clitest.Pair, args ...string) clitest.Run {
	t.Helper()
	run := pair.Run(t, NewCommand("test"), args...)
	expect.NoError(t, run.Err)
	return run
}

func TestLeaveDeletesPermissionsFirstAndTheNamespaceLast(t *testing.T) {
	pair, undo := joinedPair(t)
	expect.Equal(t, "writes", leave(t, pair).Writes, undo)

	again := leave(t, pair)
	expect.Equal(t, "writes of a second leave", again.Writes, nil)
	expect.Error(t, errors.New(again.Output), "Neither cluster has a join as fleet/edge")
}

func TestLeaveDeletesOnlyTheObjectThatItRead(t *testing.T) {
	pair, _ := joinedPair(t)
	uid := fakeapi.Get(pair.Home.Server, joinedSecret()).UID
	leave(t, pair)
	deletion := pair.Home.Requests("secrets", "delete")[0].Object.(*metav1.DeleteOptions)
	expect.Equal(t, "preconditions", deletion.Preconditions, &metav1.Preconditions{UID: &uid})
}

func TestLeaveRevokesWhatThisHomeIssuedAndNothingElse(t *testing.T) {
	pair, undo := joinedPair(t)
	ours, ofOtherHome, ofOtherTarget := pair.Anchor("apps"), pair.Anchor("apps"), pair.Anchor("apps")
	ofOtherHome.Home = "other"
	ofOtherTarget.Target = "fleet/other"
	pair.Target.Put(ours.Secret(), ofOtherHome.Secret(), ofOtherTarget.Secret(), &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "apps", Name: "credkeeper-other:issuer",
			Labels: map[string]string{"credkeeper.dev/joined": "other"},
		},
	})
	want := slices.Concat(undo, []string{"target: delete secrets " + ours.Name().String()})
	expect.Equal(t, "writes", slices.Sorted(slices.Values(leave(t, pair).Writes)), slices.Sorted(slices.Values(want)))
}

func TestLeaveCanBeRunAgainAfterAnyFailedWrite(t *testing.T) {
	_, steps := joinedPair(t)
	for failing := range steps {
		pair, undo := joinedPair(t)
		pair.FailWrite(failing + 1)
		failed := pair.Run(t, NewCommand("test"))
		expect.Error(t, failed.Err, "etcd is down")
		expect.Equal(t, "writes up to the failure", failed.Writes, undo[:failing+1])
		expect.Equal(t, "writes of the second leave", leave(t, pair).Writes, undo[failing:])
	}
}

func TestDryRunPrintsWhatLeaveDoesAndWritesNothing(t *testing.T) {
	pair, undo := joinedPair(t)
	planned := leave(t, pair, "--dry-run")
	expect.Equal(t, "writes", planned.Writes, nil)
	expect.Equal(t, "planned deletions", strings.Count(planned.Output, " (dry run)\n"), len(undo))
	expect.Equal(t, "output", strings.ReplaceAll(planned.Output, " (dry run)", ""), leave(t, pair).Output)
}

func TestLeaveRefusesAnotherClusterAndAnotherHome(t *testing.T) {
	pair, _ := joinedPair(t)
	other := clitest.StartCluster(t, "fleet")
	for flag, want := range map[string]string{
		"--target-kubeconfig": "may be another cluster",
		"--kubeconfig":        "is not from a join under this name and home",
	} {
		run := pair.Run(t, NewCommand("test"), flag+"="+other.Kubeconfig)
		expect.Error(t, run.Err, want, "--adopt")
		expect.Equal(t, "writes", run.Writes, nil)
	}
}

func TestATargetCannotSteerTheTerminalOrForgeALine(t *testing.T) {
	const hostile, escaped = "x\x1b[2J\ndeleted   all", `x\u001b[2J\u000adeleted   all`
	pair, _ := joinedPair(t)
	labels := fakeapi.Get(pair.Home.Server, joinedSecret()).Labels
	pair.Target.Put(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: hostile, Labels: labels}})
	expect.Error(t, errors.New(leave(t, pair, "--dry-run").Output), "ClusterRole "+escaped)

	pair.Target.Fail("list", "rolebindings", apierrors.NewBadRequest(hostile))
	expect.Error(t, pair.Run(t, NewCommand("test")).Err, escaped)
}

func TestLeaveNamesTheRequestsThatItLeavesBehind(t *testing.T) {
	pair, undo := joinedPair(t)
	for name, target := range map[string]string{"argo": "fleet/edge", "elsewhere": "fleet/other"} {
		pair.Home.Put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			Namespace: "team", Name: name, Labels: map[string]string{issued.RequestLabel: "true"},
			Annotations: map[string]string{issued.TargetAnnotation: target},
		}})
	}
	run := leave(t, pair)
	expect.Equal(t, "writes", run.Writes, undo)
	expect.Error(t, errors.New(run.Output), "left      request at home team/argo\n")
	expect.Equal(t, "requests named", strings.Count(run.Output, "request at home"), 1)
}

func TestLeaveRemovesTheRoleThatAllowsInventory(t *testing.T) {
	pair := clitest.StartPair(t)
	noGrants := func(options.Options, []string) ([]rbac.Grant, error) { return nil, nil }
	expect.NoError(t, pair.Run(t, join.NewCommand("test", noGrants), "--allow-inventory").Err)
	expect.Equal(t, "first writes", leave(t, pair).Writes[:2], []string{
		"target: delete clusterrolebindings credkeeper-edge:inventory",
		"target: delete clusterroles credkeeper-edge:inventory",
	})
}
