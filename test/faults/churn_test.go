package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/credkeeper/credkeeper/test/harness"
)

// tokenSecret is in every token of the churn, so that one search finds a leak of any.
const tokenSecret = "k7f3q9z2m5x8c4v6"

func newToken(expiresIn time.Duration) *corev1.Secret {
	token := harness.BootstrapToken(kubeSystem, harness.In(expiresIn))
	token.Data["token-secret"] = []byte(tokenSecret)
	return token
}

func extend(ctx context.Context, client kubernetes.Interface, name string, by time.Duration) error {
	patch := fmt.Appendf(nil, `{"stringData": {"expiration": %q}}`, harness.In(by))
	_, err := client.CoreV1().Secrets(kubeSystem).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// churn creates, extends and deletes tokens and namespaces, as a cluster's users would.
type churn struct {
	client             kubernetes.Interface
	random             *rand.Rand
	tokens, namespaces []string
}

// startChurn goes on until stop is called, or for a bounded number of steps.
func startChurn(t *testing.T, client kubernetes.Interface, seed uint64) (stop func()) {
	const maxSteps, pace = 3000, 200 * time.Millisecond
	c := &churn{client: client, random: rand.New(rand.NewPCG(seed, 0))}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for step := 0; step < maxSteps && ctx.Err() == nil; step++ {
			stepCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
			_ = c.step(stepCtx) // Faults fail steps, and the witness sees what took effect.
			cancel()
			time.Sleep(pace)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func (c *churn) step(ctx context.Context) (err error) {
	core, create := c.client.CoreV1(), metav1.CreateOptions{}
	seconds := time.Duration(1+c.random.IntN(3)) * time.Second
	switch c.random.IntN(12) {
	case 0, 1, 2, 3:
		token := newToken(seconds)
		c.tokens = append(c.tokens, token.Name)
		_, err = core.Secrets(kubeSystem).Create(ctx, token, create)
	case 4, 5, 6:
		err = extend(ctx, c.client, c.recent(c.tokens), seconds)
	case 7:
		err = core.Secrets(kubeSystem).Delete(ctx, c.recent(c.tokens), metav1.DeleteOptions{})
	case 8:
		lookalike := newToken(-time.Hour)
		lookalike.Type = corev1.SecretTypeOpaque
		_, err = core.Secrets(kubeSystem).Create(ctx, lookalike, create)
	case 9:
		name := fmt.Sprint("churn-", len(c.namespaces))
		c.namespaces = append(c.namespaces, name)
		_, err = core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, create)
	case 10:
		err = core.Namespaces().Delete(ctx, c.recent(c.namespaces), metav1.DeleteOptions{})
	case 11:
		err = core.ConfigMaps(c.recent(c.namespaces)).Delete(ctx, harness.RootCAConfigMap, metav1.DeleteOptions{})
	}
	return err
}

// recent picks among the last few, which are the ones that the replicas are busy with.
func (c *churn) recent(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	return names[len(names)-1-c.random.IntN(min(len(names), 4))]
}
