package app

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/options"
)

func execute(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var output strings.Builder
	command := NewCommand()
	command.SetArgs(args)
	command.SetOut(&output)
	command.SetErr(io.Discard)
	err := command.ExecuteContext(t.Context())
	return output.String(), err
}

func TestEveryBadFlagIsNamedAtOnce(t *testing.T) {
	bad := []string{
		"--no-such-flag=1", "--nor-this=1", "--controllers=cleaner", "--kube-api-qps=fast", "--kube-api-burst=0",
		"--target-namespace=Team", "--target-cache-resync-period=5", "--leader-elect-lease-duration=10500ms",
		"--leader-elect-resource-lock=endpoints", "--metrics-bind-address=8080", "--token-cleaner-grace-period=-1s",
		"--concurrent-root-ca-syncs=0", "--prometheus-url=https://me:hunter2@host", "--prometheus-token-secret=name",
		"--logging-format=xml",
	}
	_, err := execute(t, bad...)
	for _, arg := range bad {
		flag, _, _ := strings.Cut(arg, "=")
		expect.Error(t, err, "\n"+flag+": ")
	}
	expect.Error(t, err, "token-cleaner-controller (tokencleaner)")
	expect.Equal(t, "lines", strings.Count(err.Error(), "\n"), len(bad))
	expect.Equal(t, "password quoted", strings.Contains(err.Error(), "hunter2"), false)
}

func TestHelpHasSections(t *testing.T) {
	output, err := execute(t, "--help")
	expect.NoError(t, err)
	expect.Error(t, errors.New(output), "Token cleaner flags:", "Leader election flags:", "--logging-format")
}

func chosen(t *testing.T, args string) ([]string, error) {
	t.Helper()
	opts, sections := options.New()
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, section := range sections.FlagSets {
		flags.AddFlagSet(section)
	}
	expect.NoError(t, flags.Parse(strings.Fields(args)))
	choices, err := choose(opts)
	var on []string
	for _, c := range choices {
		if c.isOn() {
			on = append(on, c.alias)
		}
	}
	return on, err
}

func TestChoose(t *testing.T) {
	for args, want := range map[string]string{
		"":                               "tokencleaner root-ca-cert-publisher legacy-token-tracking",
		"--prometheus-url=https://p":     "tokencleaner root-ca-cert-publisher legacy-token-tracking prometheus-token",
		"--token-requestor-namespaces=a": "tokencleaner root-ca-cert-publisher legacy-token-tracking",
		"--token-requestor-namespaces=a --controllers=token-requestor":     "token-requestor",
		"--kubeconfig-issuer-namespaces=a":                                 "tokencleaner root-ca-cert-publisher legacy-token-tracking",
		"--kubeconfig-issuer-namespaces=a --controllers=kubeconfig-issuer": "kubeconfig-issuer",
		"--controllers=tokencleaner":                                       "tokencleaner",
		"--controllers=-token-cleaner-controller,*":                        "root-ca-cert-publisher legacy-token-tracking",
		"--target-namespace=a":                                             "root-ca-cert-publisher",
		"--target-namespace=a --token-secret-namespace=a":                  "tokencleaner root-ca-cert-publisher",
	} {
		on, err := chosen(t, args)
		expect.NoError(t, err)
		expect.Equal(t, args, strings.Join(on, " "), want)
	}
	for args, cause := range map[string]string{
		"--controllers=prometheus-token":                       "--prometheus-url is not set",
		"--controllers=tokencleaner --target-namespace=a":      "outside --target-namespace",
		"--controllers=tokencleaner,-token-cleaner-controller": "both on and off",
		"--controllers=token-requestor":                        "--token-requestor-namespaces is not set",
		"--controllers=kubeconfig-issuer":                      "--kubeconfig-issuer-namespaces is not set",
		"--prometheus-gateway":                                 "needs prometheus-token-controller",
		"--controllers=-tokencleaner":                          "no controller to run",
		"--controllers=*,-nope":                                `no controller "nope"`,
	} {
		_, err := chosen(t, args)
		expect.Error(t, err, cause)
	}
}

func TestCommandLineHabits(t *testing.T) {
	for args, want := range map[string]string{
		"version": "credkeeper ", "completion bash": "bash completion V2 for credkeeper",
		"__complete sta": "status", "__complete --root-ca-f": "--root-ca-file", "__complete status --output j": "json",
	} {
		output, err := execute(t, strings.Fields(args)...)
		expect.NoError(t, err)
		expect.Error(t, errors.New(output), want)
	}
	for args, want := range map[string]string{
		"stauts -o json":     "did you mean status?",
		"--context=a legacy": "did you mean legacy-tokens?",
		"xyzzy":              "see --help",
	} {
		_, err := execute(t, strings.Fields(args)...)
		expect.Error(t, err, want)
	}
}

func TestBadHeaderIsRefusedWithoutItsValue(t *testing.T) {
	for cause, args := range map[string][]string{
		"'Name: value'":     {"--prometheus-header=hunter2"},
		"in quotes":         {"--prometheus-header=X-Key:", "hunter2"},
		"line break":        {"--prometheus-header=X-Key: hunter2\nHost: other"},
		"carries the token": {"--prometheus-header=authorization: hunter2"},
	} {
		_, err := execute(t, append(args, "--prometheus-url=https://prometheus.invalid")...)
		expect.Error(t, err, cause)
		expect.Equal(t, "value quoted", strings.Contains(strings.ToLower(err.Error()), "hunter2"), false)
	}
}

func TestFleetRefusesWhatIsAboutOneCluster(t *testing.T) {
	bad := []string{
		"--target-kubeconfig=a", "--target-context=a", "--root-ca-file=a", "--api-server-addresses=endpoints",
		"--fleet-shard=3/3", "--fleet-selector=a in", "--fleet-source=argocd", "--fleet-kubeconfig-key=a/b",
	}
	_, err := execute(t, append(bad, "--fleet-namespaces=a")...)
	for _, arg := range bad {
		flag, _, _ := strings.Cut(arg, "=")
		expect.Error(t, err, "\n"+flag+": ")
	}
	for args, cause := range map[string]string{
		"--fleet-namespaces=a --root-ca-configmap=a/b": "under root-ca.crt", "--fleet-shard=1/2": "--fleet-namespaces: it is missing",
		"--fleet-namespaces=a --controllers=prometheus-token --prometheus-url=https://p": "no controller to run on the fleet's targets",
	} {
		_, err := execute(t, strings.Fields(args)...)
		expect.Error(t, err, cause)
	}
}
