package kubeconfigissuer

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testenv"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

var testRequests = RequestsConfig{Namespaces: []string{"gitops", "hung"}, MaxTTL: 48 * time.Hour}

func deployer(issueTo string) *corev1.ServiceAccount {
	return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "apps", Name: "deployer", Annotations: map[string]string{issued.ConsentAnnotation: issueTo}}}
}

// asking names an address, since the fake server's own is not HTTPS.
func asking(name string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "gitops", Name: name, Labels: map[string]string{issued.RequestLabel: "true"},
			Annotations: map[string]string{tokenrequest.AccountAnnotation: "apps/deployer", issued.ServerAnnotation: "https://edge.invalid"},
		},
		Data: map[string][]byte{"other": []byte("kept")},
	}
}

// fixture has served the requests "edge" and "bystander". Its target numbers its tokens.
type fixture struct {
	t            *testing.T
	home, target *testenv.Env
	// targetName is set for a target of a fleet.
	targetName string
	controller controllers.Controller
	stop       func()
	tokens     atomic.Int64
	// edge and bystander are the first anchors of the two.
	edge, bystander *corev1.Secret
}

func run(t *testing.T, test func(*testing.T, *fixture)) {
	testenv.Run(t, func(t *testing.T, target *testenv.Env) {
		f := newFixture(t, target)
		f.build()
		f.edge, f.bystander = f.anchorOf("edge"), f.anchorOf("bystander")
		test(t, f)
	})
}

func newFixture(t *testing.T, target *testenv.Env) *fixture {
	f := &fixture{t: t, home: testenv.New(t, cluster.Options{}), target: target}
	f.home.API.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}, asking("edge"), asking("bystander"))
	target.API.Put(deployer("gitops/edge, gitops/bystander"))
	target.API.Intercept(f.grant)
	return f
}

// create builds the issuer, and runs only its part at home.
func (f *fixture) create() {
	config := testRequests
	if f.targetName != "" {
		config.Owns = func(cache.ObjectName) bool { return true }
	}
	requests, err := NewRequests(f.home.Env, config)
	expect.NoError(f.t, err)
	f.controller, err = New(f.target.Env, Config{
		Requests: requests, Target: f.targetName, AccountNamespaces: []string{"apps", "more"}, Workers: 2,
	})
	expect.NoError(f.t, err)
	expect.Running(f.t, requests.Run)
}

func (f *fixture) build() {
	f.create()
	f.start()
}

func (f *fixture) start() {
	f.stop = expect.Running(f.t, f.controller.Run)
	testenv.Pass(2 * time.Second)
}

func (f *fixture) grant(r fakeapi.Request) (runtime.Object, error) {
	asked, ok := r.Object.(*authenticationv1.TokenRequest)
	if !ok {
		return nil, nil
	}
	asked.Status.Token = fmt.Sprint("token-", f.tokens.Add(1), "-", asked.Spec.BoundObjectRef.UID)
	asked.Status.ExpirationTimestamp.Time = time.Now().Add(time.Duration(*asked.Spec.ExpirationSeconds) * time.Second)
	return asked, nil
}

func (f *fixture) secret() *corev1.Secret { return fakeapi.Get(f.home.API, asking("edge")) }

func (f *fixture) token() string {
	config, err := clientcmd.RESTConfigFromKubeConfig(f.secret().Data["kubeconfig"])
	expect.NoError(f.t, err)
	return config.BearerToken
}

func (f *fixture) anchorOf(request string) *corev1.Secret {
	name, err := cache.ParseObjectName(fakeapi.Get(f.home.API, asking(request)).Annotations[issued.AnchorAnnotation])
	expect.NoError(f.t, err)
	anchor := fakeapi.Get(f.target.API, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}})
	expect.Equal(f.t, request+" has an anchor", anchor != nil, true)
	return anchor
}

func (f *fixture) exists(anchor *corev1.Secret) bool {
	current := fakeapi.Get(f.target.API, anchor)
	return current != nil && current.UID == anchor.UID
}

func (f *fixture) edit(change func(*corev1.Secret)) {
	s := f.secret()
	change(s)
	f.home.API.Put(s)
	testenv.Pass(time.Second)
}

func (f *fixture) annotate(name, value string) {
	f.edit(func(s *corev1.Secret) { s.Annotations[name] = value })
}

// message returns that of the first Event about the request "edge" that has a reason.
func (f *fixture) message(reason string) error {
	events := f.home.API.Events()
	if i := slices.IndexFunc(events, func(e *corev1.Event) bool { return e.Reason == reason && e.InvolvedObject.Name == "edge" }); i >= 0 {
		return fmt.Errorf("%s", events[i].Message)
	}
	return nil
}
