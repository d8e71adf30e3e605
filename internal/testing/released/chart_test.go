package released

import (
	"encoding/json"
	"os"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestReleasedChartValues(t *testing.T) {
	content, err := os.ReadFile("../../../deploy/chart/values.yaml")
	expect.NoError(t, err)
	values, err := yaml.YAMLToJSON(content)
	expect.NoError(t, err)
	ExpectKept(t, "values", flatten("", values))
}

func TestReleasedAlerts(t *testing.T) {
	content, err := os.ReadFile("../../../deploy/chart/alerts.yaml")
	expect.NoError(t, err)
	var file struct {
		Groups []struct{ Rules []struct{ Alert string } }
	}
	expect.NoError(t, yaml.Unmarshal(content, &file))
	var names []string
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			names = append(names, rule.Alert)
		}
	}
	ExpectKept(t, "alerts", names)
}

// flatten returns a line with the path and the default of each value.
func flatten(path string, value json.RawMessage) (lines []string) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &fields) != nil || len(fields) == 0 {
		return []string{path + " = " + string(value)}
	}
	for name, field := range fields {
		lines = append(lines, flatten(path+"."+name, field)...)
	}
	return lines
}
