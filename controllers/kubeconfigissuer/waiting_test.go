package kubeconfigissuer

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

func TestARequestFromATemplateWaitsOnlyForItsFirstToken(t *testing.T) {
	testenv.Run(t, func(t *testing.T, target *testenv.Env) {
		f := newFixture(t, target)
		request := asking("edge")
		request.Labels[issued.FromTemplateLabel] = "argo"
		f.home.API.Put(request)
		f.home.API.Remove(asking("bystander"))
		target.API.Put(deployer(""))
		expectState := func(state string, unhealthy bool) {
			t.Helper()
			testenv.Pass(5 * time.Minute)
			expect.Equal(t, state, f.home.Metric(metricPrefix+`_secrets{state="`+state+`"}`), 1)
			_, alerts := f.home.Lookup(metricPrefix + "_unhealthy_secrets")
			expect.Equal(t, "an alert", alerts, unhealthy)
		}

		f.create()
		expectState("waiting", false)
		expect.Equal(t, "Events while the target is away", f.home.API.Warnings(), nil)
		f.start()
		expectState("waiting", false)
		expect.Error(t, f.message("WaitingForConsent"), "apps/deployer", "gitops/*", issued.ConsentAnnotation)
		for _, event := range f.home.API.Events() {
			expect.Equal(t, event.Reason, event.Type, corev1.EventTypeNormal)
		}

		target.API.Put(deployer("gitops/*"))
		expectState("fresh", false)
		target.API.Put(deployer(""))
		expectState("invalid", true)
		expect.Error(t, f.message("ConsentMissing"))
	})
}
