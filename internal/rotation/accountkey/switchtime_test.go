package accountkey

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

func TestOnlyAnotherSwitchMovesTheTimeOfTheSwitch(t *testing.T) {
	api, noon := fakeapi.New(), time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	// Each node's clock is an hour ahead.
	start := func(name string, at time.Time) {
		report := nodereport.Report{
			Version: nodereport.Version, Node: name, Published: at, Taken: at.Add(time.Hour),
			StaticPods: []nodereport.Process{{Name: "kube-system/kube-apiserver", Started: at.Add(time.Hour)}},
		}
		encoded, err := report.Encode()
		expect.NoError(t, err)
		node := &corev1.Node{}
		node.Name, node.Annotations = name, map[string]string{nodereport.Annotation: encoded}
		node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		api.Put(node)
	}
	cluster := rotation.Cluster{Interface: kubernetes.NewForConfigOrDie(api.Config())}
	r := Rotation{&kind.Run{Kind: nodestep.AccountKey, Record: &rotation.Record{}, Cluster: cluster}}
	expectSwitch := func(want time.Duration) {
		t.Helper()
		switched, err := r.switchTime(t.Context())
		expect.NoError(t, err)
		expect.Equal(t, "after noon", switched.Sub(noon), want+2*time.Second)
	}
	start("cp1", noon.Add(time.Minute))
	start("cp2", noon)
	expectSwitch(time.Minute)
	start("cp2", noon.Add(time.Hour))
	expectSwitch(time.Minute)

	plan := r.Forward()
	r.Record.Undoing = true // An undo needs no key.
	_, err := plan[plan.Index("sign")].Request(&rotation.Node{Node: &inventory.Node{}})
	expect.NoError(t, err)
	expectSwitch(time.Hour)
}
