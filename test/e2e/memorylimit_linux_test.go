package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
	"github.com/credkeeper/credkeeper/test/hostile"
)

// underChartsLimit returns a shell script that runs the daemon as the chart does: in a cgroup of 128 MiB, with GOMEMLIMIT.
// The cgroup lies below the test's own. It skips the test where it cannot be made.
func underChartsLimit(t *testing.T) string {
	t.Helper()
	memberships, err := os.ReadFile("/proc/self/cgroup")
	require.NoError(t, err)
	_, own, found := strings.Cut(string(memberships), ":memory:")
	if !found || os.Geteuid() != 0 {
		t.Skip("a memory limit needs root and cgroup v1")
	}
	own, _, _ = strings.Cut(own, "\n")
	cgroup, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/memory", own), "credkeeper-")
	if err != nil {
		t.Skipf("a cgroup cannot be made here: %v", err)
	}
	t.Cleanup(func() { assert.NoError(t, os.Remove(cgroup)) })
	for file, value := range map[string]string{"memory.limit_in_bytes": "128M", "memory.swappiness": "0"} {
		require.NoError(t, os.WriteFile(filepath.Join(cgroup, file), []byte(value), 0o600))
	}
	return fmt.Sprintf(`echo $$ >%q && GOMEMLIMIT=102MiB exec %q "$@"`, filepath.Join(cgroup, "cgroup.procs"), harness.Binary(t))
}

// This test runs alone, since its servers take both cores at times.
func TestTheCostliestInputsFitTheChartsMemoryLimit(t *testing.T) {
	costly := newSite(t, harness.StartCluster(t, harness.ClusterOptions{DisableAudit: true}), kubeSystem)
	for name, store := range map[string]func(*testing.T, *site) (await func(*harness.Daemon)){
		"values to decode": func(t *testing.T, home *site) func(*harness.Daemon) {
			const users, tenants = 8, 4
			for i := range users {
				secret := home.secretFor(t, fmt.Sprint("users-", i), costly)
				secret.Data["kubeconfig"] = hostile.Kubeconfig()
				home.PutSecret(t, secret)
			}
			for name, items := range map[string]int{"refused-list": 256 << 10, "allowed-list": 40_000} {
				home.PutSecret(t, harness.TargetSecret(t, home.namespace, name, hostile.ListsEmptyConfigMaps(t, costly.Cluster, items)))
			}
			for range tenants {
				hostile.PutRootCAOfEmptyKeys(t, costly.Cluster, costly.Namespace(t), 150_000)
			}
			home.PutSecret(t, home.secretFor(t, "empty-keys", costly))
			return func(d *harness.Daemon) {
				d.WaitForMetric(t, users, fleetTargets, "state=refused")
				d.WaitForLog(t, "refused-list", hostile.Refusal, "24 MiB")
				harness.EventuallyWithin(t, 3*time.Minute, "the repairs", func() error {
					return harness.AtLeast(len(d.LogLines(t, "Updated the root CA", "empty-keys")), tenants)
				})
			}
		},
		"namespaces to watch": func(t *testing.T, home *site) func(*harness.Daemon) {
			const targets = 5
			var namespaces []string
			for i := range 100 {
				namespaces = append(namespaces, fmt.Sprint("accounts-", i))
			}
			for i := range targets {
				secret := home.secretFor(t, fmt.Sprint("wide-", i), costly)
				secret.Annotations["credkeeper.dev/issue-from"] = strings.Join(namespaces, ",")
				home.PutSecret(t, secret)
			}
			return func(d *harness.Daemon) { d.WaitForMetric(t, targets+1, fleetTargets, "state=serving") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			script, home, other := underChartsLimit(t), asHome(t), inNamespace(t)
			await := store(t, home)
			served := home.PutSecret(t, home.secretFor(t, "other", other))
			address := harness.FreeAddress(t)
			args := home.args(t, []string{
				controllers(rootCAPublisher, kubeconfigIssuer), "--kubeconfig-issuer-namespaces=" + home.namespace,
				"--metrics-bind-address=" + address, "--secure-port=0",
			})
			process := harness.StartProcess(t, "/bin/sh", append([]string{"-c", script, "credkeeper"}, args...), nil)
			d := &harness.Daemon{Process: process, URL: "http://" + address}

			// The other target's ConfigMap is repaired while the daemon works through the input, and afterwards.
			repairOther := func() {
				other.DeleteConfigMap(t, other.namespace, harness.RootCAConfigMap)
				other.WaitForRootCA(t, other.namespace, other.CA.PEM)
			}
			d.WaitUntilServing(t, served)
			repairOther()
			await(d)
			repairOther()
			assert.False(t, d.Exited(), "the daemon was killed")
		})
	}
}

func TestAMemoryLimitThatIsNearIsReported(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	d := harness.LaunchDaemon(t, []string{"GOMEMLIMIT=4MiB"}, s.args(t, []string{controllers(tokenCleaner)})...)
	d.WaitForLog(t, "MemoryNearLimit", "GOMEMLIMIT, which is 4 MiB")
	d.WaitForMetricAtLeast(t, 0.85, "credkeeper_memory_limit_used_ratio")
}
