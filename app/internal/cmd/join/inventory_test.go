package join

import (
	"errors"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

func inventoryWrites(run clitest.Run) []string {
	return slices.DeleteFunc(run.Writes, func(write string) bool { return !strings.HasSuffix(write, ":inventory") })
}

func TestAllowInventoryGrantsReadingAndSaysWhatThatMeans(t *testing.T) {
	f := newFixture(t)
	expect.Equal(t, "a plain join names it", strings.Contains(f.join().Output, "inventory"), false)

	for _, run := range []clitest.Run{f.join("--allow-inventory", "--dry-run"), f.join("--allow-inventory"), f.join()} {
		expect.Error(t, errors.New(run.Output), "read every Secret", "an administrator's access", "fleet/edge at home")
		expect.Equal(t, "the weaker note is printed", strings.Contains(run.Output, "kube-system's Secrets"), false)
	}

	role := fakeapi.Get(f.Target.Server, &rbacv1.ClusterRole{ObjectMeta: named("", "credkeeper-edge:inventory")})
	var allowed []string
	for _, rule := range role.Rules {
		for _, resource := range rule.Resources {
			parts := slices.Concat(rule.Verbs, []string{rule.APIGroups[0] + "/" + resource}, rule.ResourceNames)
			allowed = append(allowed, strings.Join(parts, " "))
		}
	}
	expect.Equal(t, "rules", allowed, []string{
		"list /secrets",
		"list /serviceaccounts",
		"list /nodes",
		"list /namespaces",
		"list /pods",
		"get list /configmaps",
		"list certificates.k8s.io/certificatesigningrequests",
		"list certificates.k8s.io/clustertrustbundles",
		"list admissionregistration.k8s.io/validatingwebhookconfigurations",
		"list admissionregistration.k8s.io/mutatingwebhookconfigurations",
		"list apiregistration.k8s.io/apiservices",
		"list apiextensions.k8s.io/customresourcedefinitions",
	})
}

func TestAllowInventoryStaysUntilItIsTakenAway(t *testing.T) {
	f := newFixture(t)
	expect.Equal(t, "writes", inventoryWrites(f.join("--allow-inventory")), []string{
		"target: create clusterroles credkeeper-edge:inventory",
		"target: create clusterrolebindings credkeeper-edge:inventory",
	})
	expect.Equal(t, "writes without the flag", f.join().Writes, nil)

	expect.Equal(t, "writes", inventoryWrites(f.join("--allow-inventory=false")), []string{
		"target: delete clusterrolebindings credkeeper-edge:inventory",
		"target: delete clusterroles credkeeper-edge:inventory",
	})
	expect.Equal(t, "the copy at home", f.secret().Annotations[flagsAnnotation], "")
	again := f.join()
	expect.Equal(t, "writes without the flag", again.Writes, nil)
	expect.Equal(t, "warned", strings.Contains(again.Output, "every Secret"), false)
}

func TestTheSecretAtHomeCannotAllowInventory(t *testing.T) {
	f := newFixture(t)
	f.join()
	f.annotate(flagsAnnotation, `{"allow-inventory":"true"}`)
	expect.Equal(t, "writes", f.join().Writes, []string{"home: update secrets fleet/edge"})
}

func TestARebuiltTargetAllowsInventoryOnlyIfTheAdministratorSaysSo(t *testing.T) {
	for flag, want := range map[string]bool{"--allow-inventory": true, "--allow-inventory=false": false} {
		f := newFixture(t)
		f.join("--allow-inventory")
		rebuilt := clitest.StartCluster(t)
		rebuilt.SetKeys("key", "key")
		f.Target.Fail("get", "configmaps", errors.New("the cluster is gone"))

		adopt := []string{"--adopt", "--target-kubeconfig=" + rebuilt.Kubeconfig}
		f.expectRefusal(adopt, "Check what these flags grant", "--allow-inventory='true'")
		expect.Equal(t, "roles made", len(rebuilt.Requests("clusterroles", "create")), 0)
		f.join(append(adopt, flag)...)
		role := fakeapi.Get(rebuilt.Server, &rbacv1.ClusterRole{ObjectMeta: named("", "credkeeper-edge:inventory")})
		expect.Equal(t, "the role exists after "+flag, role != nil, want)
	}
}
