package join

import (
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

func TestMain(m *testing.M) {
	formerHomePause = 0
	m.Run()
}

// restoreHome makes home a new cluster that holds a copy of the Secret.
func (f fixture) restoreHome() {
	secret := f.secret()
	system := &corev1.Namespace{ObjectMeta: named("", "kube-system")}
	f.Home.Remove(secret)
	f.Home.Remove(system)
	secret.UID = ""
	f.Home.Put(secret, system)
}

// afterARestore returns a target that has joined a former home, and the anchors that adopting it must delete.
func afterARestore(t *testing.T) (f fixture, former []string) {
	f = newFixture(t)
	f.join("--issue-from=apps,ci", "--token-ttl=48h")
	ofARequest := f.Anchor("apps")
	f.Target.Put(ofARequest.Secret())
	former = []string{ofARequest.Name().String(), f.recordedAnchor()}
	f.restoreHome()
	return f, former
}

func TestAdoptRevokesWhatTheFormerHomeIssuedOnceTheNewTokenIsStored(t *testing.T) {
	f, former := afterARestore(t)
	ours, ofAThirdHome := f.Anchor("apps"), f.Anchor("apps")
	ofAThirdHome.Home = "third"
	f.Target.Put(ours.Secret(), ofAThirdHome.Secret(), &rbacv1.Role{ObjectMeta: named("ci", "credkeeper-edge:mine")})
	otherRole := &rbacv1.Role{ObjectMeta: named("ci", "credkeeper-other:issuer")}
	otherRole.Labels = f.account().Labels
	f.Target.Put(otherRole)
	f.expectRefusal(nil, "--adopt")
	expect.Equal(t, "writes of a dry run", f.join("--adopt", "--dry-run").Writes, nil)

	run := f.join("--adopt", "--issue-from=apps")
	expect.Error(t, errors.New(run.Output), `Keeping --token-ttl="48h0m0s"`)
	stored := slices.Index(run.Writes, "home: update secrets fleet/edge")
	expect.Equal(t, "writes from the new token on", run.Writes[stored+1:], []string{
		"target: delete rolebindings ci/credkeeper-edge:issuer",
		"target: delete roles ci/credkeeper-edge:issuer",
		"target: delete secrets " + former[0],
		"target: delete secrets " + former[1],
		"target: update namespaces credkeeper-edge",
	})
	expect.Equal(t, "token", f.storedKubeconfig().BearerToken, "token-2")
	expect.Equal(t, "writes of a plain join", f.join().Writes, nil)
	expect.Equal(t, "writes of a second adoption", f.join("--adopt").Writes, nil)
}

func TestAdoptKeepsAWorkingCredentialThroughAnyFailedWrite(t *testing.T) {
	f, _ := afterARestore(t)
	for failing := range f.join("--adopt").Writes {
		f, former := afterARestore(t)
		f.FailWrite(failing + 1)
		expect.Error(t, f.try("--adopt").Err, "etcd is down")
		expect.Equal(t, "the stored token's anchor exists", f.hasAnchor(f.recordedAnchor()), true)
		f.join("--adopt")
		expect.Equal(t, "a former anchor is left", slices.ContainsFunc(former, f.hasAnchor), false)
		expect.Equal(t, "writes of a plain join", f.join().Writes, nil)
	}
}

func TestAdoptRevokesForAHomeThatNeverAdopted(t *testing.T) {
	f, _ := afterARestore(t)
	own, ofARequest := f.Anchor("credkeeper-edge"), f.Anchor("apps")
	own.Request.Name, own.Account.Name = "edge", "credkeeper"
	f.Target.Put(own.Secret(), ofARequest.Secret())
	f.restoreHome()
	f.join("--adopt")
	expect.Equal(t, "its anchors are left",
		f.hasAnchor(own.Name().String()) || f.hasAnchor(ofARequest.Name().String()), false)
}

func TestAdoptWithdrawsConsentOnlyAfterTheTrial(t *testing.T) {
	f := newFixture(t)
	f.join()
	f.Home.Put(&corev1.Namespace{ObjectMeta: named("", "moved")})
	f.RejectTokens()
	expect.Error(t, f.try("--adopt", "--namespace=moved").Err, "is not stored")
	expect.Equal(t, "consent", f.account().Annotations[issued.ConsentAnnotation], "fleet/edge,moved/edge")
	f.join("--adopt", "--namespace=moved")
	expect.Equal(t, "consent", f.account().Annotations[issued.ConsentAnnotation], "moved/edge")
	expect.Equal(t, "the former anchor is left", f.hasAnchor(f.recordedAnchor()), false)
}

func TestAdoptTakesNothingThatNoJoinMade(t *testing.T) {
	f := newFixture(t)
	f.Home.Put(&corev1.Secret{ObjectMeta: named("fleet", "edge")})
	f.expectRefusal([]string{"--adopt"}, "nor from any other")
}

func TestAdoptOfARebuiltTargetGrantsOnlyWhatTheAdministratorTypes(t *testing.T) {
	f := newFixture(t)
	f.join("--issue-from=apps", "--controllers=cleaner", "--token-ttl=48h")
	rebuilt := clitest.StartCluster(t, "apps")
	rebuilt.SetKeys("key", "key")
	adopt := []string{"--adopt", "--target-kubeconfig=" + rebuilt.Kubeconfig}
	f.expectRefusal(adopt[1:], "--adopt")
	f.expectRefusal(adopt, "works at "+f.Target.URL)

	f.Target.Fail("get", "configmaps", errors.New("the cluster is gone"))
	f.expectRefusal(adopt, ": --controllers='cleaner' --issue-from='apps'")
	f.annotate(issued.IssueFromAnnotation, "'$(true)'")
	f.expectRefusal(adopt, "an invalid value for --issue-from")
	expect.Equal(t, "namespaces made", len(rebuilt.Requests("namespaces", "create")), 0)

	f.join(append(adopt, "--controllers=cleaner", "--issue-from=apps")...)
	expect.Equal(t, "address", f.storedKubeconfig().Host, rebuilt.URL)
	account := fakeapi.Get(rebuilt.Server, &corev1.ServiceAccount{ObjectMeta: named("credkeeper-edge", "credkeeper")})
	expect.Equal(t, "flags", account.Annotations[flagsAnnotation],
		`{"controllers":"cleaner","issue-from":"apps","token-ttl":"48h0m0s"}`)
	sentOldToken := slices.ContainsFunc(rebuilt.Requests("selfsubjectreviews", "create"),
		func(request fakeapi.Request) bool { return strings.HasPrefix(request.Token, "token-") })
	expect.Equal(t, "the old token was sent to the new cluster", sentOldToken, false)
}
