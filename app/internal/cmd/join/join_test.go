package join

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/app/internal/rbac"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
	"github.com/credkeeper/credkeeper/options"
)

// testGrants stands in for the table of controllers. "*" turns on a publisher, which needs a ClusterRole.
func testGrants(daemon options.Options, accountNamespaces []string) (grants []rbac.Grant, err error) {
	if slices.Contains(daemon.Generic.Controllers, "typo") {
		return nil, errors.New("--controllers: there is no controller typo")
	}
	if slices.Contains(daemon.Generic.Controllers, "*") {
		verbs := []string{"update"}
		if daemon.RootCA.ReplaceImmutable {
			verbs = append(verbs, "delete")
		}
		grants = append(grants, rbac.In("*", "publisher", rbac.Allow("configmaps", verbs...)))
	}
	if slices.Contains(daemon.Generic.Controllers, "cleaner") {
		grants = append(grants, rbac.In("kube-system", "token-cleaner", rbac.Allow("secrets", "list")))
	}
	for _, namespace := range accountNamespaces {
		grants = append(grants, rbac.In(namespace, "issuer", rbac.Allow("serviceaccounts/token", "create")))
	}
	return grants, nil
}

type fixture struct {
	*clitest.Pair
	t *testing.T
}

func newFixture(t *testing.T) fixture { return fixture{clitest.StartPair(t), t} }

func (f fixture) try(args ...string) clitest.Run {
	return f.Run(f.t, NewCommand("test", testGrants), args...)
}

func (f fixture) join(args ...string) clitest.Run {
	f.t.Helper()
	run := f.try(args...)
	expect.NoError(f.t, run.Err)
	return run
}

// expectRefusal runs a join that must fail before its first write.
func (f fixture) expectRefusal(args []string, parts ...string) {
	f.t.Helper()
	run := f.try(args...)
	expect.Error(f.t, run.Err, parts...)
	expect.Equal(f.t, "writes", run.Writes, nil)
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func (f fixture) secret() *corev1.Secret {
	return fakeapi.Get(f.Home.Server, &corev1.Secret{ObjectMeta: named("fleet", "edge")})
}

func (f fixture) account() *corev1.ServiceAccount {
	return fakeapi.Get(f.Target.Server, &corev1.ServiceAccount{ObjectMeta: named("credkeeper-edge", "credkeeper")})
}

func (f fixture) storedKubeconfig() *rest.Config {
	f.t.Helper()
	config, err := kubeconfig.ParseUntrusted(f.secret().Data["kubeconfig"], false)
	expect.NoError(f.t, err)
	return config
}

func TestFirstJoinMakesAnAccountAndItsSecret(t *testing.T) {
	f := newFixture(t)
	run := f.join("--issue-from=apps", "--token-ttl=48h")
	secret := f.secret()
	anchor := secret.Annotations[issued.AnchorAnnotation]
	expect.Equal(t, "writes", run.Writes, []string{
		"target: create namespaces credkeeper-edge",
		"target: create serviceaccounts credkeeper-edge/credkeeper",
		"target: create clusterroles credkeeper-edge:publisher",
		"target: create clusterrolebindings credkeeper-edge:publisher",
		"target: create roles apps/credkeeper-edge:issuer",
		"target: create rolebindings apps/credkeeper-edge:issuer",
		"target: create roles credkeeper-edge/credkeeper-edge:issuer",
		"target: create rolebindings credkeeper-edge/credkeeper-edge:issuer",
		"home: create secrets fleet/edge",
		"target: create secrets " + anchor,
		"target: create serviceaccounts/token credkeeper-edge/credkeeper",
		"home: update secrets fleet/edge",
	})

	// The labels and annotations are spelled out, since they are in users' clusters.
	digest := sha256.Sum256([]byte(f.Anchor("").Home + " fleet/edge"))
	joined := fmt.Sprintf("%x", digest[:16])
	expect.Equal(t, "the Secret's labels", secret.Labels, map[string]string{
		"credkeeper.dev/joined": joined, "credkeeper.dev/fleet-target": "true", issued.RequestLabel: "true",
	})
	created := f.Home.Requests("secrets", "create")[0].Object.(*corev1.Secret)
	expect.Equal(t, "its labels while it is empty", created.Labels, map[string]string{"credkeeper.dev/joined": joined})
	expect.Equal(t, "issue-from", secret.Annotations["credkeeper.dev/issue-from"], "apps,credkeeper-edge")
	expect.Equal(t, "the account's annotations", f.account().Annotations, map[string]string{
		"credkeeper.dev/issue-to":   "fleet/edge",
		"credkeeper.dev/join-flags": `{"issue-from":"apps","token-ttl":"48h0m0s"}`,
	})
	expect.Equal(t, "automount", f.account().AutomountServiceAccountToken, new(false))

	binding := fakeapi.Get(f.Target.Server, &rbacv1.RoleBinding{ObjectMeta: named("apps", "credkeeper-edge:issuer")})
	expect.Equal(t, "role", binding.RoleRef.Kind+" "+binding.RoleRef.Name, "Role credkeeper-edge:issuer")
	expect.Equal(t, "subjects", binding.Subjects,
		[]rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "credkeeper-edge", Name: "credkeeper"}})

	request := f.Target.Requests("serviceaccounts/token", "create")[0].Object.(*authenticationv1.TokenRequest)
	expect.Equal(t, "the token's anchor", "credkeeper-edge/"+request.Spec.BoundObjectRef.Name, anchor)
	expect.Equal(t, "its lifetime", *request.Spec.ExpirationSeconds, 48*3600)
	stored := f.storedKubeconfig()
	expect.Equal(t, "kubeconfig",
		[]string{stored.Host, string(stored.CAData), stored.BearerToken},
		[]string{f.Target.URL, f.Target.CA, "token-1"})
	expect.Equal(t, "administrator stored",
		strings.Contains(string(secret.Data["kubeconfig"]), clitest.AdminToken), false)
	expect.Equal(t, "token printed", strings.Contains(run.Output, "token-1"), false)
}

func TestSecondJoinChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.join("--issue-from=apps")
	again := f.join("--issue-from=apps")
	expect.Equal(t, "writes", again.Writes, nil)
	expect.Equal(t, "unchanged objects", strings.Count(again.Output, "\nunchanged "), 9)
}

func TestDryRunPrintsWhatAJoinDoesAndWritesNothing(t *testing.T) {
	f := newFixture(t)
	for _, args := range [][]string{{"--issue-from=apps"}, {"--issue-from=ci", "--controllers=other"}} {
		planned := f.join(append(args, "--dry-run")...)
		expect.Equal(t, "writes", planned.Writes, nil)
		expect.Error(t, errors.New(planned.Output), "created   Role ", ":issuer (dry run)\n")
		// Only a token that has been issued has a lifetime.
		done := regexp.MustCompile("The target has granted .*\n").ReplaceAllString(f.join(args...).Output, "")
		expect.Equal(t, "output", strings.ReplaceAll(planned.Output, " (dry run)", ""), done)
	}
}

func TestJoinRemembersItsFlags(t *testing.T) {
	f := newFixture(t)
	f.join("--issue-from=apps,ci", "--token-ttl=48h", "--root-ca-replace-immutable", "--server=https://edge.invalid")
	again := f.join()
	expect.Equal(t, "writes", again.Writes, nil)
	expect.Error(t, errors.New(again.Output), `Keeping --issue-from="apps,ci"`, `Keeping --token-ttl="48h0m0s"`)
	expect.Equal(t, "server", f.secret().Annotations[issued.ServerAnnotation], "https://edge.invalid")

	expect.Equal(t, "writes", f.join("--root-ca-replace-immutable=false", "--server=").Writes, []string{
		"target: update serviceaccounts credkeeper-edge/credkeeper",
		"target: update clusterroles credkeeper-edge:publisher",
		"home: update secrets fleet/edge",
	})
	role := fakeapi.Get(f.Target.Server, &rbacv1.ClusterRole{ObjectMeta: named("", "credkeeper-edge:publisher")})
	expect.Equal(t, "rules", role.Rules, []rbacv1.PolicyRule{rbac.Allow("configmaps", "update")})
	_, hasServer := f.secret().Annotations[issued.ServerAnnotation]
	expect.Equal(t, "has another address", hasServer, false)
	expect.Equal(t, "writes of the next join", f.join().Writes, nil)
}

func TestRememberedFlagsAreChecked(t *testing.T) {
	f := newFixture(t)
	f.join()
	remember := func(flags string) {
		account := f.account()
		account.Annotations[flagsAnnotation] = flags
		f.Target.Put(account)
	}
	for flags, want := range map[string]string{
		`{`: "is damaged", `{"token-ttl":"soon"}`: flagsAnnotation, `{"token-ttl":"1s"}`: "--token-ttl",
	} {
		remember(flags)
		f.expectRefusal(nil, want)
	}
	remember(`{"dry-run":"true"}`)
	expect.Equal(t, "another flag is recalled", strings.Contains(f.join().Output, "dry"), false)
}

func TestTheSecretAtHomeCannotWidenTheGrants(t *testing.T) {
	f := newFixture(t)
	f.join()
	secret := f.secret()
	secret.Annotations[issued.IssueFromAnnotation] = "*"
	f.Home.Put(secret)
	expect.Equal(t, "writes", f.join().Writes, []string{"home: update secrets fleet/edge"})
	expect.Equal(t, "issue-from", f.secret().Annotations[issued.IssueFromAnnotation], "credkeeper-edge")
}

func TestJoinReplacesATokenThatIsRejected(t *testing.T) {
	f := newFixture(t)
	f.join()
	anchor := f.secret().Annotations[issued.AnchorAnnotation]
	f.Target.Void("token-1")
	f.join()
	expect.Equal(t, "token", f.storedKubeconfig().BearerToken, "token-2")
	expect.Equal(t, "anchor", f.secret().Annotations[issued.AnchorAnnotation], anchor)
}

func TestNarrowingRemovesRolesAndRevokes(t *testing.T) {
	f := newFixture(t)
	f.join("--issue-from=apps,ci")
	revoked, ofOtherHome, ofOtherTarget := f.Anchor("ci"), f.Anchor("ci"), f.Anchor("ci")
	ofOtherHome.Home = "other"
	ofOtherTarget.Target = "fleet/other"
	f.Target.Put(revoked.Secret(), f.Anchor("apps").Secret(), ofOtherHome.Secret(), ofOtherTarget.Secret())
	f.Target.Put(&rbacv1.Role{ObjectMeta: named("ci", "not-from-a-join")})

	expect.Equal(t, "writes", f.join("--issue-from=apps", "--controllers=other").Writes, []string{
		"target: update serviceaccounts credkeeper-edge/credkeeper",
		"home: update secrets fleet/edge",
		"target: delete rolebindings ci/credkeeper-edge:issuer",
		"target: delete clusterrolebindings credkeeper-edge:publisher",
		"target: delete roles ci/credkeeper-edge:issuer",
		"target: delete clusterroles credkeeper-edge:publisher",
		"target: delete secrets " + revoked.Name().String(),
	})
}

func TestIssuingFromAllNamespacesRevokesNothing(t *testing.T) {
	f := newFixture(t)
	f.join("--issue-from=apps")
	f.Target.Put(f.Anchor("apps").Secret())
	run := f.join("--issue-from=ci,*")
	expect.Error(t, errors.New(run.Output), "created   ClusterRole credkeeper-edge:issuer", "deleted   Role apps/")
	expect.Equal(t, "deleted Secrets", len(f.Target.Requests("secrets", "delete")), 0)
	expect.Equal(t, "issue-from", f.secret().Annotations[issued.IssueFromAnnotation], "*")
}

func TestJoinRefusesObjectsThatItDidNotMake(t *testing.T) {
	const refusal = " exists, and is not from a join under this name and home"
	t.Run("a Secret at home", func(t *testing.T) {
		f := newFixture(t)
		f.Home.Put(&corev1.Secret{ObjectMeta: named("fleet", "edge")})
		f.expectRefusal(nil, "the Secret at home fleet/edge"+refusal)
	})
	t.Run("a namespace", func(t *testing.T) {
		f := newFixture(t)
		f.Target.Put(&corev1.Namespace{ObjectMeta: named("", "credkeeper-edge")})
		f.expectRefusal(nil, "the Namespace credkeeper-edge"+refusal)
	})
	t.Run("the join of another home", func(t *testing.T) {
		f := newFixture(t)
		f.join()
		otherHome := clitest.StartCluster(t, "fleet")
		f.expectRefusal([]string{"--kubeconfig=" + otherHome.Kubeconfig}, "credkeeper-edge/credkeeper"+refusal)
		expect.Equal(t, "Secrets at the other home", len(otherHome.Requests("secrets", "create")), 0)
	})
	t.Run("a role", func(t *testing.T) {
		f := newFixture(t)
		role := &rbacv1.ClusterRole{
			ObjectMeta: named("", "credkeeper-edge:publisher"), Rules: []rbacv1.PolicyRule{rbac.Allow("*", "*")},
		}
		f.Target.Put(role)
		expect.Error(t, f.try().Err, "the ClusterRole credkeeper-edge:publisher"+refusal)
		expect.Equal(t, "its rules", fakeapi.Get(f.Target.Server, role).Rules, role.Rules)
		expect.Equal(t, "bindings to it", len(f.Target.Requests("clusterrolebindings", "create")), 0)
		expect.Equal(t, "tokens", len(f.Target.Requests("serviceaccounts/token", "create")), 0)
	})
}

func TestJoinRefusesAnotherClusterUnderTheSameName(t *testing.T) {
	f := newFixture(t)
	f.join()
	other := clitest.StartCluster(t)
	f.expectRefusal([]string{"--target-kubeconfig=" + other.Kubeconfig}, "may be another cluster")
	expect.Equal(t, "namespaces made there", len(other.Requests("namespaces", "create")), 0)
}

func TestJoinNamesEveryMistakeBeforeItWrites(t *testing.T) {
	f := newFixture(t)
	f.expectRefusal([]string{
		"--namespace=", "--target-kubeconfig=", "--issue-from=Apps", "--token-ttl=1s", "--server=http://edge.invalid",
		"--token-secret-namespace=Tokens", "--controllers=typo",
	}, "--namespace:", "--target-kubeconfig:", "--issue-from:", "--token-ttl:", "--server:",
		"--token-secret-namespace:", "--controllers:")
	f.expectRefusal([]string{"second-name"}, "give one name")
	f.expectRefusal([]string{"--namespace=flet", "--issue-from=aps,ci,cd"},
		"home has no namespace flet", "target has no namespace aps", "target has no namespace cd")

	admin, err := os.ReadFile(f.Target.Kubeconfig)
	expect.NoError(t, err)
	insecure := strings.Replace(string(admin),
		`"certificate-authority-data"`, `"insecure-skip-tls-verify": true, "x"`, 1)
	f.expectRefusal([]string{"--target-kubeconfig=" + testcert.File(t, insecure)}, "cannot go into a kubeconfig")
}

func TestJoinCanBeRunAgainAfterAnyFailedWrite(t *testing.T) {
	writes := len(newFixture(t).join().Writes)
	for failing := 1; failing <= writes; failing++ {
		f := newFixture(t)
		f.FailWrite(failing)
		expect.Error(t, f.try().Err, "etcd is down")
		f.join()
		expect.Equal(t, "has a token", strings.HasPrefix(f.storedKubeconfig().BearerToken, "token-"), true)
		expect.Equal(t, "writes of a third join", f.join().Writes, nil)
	}
}
