package waitrootca

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func waitFor(t *testing.T, target *cli.Clients, wanted string, timeout time.Duration) (progress string, err error) {
	var text strings.Builder
	w := waiter{reader: target.Published(), wanted: bundle.Read(wanted), progress: cli.NewProgress(&text, "namespaces")}
	err = w.wait(t.Context(), timeout)
	return text.String(), err
}

func TestWaitOutlastsTheRefusalsOfAStartingServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, target := clitest.NewFake(t)
		ca := testcert.NewCA(t, "ca").PEM
		clitest.Publish(api, map[string]string{"a": ca})
		api.Fail("list", "configmaps", apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("no")))
		started := time.Now()
		_, err := waitFor(t, target, ca, time.Hour)
		expect.Error(t, err, "forbidden")
		expect.Equal(t, "a lasting refusal ends the wait early", time.Since(started) < time.Minute, true)

		_, err = waitFor(t, target, ca, 3*time.Second)
		expect.Error(t, err, "the last look failed", "forbidden")

		time.AfterFunc(5*time.Second, func() { api.Intercept(nil) })
		_, err = waitFor(t, target, ca, time.Hour)
		expect.NoError(t, err)
	})
}

func TestWaitOutlastsAnOutageAndNamesStragglers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, target := clitest.NewFake(t)
		old, next := testcert.NewCA(t, "old").PEM, testcert.NewCA(t, "new").PEM
		clitest.Publish(api, map[string]string{"a": next + old, "b": old})
		progress, err := waitFor(t, target, old+next, time.Minute)
		expect.Error(t, err, "1 of 2", "b (different)")
		expect.Equal(t, "progress", progress, "1 of 2 namespaces\n")

		api.Fail("list", "configmaps", syscall.ECONNREFUSED)
		time.AfterFunc(30*time.Second, func() {
			clitest.Publish(api, map[string]string{"b": old + next})
			api.Intercept(nil)
		})
		progress, err = waitFor(t, target, old+next, time.Minute)
		expect.NoError(t, err)
		expect.Equal(t, "progress", progress, "2 of 2 namespaces\n")
	})
}
