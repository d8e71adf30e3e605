package events

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

type fakeCluster struct{ *fakeapi.Server }

func (c fakeCluster) Config(string) *rest.Config { return c.Server.Config() }
func (fakeCluster) Namespace() string            { return "" }

var problem = Problem{
	About:  corev1.ObjectReference{Kind: "Secret", Namespace: "ns", Name: "name", UID: "uid"},
	Reason: "Broken", Message: "It is broken",
}

func run(t *testing.T, test func(*testing.T, *Reporter, *fakeapi.Server)) {
	synctest.Test(t, func(t *testing.T) {
		api := fakeapi.New()
		reporter := NewRecorder(fakeCluster{api}).NewReporter()
		expect.Running(t, reporter.Run)
		test(t, reporter, api)
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// stored counts the Events that the server has, where api.Events counts the tries.
func stored(api *fakeapi.Server) int {
	names := map[string]bool{}
	for _, event := range api.Events() {
		event.Namespace = event.InvolvedObject.Namespace
		if fakeapi.Get(api, event) != nil {
			names[event.Name] = true
		}
	}
	return len(names)
}

func TestProblemIsReportedOnceAndRenewedUntilItIsResolved(t *testing.T) {
	run(t, func(t *testing.T, r *Reporter, api *fakeapi.Server) {
		for _, cause := range []string{"RBAC", "RBAC", "request 1", "request 2", "request 3", "request 4"} {
			p := problem
			p.Cause = errors.New(cause)
			expect.Equal(t, "done", r.Report(t.Context(), "key", p), true)
		}
		expect.Equal(t, "tries", len(api.Events()), 1+maxNewCauses)
		expect.Equal(t, "object", api.Events()[0].InvolvedObject, problem.About)

		pass(time.Hour)
		expect.Equal(t, "Events after an hour", stored(api), 4+maxNewCauses)
		expect.Equal(t, "renewed message", api.Events()[3].Message, "It is broken: request 4")
		r.Resolve("key")
		pass(time.Hour)
		expect.Equal(t, "tries after it was resolved", len(api.Events()), 4+maxNewCauses)
	})
}

func TestAnotherProblemUnderTheKeyReplacesTheFirst(t *testing.T) {
	run(t, func(t *testing.T, r *Reporter, api *fakeapi.Server) {
		recreated := problem
		recreated.About.UID = "new"
		r.Report(t.Context(), "key", problem)
		r.Report(t.Context(), "key", recreated)
		pass(renewPeriod)
		expect.Equal(t, "Events", stored(api), 3)
		expect.Equal(t, "renewed", api.Events()[2].InvolvedObject.UID, "new")
	})
}

func TestFailedEventIsRetried(t *testing.T) {
	for failure, wantDone := range map[error]bool{
		apierrors.NewServiceUnavailable("later"):                                false,
		apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("no")): true,
	} {
		run(t, func(t *testing.T, r *Reporter, api *fakeapi.Server) {
			api.Fail("create", "events", failure)
			expect.Equal(t, "done", r.Report(t.Context(), "key", problem), wantDone)
			r.Notify(t.Context(), Problem{About: problem.About, Reason: "Happened"})
			pass(10 * time.Second)
			api.Intercept(nil)
			pass(maxRetry)
			expect.Equal(t, "Events", stored(api), 2)
			expect.Equal(t, "done in the end", r.Report(t.Context(), "key", problem), true)
			pass(renewPeriod)
			expect.Equal(t, "Events, of which the notice is not renewed", stored(api), 3)
		})
	}
}

func TestReplicasDoNotRepeatEachOther(t *testing.T) {
	run(t, func(t *testing.T, r *Reporter, api *fakeapi.Server) {
		r.Report(t.Context(), "key", problem)
		pass(time.Minute)
		expect.NoError(t, NewRecorder(fakeCluster{api}).Warn(t.Context(), problem))
		expect.Equal(t, "Events", stored(api), 1)
	})
}

func TestConfigurationProblemNamesKubeSystemsUID(t *testing.T) {
	run(t, func(t *testing.T, r *Reporter, api *fakeapi.Server) {
		system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system"}}
		api.Put(system)
		r.Report(t.Context(), "key", Problem{Reason: "BadFile"})
		expect.Equal(t, "UID", api.Events()[0].InvolvedObject.UID, fakeapi.Get(api, system).UID)
	})
}

func TestTwoNoticesAboutOneObjectAreBothRetried(t *testing.T) {
	run(t, func(t *testing.T, reporter *Reporter, api *fakeapi.Server) {
		api.Fail("create", "events", apierrors.NewServiceUnavailable("away"))
		for _, message := range []string{"first", "second"} {
			reporter.Notify(t.Context(), Problem{About: problem.About, Reason: problem.Reason, Message: message})
		}
		api.Intercept(nil)
		time.Sleep(time.Minute)
		expect.Equal(t, "tries", len(api.Events()), 4)
	})
}
