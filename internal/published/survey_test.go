package published

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestNamespaceThatIsAboutToBeFilledOrDeletedIsNoStraggler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakeapi.New()
		namespace := func(name string) *corev1.Namespace {
			return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		}
		ca := testcert.NewCA(t, "ca").PEM
		api.Put(namespace("filled"), namespace("deleted"), namespace("empty"))
		time.AfterFunc(100*time.Millisecond, func() {
			api.Put(namespace("newer"), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: "filled", Name: bundle.ConfigMapName},
				Data:       map[string]string{bundle.ConfigMapKey: ca},
			})
			api.Remove(namespace("deleted"))
		})
		reader := Reader{
			ConfigMaps: corev1client.NewForConfigOrDie(api.Config()),
			Metadata:   metadata.NewForConfigOrDie(api.Config()),
		}
		survey, err := reader.Survey(t.Context(), "")
		expect.NoError(t, err)
		expect.Equal(t, "stragglers", survey.Stragglers(bundle.Read(ca)), Stragglers{{"empty", "missing"}})
	})
}

func TestSurveyListsABoundedNumberOfCertificates(t *testing.T) {
	var large strings.Builder
	for i := range 100 {
		large.WriteString(testcert.NewCA(t, fmt.Sprint(i, strings.Repeat("x", 1000))).PEM)
	}
	survey := newSurvey()
	for i := range 20 {
		survey.add(fmt.Sprint("a-tenant-", i), fmt.Sprintf("# %d\n%s", i, &large))
	}
	survey.add("kube-system", large.String())
	var listed, unlisted int
	for _, summary := range survey.Summaries() {
		listed += len(summary.Certificates)
		unlisted += summary.Unlisted
		if summary.Reference {
			expect.Equal(t, "the reference", summary.Fingerprint, bundle.DigestOf(large.String()).String())
			expect.Equal(t, "its certificates", len(summary.Certificates), 100)
		}
	}
	expect.Equal(t, "all are counted", listed+unlisted, 2100)
	expect.Equal(t, "about a megabyte is listed", listed > 900 && listed < 1200, true)
	expect.Equal(t, "behind", survey.Stragglers(survey.Reference()), nil)
}
