package clusterca

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func planOf(t *testing.T, r *Rotation) rotation.Plan {
	plan, err := kind.Plan(r)
	expect.NoError(t, err)
	return plan
}

func TestNewKeyGoesOnlyToAControlPlaneThatNeedsIt(t *testing.T) {
	old, next := testcert.NewCA(t, "old"), testcert.NewCA(t, "next")
	r := prepared(t, old, next, operatorOf(t, old))
	sealingKey, err := nodestep.NewSealingKey()
	expect.NoError(t, err)
	offer, err := nodestep.Offer(sealingKey, loaded(t, old).Key)
	expect.NoError(t, err)
	node := controlPlane("cp1", old.Certificate)
	node.Report.Rotation = &nodereport.Rotation{SealingKey: offer}

	stepsWithKey := func() (steps []string) {
		for _, phase := range planOf(t, r) {
			request, err := phase.Request(node)
			expect.NoError(t, err)
			expect.Unreachable(t, request, "PRIVATE KEY")
			if len(request.SealedKey) > 0 {
				key, _ := nodestep.Unseal(sealingKey, request.SealedKey)
				expect.Equal(t, "unsealed", key, r.Dir.New.KeyPEM)
				steps = append(steps, phase.Name())
			}
		}
		return steps
	}
	expect.Equal(t, "a control plane", stepsWithKey(), []string{"serve", "sign"})
	r.Record.Undoing = true
	expect.Equal(t, "in an undo", stepsWithKey(), nil)
	r.Record.Undoing, node.ControlPlane = false, false
	expect.Equal(t, "a worker", stepsWithKey(), nil)
	node = controlPlane("cp1", next.Certificate)
	expect.Equal(t, "a control plane that has the key", stepsWithKey(), nil)

	node.Report.CAKey = ""
	_, err = planOf(t, r)[1].Request(node)
	expect.Error(t, err, "it has no "+nodestep.CAKeyFile)
}

func TestWhatThePhasesPublish(t *testing.T) {
	old, next, company := testcert.NewCA(t, "old"), testcert.NewCA(t, "next"), testcert.NewCA(t, "company")
	source := configMap("a", "source", "ca.crt", company.PEM+old.PEM)
	info := configMap(clusterinfo.Namespace, clusterinfo.Name, clusterinfo.Key, `{"clusters": [{"name": "", "cluster": {`+
		`"server": "https://cluster.invalid", "certificate-authority-data": "`+
		base64.StdEncoding.EncodeToString([]byte(old.PEM))+`"}}]}`)
	clientCAs := configMap("kube-system", inventory.AuthenticationConfigMap, inventory.ClientCAKey, old.PEM+next.PEM)
	kubeadm := configMap("kube-system", rotation.KubeadmConfigMap, rotation.KubeadmConfigKey, "controllerManager: {}\n")
	api := fakeapi.New()
	api.Put(source, info, clientCAs, kubeadm)
	r := &Rotation{Run: &kind.Run{
		Record: &rotation.Record{ID: "abc", Old: old.PEM, New: next.PEM, Reached: "drop"}, Cluster: clusterOn(api),
	}}
	r.source, _ = sourceOf("", "--root-ca-configmap=a/source")

	type published struct {
		Source, ClusterInfo, ClientCAs string
		StandIns                       bool
	}
	names := strings.NewReplacer(old.PEM, "old ", next.PEM, "new ", company.PEM, "company ").Replace
	workOf := func(phase string) *rotation.ClusterWork {
		plan := planOf(t, r)
		return plan[plan.Index(phase)].Cluster
	}
	isUnmet := func(phase string) bool {
		unmet, err := workOf(phase).Unmet(t.Context())
		expect.NoError(t, err)
		return unmet != ""
	}
	do := func(phase string, want published) {
		t.Helper()
		expect.Equal(t, "unmet before "+phase, isUnmet(phase), true)
		expect.NoError(t, workOf(phase).Do(t.Context()))
		expect.Equal(t, "unmet after "+phase, isUnmet(phase), false)
		cas, err := clusterinfo.CAs(fakeapi.Get(api, info).Data[clusterinfo.Key])
		expect.NoError(t, err)
		expect.Equal(t, "after "+phase, published{
			Source:      names(fakeapi.Get(api, source).Data["ca.crt"]),
			ClusterInfo: names(cas[0]),
			ClientCAs:   names(fakeapi.Get(api, clientCAs).Data[inventory.ClientCAKey]),
			StandIns:    strings.Contains(fakeapi.Get(api, kubeadm).Data[rotation.KubeadmConfigKey], nodestep.SignerFile),
		}, want)
	}
	do("trust", published{"company old new ", "old new ", "old new ", true})
	do("drop", published{"company new ", "new ", "new ", true})
	expect.Equal(t, "trust is unmet after the drop", isUnmet("trust"), false)

	r.Record.Undoing = true
	do("trust", published{"company new old ", "new old ", "new ", true})
	api.Put(clientCAs) // The API servers add their CAs to this.
	do("drop", published{"company old ", "old ", "old ", true})
	r.Record.Passed = "clean-up"
	do("clean-up", published{"company old ", "old ", "old ", false})
	expect.Equal(t, "trust is unmet after the clean-up", isUnmet("trust"), false)

	r.Record.Undoing = false
	r.source, _ = sourceOf("", "--root-ca-configmap=a/source --root-ca-cluster-info")
	do("trust", published{"company old new ", "old ", "old ", false})
}

func TestDamagedRecordIsNamed(t *testing.T) {
	_, err := kind.Plan(&Rotation{Run: &kind.Run{Record: &rotation.Record{ID: "abc", Old: testcert.NewCA(t, "old").PEM}}})
	expect.Error(t, err, "kube-system/"+rotation.ObjectName, "damaged")
}
