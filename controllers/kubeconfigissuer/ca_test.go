package kubeconfigissuer

import (
	"crypto/tls"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
)

func TestABundleThatVerifiesOnlyMostServersIsNotWritten(t *testing.T) {
	old, next, api := testcert.NewCA(t, "old"), testcert.NewCA(t, "next"), fakeapi.New()
	api.Put(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: bundle.ConfigMapName}, Data: map[string]string{bundle.ConfigMapKey: next.PEM},
	})
	var handshakes atomic.Int64
	var switched atomic.Bool
	fromOld, fromNext, balancer := old.Server(t).TLS(), next.Server(t).TLS(), httptest.NewUnstartedServer(api)
	balancer.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if handshakes.Add(1)%8 == 0 && !switched.Load() {
			return &tls.Config{Certificates: []tls.Certificate{fromOld}}, nil
		}
		return &tls.Config{Certificates: []tls.Certificate{fromNext}}, nil
	}}
	balancer.StartTLS()
	t.Cleanup(balancer.Close)

	target, err := cluster.New(&rest.Config{Host: balancer.URL, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(old.PEM + next.PEM)}}, cluster.Options{})
	expect.NoError(t, err)
	requests, err := NewRequests(testenv.New(t, cluster.Options{}).Env, testRequests)
	expect.NoError(t, err)
	env := controllers.Env{Cluster: target, Clock: clock.RealClock{}, Metrics: prometheus.NewRegistry()}
	controller, err := New(env, Config{Requests: requests, AccountNamespaces: []string{"apps"}, Workers: 1})
	expect.NoError(t, err)
	expect.Running(t, target.Run)
	choose := func() string {
		ca, err := controller.(*issuer).chooseCA(t.Context(), nil)
		expect.NoError(t, err)
		return ca
	}
	for range 3 {
		expect.Equal(t, "CA while one server is behind", choose(), old.PEM+next.PEM)
	}
	switched.Store(true)
	expect.Equal(t, "CA once all have switched", choose(), next.PEM)
}

func TestAnUncheckedCAReplacesNoCredentialThatIsNotDue(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		tokensWith := func(ca chosenCA) int64 {
			i := f.controller.(*issuer)
			i.controller.Term().ca.Store(&ca)
			i.renewals.AddAll()
			testenv.Pass(0)
			return f.tokens.Load()
		}
		expect.Equal(t, "unchecked", tokensWith(chosenCA{pem: "another", unchecked: true}), 2)
		expect.Equal(t, "checked", tokensWith(chosenCA{pem: "another"}), 4)
	})
}
