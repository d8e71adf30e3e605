package targets

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func presenceOf(t *testing.T, s Selection, name, secretLabels string) Presence {
	set, err := labels.ConvertSelectorToLabelsMap(secretLabels)
	expect.NoError(t, err)
	secret := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set}}
	if !s.matches(secret) {
		return Gone
	}
	return s.factsOf(secret).Presence
}

func TestTheLabelTakesAnyLetterCase(t *testing.T) {
	for value, want := range map[string]Presence{
		"true": Present, "True": Present, "FALSE": Gone, "yes": Mislabelled, "": Mislabelled,
	} {
		secretLabels := "team=a," + Label + "=" + value
		expect.Equal(t, value, presenceOf(t, Selection{}, "edge", secretLabels), want)
		expect.Equal(t, value+" with both sources", presenceOf(t, Selection{Source: FromBoth}, "edge", secretLabels), want)
		expect.Equal(t, value+" under the user's selector", presenceOf(t, Selection{Selector: "team=a"}, "edge", secretLabels), Present)
	}
}

func TestEachSourceTakesItsOwnSecrets(t *testing.T) {
	const ofCluster, joined = clusterAPILabel + "=a", Label + "=true"
	selections := []Selection{
		{}, {Source: FromClusterAPI}, {Source: FromBoth},
		{Selector: "team=x"}, {Source: FromClusterAPI, Selector: "team=x"}, {Source: FromBoth, Selector: "team=x"},
	}
	for _, c := range []struct{ name, labels, takenBy string }{
		{"edge", joined, "y.y..."},
		{"edge", "team=x", "...y.y"},
		{"a-kubeconfig", ofCluster, ".yy..."},
		{"a-kubeconfig", ofCluster + ",team=x", ".yyyyy"},
		{"a-ca", ofCluster + ",team=x", "...y.."},
		{"a-user-kubeconfig", ofCluster, "......"},
		{"edge", ofCluster + "," + joined, "y.y..."},
		{"argocd", "team=x,credkeeper.dev/kubeconfig-template=true", "......"},
		{"argocd.fleet.edge", "team=x,credkeeper.dev/from-template=argocd", "......"},
	} {
		var takenBy string
		for _, selection := range selections {
			takenBy += map[bool]string{true: "y", false: "."}[presenceOf(t, selection, c.name, c.labels) == Present]
		}
		expect.Equal(t, c.name+" with "+c.labels, takenBy, c.takenBy)
	}
}

func TestTheTextOnTheLeaseStays(t *testing.T) {
	for want, selection := range map[string]Selection{
		"credkeeper.dev/fleet-target=true":                                  {},
		"cluster.x-k8s.io/cluster-name,stage=test":                          {Source: FromClusterAPI, Selector: "stage=test"},
		"cluster.x-k8s.io/cluster-name or credkeeper.dev/fleet-target=true": {Source: FromBoth},
	} {
		selection.Namespaces, selection.ShardCount = []string{"fleet"}, 1
		expect.Equal(t, "the text", selection.String(), "the Secrets in fleet that match "+want+", shard 0/1")
	}
}
