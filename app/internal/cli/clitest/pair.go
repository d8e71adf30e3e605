package clitest

import (
	"errors"
	"fmt"
	"path"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

// Pair is a home with the namespace "fleet", and a target with the namespaces "apps" and "ci", for the tests of join
// and leave. The target issues the tokens "token-1", "token-2" and so on.
type Pair struct {
	Home, Target *Cluster

	mu     sync.Mutex
	writes []string
	tokens int
	// failAt is the number of the write in this run that fails, counted from 1.
	failAt int
	// alterToken, if set, changes the target's replies to token requests in this run.
	alterToken func(*authenticationv1.TokenRequestStatus)
	// rejectsTokens makes the target answer 401 to every trial of a token in this run.
	rejectsTokens bool
}

// StartPair starts the two clusters.
func StartPair(t *testing.T) *Pair {
	t.Helper()
	p := &Pair{Home: StartCluster(t, "fleet"), Target: StartCluster(t, "apps", "ci")}
	p.Home.Intercept(p.interceptor("home"))
	p.Target.Intercept(p.interceptor("target"))
	return p
}

// Run is what one run of a command has done.
type Run struct {
	Output string
	// Writes has a line such as "target: delete roles apps/reader" for each write that was sent, in order.
	Writes []string
	Err    error
}

// Run runs a command for the cluster "edge" against the pair. A flag in args overrides the pair's own.
func (p *Pair) Run(t *testing.T, command *cobra.Command, args ...string) Run {
	t.Helper()
	output, err := Execute(t, command, append([]string{
		"edge", "--namespace=fleet", "--kubeconfig=" + p.Home.Kubeconfig, "--target-kubeconfig=" + p.Target.Kubeconfig,
	}, args...)...)
	p.mu.Lock()
	defer p.mu.Unlock()
	run := Run{Output: output, Writes: p.writes, Err: err}
	p.writes, p.failAt, p.alterToken, p.rejectsTokens = nil, 0, nil, false
	return run
}

// FailWrite makes one write of the next run fail, counted from 1.
func (p *Pair) FailWrite(number int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failAt = number
}

// AlterTokens changes the target's replies to token requests during the next run.
func (p *Pair) AlterTokens(alter func(*authenticationv1.TokenRequestStatus)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.alterToken = alter
}

// RejectTokens has the target refuse all tokens of accounts during the next run, as some proxies do.
func (p *Pair) RejectTokens() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rejectsTokens = true
}

// Anchor returns the anchor that the home's daemon would make to issue a kubeconfig for an account of "edge".
func (p *Pair) Anchor(accountNamespace string) issued.Anchor {
	system := fakeapi.Get(p.Home.Server, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}})
	return issued.Anchor{
		Home:       system.UID,
		Request:    cache.NewObjectName("fleet", "request"),
		RequestUID: "request-uid",
		Target:     "fleet/edge",
		Account:    cache.NewObjectName(accountNamespace, "deployer"),
	}
}

func (p *Pair) interceptor(cluster string) fakeapi.Interceptor {
	return func(request fakeapi.Request) (runtime.Object, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.rejectsTokens && request.Resource == "selfsubjectreviews" {
			return nil, apierrors.NewUnauthorized("must authenticate")
		}
		if request.Verb == "get" || request.Verb == "list" || request.Resource == "selfsubjectreviews" {
			return nil, nil
		}
		name := request.Name
		if object, isObject := request.Object.(metav1.Object); isObject && name == "" {
			name = object.GetName()
		}
		p.writes = append(p.writes,
			fmt.Sprintf("%s: %s %s %s", cluster, request.Verb, request.Resource, path.Join(request.Namespace, name)))
		if len(p.writes) == p.failAt {
			return nil, apierrors.NewInternalError(errors.New("etcd is down"))
		}
		if request.Resource != "serviceaccounts/token" {
			return nil, nil
		}
		p.tokens++
		seconds := *request.Object.(*authenticationv1.TokenRequest).Spec.ExpirationSeconds
		status := authenticationv1.TokenRequestStatus{
			Token:               fmt.Sprint("token-", p.tokens),
			ExpirationTimestamp: metav1.NewTime(time.Now().Add(time.Duration(seconds) * time.Second)),
		}
		if p.alterToken != nil {
			p.alterToken(&status)
		}
		return &authenticationv1.TokenRequest{
			TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenRequest"},
			Status:   status,
		}, nil
	}
}
