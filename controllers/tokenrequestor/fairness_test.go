package tokenrequestor

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

// ask puts an account and n requests in a namespace.
func (f *fixture) ask(namespace string, n int, ttl string) {
	theirs := account()
	theirs.Namespace = namespace
	f.API.Put(theirs)
	testenv.Pass(0)
	for i := range n {
		s := asking()
		s.Namespace, s.Name, s.Annotations[ttlAnnotation] = namespace, fmt.Sprint("secret-", i), ttl
		f.API.Put(s)
	}
	testenv.Pass(time.Second)
}

func TestNamespaceThatHangsDelaysNoOtherAndIsNotFresh(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.annotate(ttlAnnotation, "10m")
		f.ask("hung", 100, "10m")
		f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if r.Verb != "update" || r.Namespace != "hung" {
				return f.grant(r)
			}
			select {
			case <-time.After(10 * time.Second):
			case <-t.Context().Done():
			}
			return nil, apierrors.NewInternalError(errors.New("failed calling webhook"))
		})
		for range 3 {
			before := f.token()
			testenv.Pass(time.Until(summarize(f.secret()).RenewAt) + 2*time.Second)
			expect.Equal(t, "renewed on time", f.token() != before, true)
			testenv.Pass(time.Minute)
			expect.Equal(t, "fresh", f.Metric(`credkeeper_token_requestor_secrets{state="fresh"}`), 1)
			expect.Equal(t, "failing", f.Metric(`credkeeper_token_requestor_secrets{state="failing"}`), 100)
		}
		event := f.API.Events()[0]
		expect.Equal(t, "Event", []string{event.Reason, event.InvolvedObject.Kind, event.Namespace}, []string{"SyncFailing", "Secret", "hung"})
	}, "hung")
}

func TestTokenThatExpiresFirstIsRenewedFirst(t *testing.T) {
	testenv.RunWith(t, cluster.Options{}, func(t *testing.T, env *testenv.Env) {
		f := start(t, env, "tenant")
		f.ask("tenant", 20, "30m")
		urgent := asking()
		urgent.Namespace, urgent.Name, urgent.Annotations[ttlAnnotation] = "tenant", "urgent", "10m"
		f.API.Put(urgent)
		testenv.Pass(time.Second)
		f.stop()
		testenv.Pass(2 * time.Hour)
		// Each write takes time, so only the namespace's first two workers get as far as a read.
		f.API.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
			if r.Verb == "update" {
				time.Sleep(time.Second)
			}
			return f.grant(r)
		})
		before := len(f.API.Requests("secrets", "get"))
		expect.Running(t, f.controller.Run)
		testenv.Pass(time.Second / 2)
		read := f.API.Requests("secrets", "get")[before:]
		expect.Equal(t, "among the first two", len(read) == 2 && (read[0].Name == "urgent" || read[1].Name == "urgent"), true)
	})
}

func TestAllNamespacesTakeOneWatch(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.ask("another", 1, "1h")
		expect.Equal(t, "tokens", len(f.issued()), 2)
		for _, watch := range f.API.Requests("secrets", "watch", "stream") {
			expect.Equal(t, "namespace of the watch", watch.Namespace, corev1.NamespaceAll)
		}
		f.API.Remove(account())
		f.API.Put(account())
		testenv.Pass(time.Second)
		expect.Equal(t, "tokens after one account was recreated", len(f.issued()), 3)
	}, AllNamespaces)
}

func TestAccountsArePolledInVeryManyNamespaces(t *testing.T) {
	var many []string
	for i := range maxNamespacesWithAccountWatch {
		many = append(many, fmt.Sprint("ns-", i))
	}
	testenv.RunWith(t, cluster.Options{}, func(t *testing.T, env *testenv.Env) {
		f := start(t, env, many...)
		expect.Equal(t, "watches on accounts", len(f.API.Requests("serviceaccounts", "list", "watch", "stream")), 0)
		expect.Equal(t, "token", f.token(), "token-1")
		f.API.Remove(account())
		testenv.Pass(pollAccount)
		expect.Equal(t, "Events", f.API.Warnings(), []string{"ServiceAccountMissing"})
		f.API.Put(account())
		testenv.Pass(pollMissingAccount)
		expect.Equal(t, "token of the new account", f.token(), "token-2")
	})
}
