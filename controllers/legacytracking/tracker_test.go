package legacytracking

import (
	"cmp"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

func configMap(data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: ConfigMapName}, Data: data}
}

func start(t *testing.T, env *testenv.Env) (stop func()) {
	t.Helper()
	controller, err := New(env.Env, Config{})
	expect.NoError(t, err)
	stop = expect.Running(t, controller.Run)
	testenv.Pass(0)
	return stop
}

func data(env *testenv.Env) map[string]string {
	return cmp.Or(fakeapi.Get(env.API, configMap(nil)), configMap(nil)).Data
}

// The fake clock starts on this day.
const today = "2000-01-01"

func TestCreatesAtMostOnceInThirtyMinutes(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		stop := start(t, env)
		expect.Equal(t, "data", data(env), map[string]string{"since": today})
		expect.Equal(t, "metric", env.Metric("credkeeper_legacy_token_tracking_since_timestamp_seconds"), 946684800)

		testenv.Pass(10 * time.Minute)
		env.API.Remove(configMap(nil))
		testenv.Pass(20*time.Minute - time.Second)
		expect.Equal(t, "data before the wait is over", data(env), nil)
		testenv.Pass(2 * time.Second)
		stop()
		expect.Equal(t, "data after it, and after stopping", data(env), map[string]string{"since": today})
	})
}

func TestFailedCreateSpendsNothing(t *testing.T) {
	for _, failure := range []error{
		apierrors.NewInternalError(errors.New("etcd")),
		apierrors.NewAlreadyExists(corev1.Resource("configmaps"), ConfigMapName),
	} {
		testenv.Run(t, func(t *testing.T, env *testenv.Env) {
			env.API.Fail("create", "configmaps", failure)
			start(t, env)
			env.API.Intercept(nil)
			testenv.Pass(time.Second)
			expect.Equal(t, "data", data(env), map[string]string{"since": today})
		})
	}
}

func TestRefusalIsReportedOnceAndRenewed(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		env.API.Fail("create", "configmaps", apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("no")))
		start(t, env)
		testenv.Pass(time.Hour)
		expect.Equal(t, "problems", env.API.Warnings(), []string{"TrackingDateBlocked"})
		expect.Equal(t, "Events, one in 20 minutes", len(env.API.Events()), 4)
	})
}

func TestDateThatAdmissionAltersIsReported(t *testing.T) {
	testenv.Run(t, func(t *testing.T, env *testenv.Env) {
		env.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if written, ok := r.Object.(*corev1.ConfigMap); ok {
				written.Data["since"] = "altered"
			}
			return nil, nil
		})
		env.API.Put(configMap(nil))
		start(t, env)
		testenv.Pass(time.Minute)
		expect.Equal(t, "Events", env.API.Warnings(), []string{"TrackingDateBlocked"})
		expect.Equal(t, "UID", env.API.Events()[0].InvolvedObject.UID, fakeapi.Get(env.API, configMap(nil)).UID)
		env.API.Intercept(nil)
		testenv.Pass(30 * time.Second)
		expect.Equal(t, "data", data(env), map[string]string{"since": today})
	})
}

func TestMendsOnlyAnUnreadableDate(t *testing.T) {
	for since, want := range map[string]string{"": today, "1999-02-30": today, "1999-01-01\n": today, "1998-07-04": "1998-07-04", "2030-01-01": "2030-01-01"} {
		testenv.Run(t, func(t *testing.T, env *testenv.Env) {
			env.API.Put(configMap(map[string]string{"since": since, "other": "kept"}))
			start(t, env)
			expect.Equal(t, "data", data(env), map[string]string{"since": want, "other": "kept"})
			expect.Equal(t, "written", len(env.API.Requests("configmaps", "update")) == 1, since != want)
		})
	}
}
