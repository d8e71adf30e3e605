package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	flux "github.com/fluxcd/pkg/runtime/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrlclient "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	kubeconfigIssuer = "kubeconfig-issuer-controller"
	issuerSecrets    = "credkeeper_kubeconfig_issuer_secrets"
	issuerRenewals   = "credkeeper_kubeconfig_issuer_renewals_total"
)

// consumers are clients that each load their request anew for each call, as after a restart.
type consumers struct {
	t                 *testing.T
	home              *site
	plain, flux, argo *corev1.Secret
	accountsNamespace string
}

func newConsumers(t *testing.T, home, target *site, targetName, namespace string) consumers {
	t.Helper()
	user, _ := target.ServiceAccount(t, namespace, "deployer")
	target.Grant(t, user, namespace, harness.Rule("configmaps", "list"))
	target.Consent(t, namespace, "deployer", home.namespace+"/*")
	ask := func(name string, annotations map[string]string) *corev1.Secret {
		request := harness.KubeconfigRequest(home.namespace, name, namespace+"/deployer", targetName)
		maps.Copy(request.Annotations, annotations)
		return home.PutSecret(t, request)
	}
	return consumers{
		t: t, home: home, accountsNamespace: namespace, plain: ask("plain", nil),
		flux: ask("flux", map[string]string{"credkeeper.dev/token-key": "value"}), argo: ask("argo", map[string]string{"credkeeper.dev/format": "argocd"}),
	}
}

func (c consumers) requests() []*corev1.Secret { return []*corev1.Secret{c.plain, c.flux, c.argo} }

// await returns the tokens in place, once all trust exactly ca.
func (c consumers) await(ca []byte) (tokens []string) {
	for _, request := range c.requests() {
		tokens = append(tokens, c.home.WaitForKubeconfig(c.t, request, ca).BearerToken)
	}
	return tokens
}

func (c consumers) callByClientGo(ctx context.Context, request *corev1.Secret) error {
	current, err := c.home.Client.CoreV1().Secrets(request.Namespace).Get(ctx, request.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	config, err := harness.ConfigIn(current)
	if err != nil {
		return err
	}
	return harness.CallAnew(ctx, config, "/api/v1/namespaces/"+c.accountsNamespace+"/configmaps")
}

// callAll has each client make one call.
func (c consumers) callAll() {
	t := c.t
	kubectl := harness.StartProcess(t, harness.Program(t, "kubectl"), []string{
		"get", "configmaps", "--namespace=" + c.accountsNamespace,
		"--kubeconfig=" + harness.WriteFile(t, "kubeconfig", c.home.CurrentSecret(t, c.plain).Data["kubeconfig"]),
	}, nil)
	require.Zero(t, kubectl.Wait(t), "kubectl")
	require.NoError(t, errors.Join(c.callByClientGo(t.Context(), c.plain), c.callByClientGo(t.Context(), c.argo)))
	c.home.callAsFlux(t, c.flux, c.accountsNamespace)
}

// callAsFlux lists a namespace's ConfigMaps with a request's kubeconfig, which Flux's own code loads.
func (s *site) callAsFlux(t *testing.T, request *corev1.Secret, namespace string) {
	t.Helper()
	atHome, err := ctrlclient.New(s.Admin(t), ctrlclient.Options{})
	require.NoError(t, err)
	reference := &meta.KubeConfigReference{SecretRef: &meta.SecretKeyReference{Name: request.Name}}
	client, _, err := flux.NewImpersonator(atHome, flux.WithKubeConfig(reference, flux.KubeConfigOptions{}, request.Namespace, nil)).GetClient(t.Context())
	require.NoError(t, err)
	require.NoError(t, client.List(t.Context(), &corev1.ConfigMapList{}, ctrlclient.InNamespace(namespace)), "Flux")
}

// keepCalling has client-go call without a pause, until the returned function reports the first failure.
func (c consumers) keepCalling() (stop func() error) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var calling sync.WaitGroup
	var failure error
	calling.Go(func() {
		for ctx.Err() == nil && failure == nil {
			failure = c.callByClientGo(context.WithoutCancel(ctx), c.plain)
		}
	})
	c.t.Cleanup(calling.Wait)
	return func() error {
		cancel()
		calling.Wait()
		return failure
	}
}

// Depends on the version: the server binds tokens to anchors, and reloads its certificate.
func TestIssuedKubeconfigsWorkThroughARenewalAndACARotation(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inOwnCluster(t)
	namespace, old, next := target.Namespace(t), target.CA, harness.NewCA(t, "next")
	home.join(t, 0, target, "--issue-from="+namespace)
	joined := home.joinedSecret()
	assert.Equal(t, "720h0m0s", home.CurrentSecret(t, joined).Annotations["credkeeper.dev/token-ttl"])
	d := home.start(t, "-v=10", controllers("*", kubeconfigIssuer), "--kubeconfig-issuer-namespaces="+home.namespace)
	c := newConsumers(t, home, target, home.namespace+"/edge", namespace)
	tokens := c.await(old.PEM)
	c.callAll()
	stop := c.keepCalling()

	// The shortest lifetime is ten minutes, so the record is made due instead.
	for i, request := range c.requests() {
		home.Annotate(t, request, "credkeeper.dev/token-renew-at", longAgo)
		harness.Eventually(t, "a renewal", func() error { return harness.Equal(c.await(old.PEM)[i] != tokens[i], true) })
		assert.NotEmpty(t, target.WhoIs(t, tokens[i]), "a renewal ended the token before it")
	}
	c.callAll()

	// The account that join made may not read all that the checks need.
	asAdmin := home.PutSecret(t, harness.TargetSecret(t, home.Namespace(t), "admin", target.config))
	check := func(where ...string) string {
		return home.statuses(t, 1, append(where, "--new-ca="+harness.WriteFile(t, "next.crt", next.PEM), "--before=switch")...)["issued-kubeconfigs"]
	}
	assert.Equal(t, "blocked", check("--fleet-namespaces="+asAdmin.Namespace, "--fleet-target="+asAdmin.Namespace+"/admin"))
	publish := func(bundle []byte) {
		home.PatchSecret(t, joined, fmt.Sprintf(`{"stringData": {"root-ca.crt": %q}}`, bundle))
		tokens = append(tokens, c.await(bundle)...)
		tokens = append(tokens, home.WaitForKubeconfig(t, joined, bundle).BearerToken)
		c.callAll()
	}
	publish(harness.Bundle(old, next))
	assert.Equal(t, "ok", check("--target-kubeconfig="+harness.Kubeconfig(t, target.config)))
	target.SwapCA(t, next)
	c.callAll()
	publish(next.PEM)
	require.NoError(t, stop())

	// A new process gets in by the kubeconfig that renewed itself, and reissues nothing.
	assert.Zero(t, d.Stop(t))
	last := c.await(next.PEM)
	home.DeleteSecret(t, c.argo)
	again := home.start(t, controllers("*", kubeconfigIssuer), "--kubeconfig-issuer-namespaces="+home.namespace)
	target.WaitForRevocation(t, last[2])
	again.WaitForMetric(t, 3, issuerSecrets, "state=fresh")
	again.WaitForMetric(t, 0, issuerRenewals)
	assert.NotEmpty(t, target.WhoIs(t, last[0]))
	assert.Empty(t, target.Requests(t, harness.Query{User: joinedUser, Code: http.StatusForbidden, UserAgent: "-controller"}))
	for _, token := range tokens {
		assert.False(t, harness.Leaks(d.Log(t), token))
	}
}

func TestIssuerWritesTheConnectionsCAUnlessThePublishedOneVerifies(t *testing.T) {
	t.Parallel()
	home, target := newSite(t, shared, shared.Namespace(t)), inOwnCluster(t)
	target.PutConfigMap(t, rootCA(kubeSystem, harness.NewCA(t, "of the pods' own address").PEM))
	target.ServiceAccount(t, kubeSystem, "reader")
	request := harness.KubeconfigRequest(home.namespace, "edge", kubeSystem+"/reader", "")
	request.Annotations["credkeeper.dev/server"] = "https://never-dialled.invalid:6443"
	request = home.PutSecret(t, request)
	home.start(t, controllers(kubeconfigIssuer), "--kubeconfig-issuer-namespaces="+home.namespace, "--target-kubeconfig="+harness.Kubeconfig(t, target.config))
	home.WaitForEvent(t, request, "ConsentMissing")

	target.Consent(t, kubeSystem, "reader", home.namespace+"/edge")
	assert.Equal(t, "https://never-dialled.invalid:6443", home.WaitForKubeconfig(t, request, target.CA.PEM).Host)
	bundle, _ := target.newBundle(t)
	target.PutConfigMap(t, rootCA(kubeSystem, bundle))
	harness.EventuallyWithin(t, 30*time.Second, "the new CA, ahead of the recheck after a minute", func() error {
		config, err := harness.ConfigIn(home.CurrentSecret(t, request))
		require.NoError(t, err)
		return harness.Equal(string(config.CAData), string(bundle))
	})
	token := home.WaitForKubeconfig(t, request, bundle).BearerToken

	target.Consent(t, kubeSystem, "reader", "")
	target.WaitForRevocation(t, token)
}

func TestIssuerReissuesNothingInAReshardAndWarnsOfATargetThatIsAway(t *testing.T) {
	t.Parallel()
	const targets = 12
	home := asHome(t)
	var secrets, requests []*corev1.Secret
	for i := range targets {
		target := inNamespace(t)
		target.ServiceAccount(t, target.namespace, "deployer")
		target.Consent(t, target.namespace, "deployer", home.namespace+"/*")
		secrets = append(secrets, home.PutSecret(t, home.secretFor(t, fmt.Sprint("cluster-", i), target)))
		requests = append(requests, home.PutSecret(t, harness.KubeconfigRequest(home.namespace, fmt.Sprint("request-", i), target.namespace+"/deployer", home.namespace+"/"+secrets[i].Name)))
	}
	start := func(shard string) *harness.Daemon {
		return home.start(t, controllers(kubeconfigIssuer), "--kubeconfig-issuer-namespaces="+home.namespace, "--fleet-shard="+shard)
	}
	sum := func(shards []*harness.Daemon, name string, labels ...string) (total float64) {
		for _, d := range shards {
			value, _ := d.Metric(t.Context(), name, labels...) // A shard may have no such series yet.
			total += value
		}
		return total
	}
	whole := start("0/1")
	whole.WaitForMetric(t, targets, issuerRenewals, "result=success")
	token := home.WaitForKubeconfig(t, requests[0], home.CA.PEM).BearerToken

	// The first shard takes over the Lease, and the second overlaps with the old process.
	shards := []*harness.Daemon{start("0/2"), start("1/2")}
	assert.Zero(t, whole.Stop(t))
	harness.Eventually(t, "every target to be served", func() error { return harness.Equal(sum(shards, fleetTargets, "state=serving"), targets) })
	home.Annotate(t, secrets[0], "credkeeper.dev/paused", "true")
	harness.Eventually(t, "the pause", func() error { return harness.Equal(sum(shards, fleetTargets, "state=paused"), 1) })
	home.Annotate(t, requests[0], "credkeeper.dev/token-renew-at", longAgo)

	assert.Contains(t, home.WaitForEvent(t, requests[0], "KubeconfigOverdue").Message, "expires at")
	assert.Equal(t, []float64{targets - 1, 1}, []float64{sum(shards, issuerSecrets, "state=fresh"), sum(shards, issuerSecrets, "state=failing")})
	assert.Len(t, home.requests(t, harness.Query{Verb: "update", Resource: "secrets"}), targets)
	assert.NotEmpty(t, home.WhoIs(t, token))
}
