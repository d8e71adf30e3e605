package nodereport

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func nodeWith(annotation string) metav1.Object {
	return &metav1.ObjectMeta{Name: "w1", Annotations: map[string]string{Annotation: annotation}}
}

func TestAReportSurvivesItsAnnotation(t *testing.T) {
	published := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	report := &Report{Version: Version, Node: "w1", Taken: published.Add(time.Hour), Published: published}
	encoded, err := report.Encode()
	expect.NoError(t, err)
	read, err := Of(nodeWith(encoded))
	expect.NoError(t, err)
	expect.Equal(t, "report", read, report)
	expect.Equal(t, "a time on a clock that is an hour ahead", read.ServerTime(published), published.Add(-time.Hour))
}

func TestOfRefusesWhatIsNoEvidence(t *testing.T) {
	const published = `"published": "2030-01-01T00:00:00Z"`
	for annotation, message := range map[string]string{
		"{":                            "damaged",
		`{"version": 1, "node": "w1"}`: "damaged",
		`{"version": 2, "files": 7}`:   "needs a newer credkeeper",
		`{"version": 1, "node": "w2", ` + published + "}": "another node's",
	} {
		_, err := Of(nodeWith(annotation))
		expect.Error(t, err, message)
	}
}

func TestEncodeNamesTheFileThatMakesAReportTooLarge(t *testing.T) {
	report := &Report{Files: []File{{Path: "/huge.crt", CAs: make([]certfacts.Certificate, 2000)}, {Path: "/ca.crt"}}}
	_, err := report.Encode()
	expect.Error(t, err, "may take 128 KiB", "/huge.crt")
}
