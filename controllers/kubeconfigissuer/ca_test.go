package kubeconfigissuer

import (
	"crypto/tls"
	"net/http/httptest"
	"strings"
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
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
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

// servedOverTLS is a fixture on the real clock, whose target has a certificate from ca.
func servedOverTLS(t *testing.T, ca *testcert.Pair) *fixture {
	api := fakeapi.New()
	server := httptest.NewUnstartedServer(api)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS()}}
	server.StartTLS()
	t.Cleanup(server.Close)
	config := &rest.Config{Host: server.URL, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(ca.PEM)}}
	target, err := cluster.New(config, cluster.Options{})
	expect.NoError(t, err)
	expect.Running(t, target.Run)
	env := controllers.Env{Cluster: target, Clock: clock.RealClock{}, Metrics: prometheus.NewRegistry()}
	f := newFixture(t, &testenv.Env{Env: env, API: api})
	f.create()
	return f
}

func (f *fixture) publish(pem string) {
	f.target.API.Put(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: bundle.ConfigMapName},
		Data:       map[string]string{bundle.ConfigMapKey: pem},
	})
}

// credential returns the token and the CA of the request "edge", which are empty before it is filled.
func (f *fixture) credential() (token, ca string) {
	token, ca, _ = issued.LayoutOf(f.secret()).Read(f.secret())
	return token, ca
}

func TestWhileTheCAIsUncheckedAVoidTokenIsReplacedAndKeepsItsCA(t *testing.T) {
	current, next := testcert.NewCA(t, "current"), testcert.NewCA(t, "next")
	f := servedOverTLS(t, current)
	f.publish(current.PEM + next.PEM)
	expect.Running(t, f.controller.Run)
	expect.Eventually(t, "both requests are filled", func() bool {
		_, ca := f.credential()
		return ca == current.PEM+next.PEM && len(fakeapi.Get(f.home.API, asking("bystander")).Data) > 1
	})
	void, _ := f.credential()
	bystander := fakeapi.Get(f.home.API, asking("bystander")).ResourceVersion

	i := f.controller.(*issuer)
	i.controller.Term().ca.Store(&chosenCA{pem: current.PEM, unchecked: true})
	i.renewals.AddAll()
	f.target.API.Remove(f.anchorOf("edge"))
	expect.Eventually(t, "the token is replaced", func() bool { token, _ := f.credential(); return token != void })
	_, ca := f.credential()
	expect.Equal(t, "CA", ca, current.PEM+next.PEM)
	expect.Equal(t, "the other request", fakeapi.Get(f.home.API, asking("bystander")).ResourceVersion, bystander)
}

func TestAPublishedCAOfAnySizeLeavesACredentialThatAFleetCanRead(t *testing.T) {
	own := testcert.NewCA(t, "own")
	for size, followed := range map[int]bool{221_000: true, issued.MaxCA + 1: false} {
		published := own.PEM
		for len(published) < size {
			published += testcert.NewCA(t, strings.Repeat("public root ", 1000)).PEM
		}
		f := servedOverTLS(t, own)
		f.publish(published)
		expect.Running(t, f.controller.Run)
		expect.Eventually(t, "the request is filled", func() bool { token, _ := f.credential(); return token != "" })
		spec := targets.Selection{}.Parse(f.secret())
		expect.NoError(t, spec.Refusal)
		expect.Equal(t, "has the published CA", string(spec.Connection.CAData) == published, followed)
	}
}
