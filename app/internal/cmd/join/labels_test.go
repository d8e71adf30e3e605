package join

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestLabelsAreSetAndRemovedAsWithKubectl(t *testing.T) {
	edits, err := parseLabelEdits([]string{"stage=prod", " example.com/region=eu", "canary-", "empty="})
	expect.NoError(t, err)
	object := metav1.ObjectMeta{Labels: map[string]string{"canary": "true", "stage": "test", "kept": "yes"}}
	applyLabelEdits(edits, &object)
	expect.Equal(t, "the labels", object.Labels,
		map[string]string{"stage": "prod", "example.com/region": "eu", "empty": "", "kept": "yes"})

	for item, want := range map[string]string{
		"stage": "has no value", "stage: prod": "has no value", "stage=pro d": "is not a label", "=x": "is not a label",
		"credkeeper.dev/fleet-target=false": "credkeeper's own", "credkeeper.dev/joined-": "credkeeper's own",
	} {
		_, err := parseLabelEdits([]string{item})
		expect.Error(t, err, "--label", item, want)
	}
}
