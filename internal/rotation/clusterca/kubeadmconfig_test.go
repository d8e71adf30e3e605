package clusterca

import (
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func expectSameYAML(t *testing.T, what, got, want string) {
	t.Helper()
	canonical := func(text string) string {
		encoded, err := yaml.YAMLToJSON([]byte(text))
		expect.NoError(t, err)
		return string(encoded)
	}
	expect.Equal(t, what, canonical(got), canonical(want))
}

func TestStandInsInKubeadmConfig(t *testing.T) {
	const (
		rest    = "\netcd: {local: {dataDir: /var/lib/etcd}}\nunknown: [1, 'true']\ncontrollerManager: "
		v1beta3 = "apiVersion: kubeadm.k8s.io/v1beta3" + rest
		v1beta4 = "apiVersion: kubeadm.k8s.io/v1beta4" + rest
		signers = "{name: cluster-signing-cert-file, value: " + nodestep.SignerFile + "}, " +
			"{name: cluster-signing-key-file, value: " + nodestep.SignerKeyFile + "}"
		rootCA = "{name: root-ca-file, value: " + nodestep.RootCAFile + "}"
		own    = "{name: v, value: '2'}, {name: v, value: '3'}, {name: root-ca-file, value: /own.crt}"
	)
	for name, test := range map[string]struct{ before, during string }{
		"v1beta4": {v1beta4 + "{}", v1beta4 + "{extraArgs: [" + signers + ", " + rootCA + "]}"},
		"v1beta4 with the operator's own": {
			v1beta4 + "{extraVolumes: [{name: a}], extraArgs: [" + own + "]}",
			v1beta4 + "{extraVolumes: [{name: a}], extraArgs: [" + own + ", " + signers + "]}",
		},
		"v1beta3 with a signer for kubelets": {
			v1beta3 + "{extraArgs: {v: '2', cluster-signing-cert-file: '', cluster-signing-key-file: '', " +
				"cluster-signing-kubelet-client-cert-file: " + nodestep.CAFile + "}}",
			v1beta3 + "{extraArgs: {v: '2', cluster-signing-cert-file: '', cluster-signing-key-file: '', " +
				"cluster-signing-kubelet-client-cert-file: " + nodestep.SignerFile + ", root-ca-file: " + nodestep.RootCAFile + "}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			during, err := withStandIns(test.before)
			expect.NoError(t, err)
			expectSameYAML(t, "during the rotation", during, test.during)
			after, err := withoutStandIns(during)
			expect.NoError(t, err)
			expectSameYAML(t, "after the rotation", after, test.before)

			// An edit counts as done only if it returns the very text.
			again, _ := withStandIns(test.during)
			expect.Equal(t, "added again", again, test.during)
			again, _ = withoutStandIns(test.before)
			expect.Equal(t, "removed again", again, test.before)
		})
	}

	for _, damaged := range []string{"{", "null", "- a", v1beta3 + "{extraArgs: []}", v1beta4 + "{extraArgs: {}}"} {
		_, err := withStandIns(damaged)
		expect.Error(t, err)
	}
}
