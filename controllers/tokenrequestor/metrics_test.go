package tokenrequestor

import (
	"fmt"
	"testing"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

func TestFewNamespacesAreNamedByTheSettingOrItsPreset(t *testing.T) {
	const others = metricPrefix + `_unhealthy_secrets{secret_namespace="(other)"}`
	for name, c := range map[string]struct {
		preset, setting bool
		wantOthers      float64
	}{
		"by default":     {},
		"by the setting": {setting: true, wantOthers: 3},
		"by the preset":  {preset: true, wantOthers: 3},
	} {
		testenv.RunWith(t, cluster.Options{InFleet: c.preset}, func(t *testing.T, env *testenv.Env) {
			for i := range 8 {
				invalid := asking()
				invalid.Namespace = fmt.Sprint("ns-", i)
				invalid.Annotations = nil
				env.API.Put(invalid)
			}
			config := testConfig
			config.Namespaces = []string{AllNamespaces}
			config.FewNamespacesInMetrics = c.setting
			controller, err := New(env.Env, config)
			expect.NoError(t, err)
			expect.Running(t, controller.Run)
			testenv.Pass(0)
			unnamed, _ := env.Lookup(others)
			expect.Equal(t, "Secrets with no namespace named "+name, unnamed, c.wantOthers)
		})
	}
}
