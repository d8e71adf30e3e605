package kubeconfigissuer

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

func TestOnlySomeInvalidRequestsOfANamespaceGetEvents(t *testing.T) {
	testenv.RunWith(t, cluster.Options{}, func(t *testing.T, target *testenv.Env) {
		f := newFixture(t, target)
		f.build()
		putInvalid := func(namespace, name string) {
			request := asking(name)
			request.Namespace, request.Annotations[issued.FormatAnnotation] = namespace, "typo"
			f.home.API.Put(request)
			testenv.Pass(time.Millisecond)
		}
		for i := range maxReported + 2 {
			putInvalid("gitops", fmt.Sprint("invalid-", i))
		}
		putInvalid("hung", "another-tenants")
		reported := func() sets.Set[string] {
			names := sets.New[string]()
			for _, event := range f.home.API.Events() {
				names.Insert(event.InvolvedObject.Name)
			}
			return names
		}
		expect.Equal(t, "objects with an Event", reported().Len(), maxReported+2)
		expect.Equal(t, "the namespace, and another's request", reported().HasAll("gitops", "another-tenants"), true)
		expect.Equal(t, "the count", f.home.Metric(metricPrefix+`_secrets{state="invalid"}`), maxReported+3)

		f.home.API.Remove(asking("invalid-0"))
		f.home.API.Put(asking("invalid-1"))
		testenv.Pass(time.Second)
		expect.Equal(t, "the last two", reported().HasAll("invalid-100", "invalid-101"), true)
	})
}

func TestAnInvalidEditWithAnotherAnchorsNameRevokesNothing(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.edit(func(s *corev1.Secret) {
			s.Annotations[issued.FormatAnnotation] = "typo"
			s.Annotations[issued.AnchorAnnotation] = "apps/" + f.bystander.Name
		})
		testenv.Pass(time.Minute)
		expect.Equal(t, "the anchor exists", f.exists(f.edge), true)
	})
}
