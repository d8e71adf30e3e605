package faults

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	// noisyNamespace is served by the requestor, and created by the scenario that needs it.
	noisyNamespace = "noisy"
	troubleLabel   = "example.com/trouble"
	troubled       = 30
	// troubledPrefix sorts before the other tenants, so that a rollout meets the trouble first.
	troubledPrefix = "noisy-"
	servedWithin   = 5 * time.Second
)

// troubledNamespaces creates namespaces with a label of their own. They are deleted by remove.
func (w *world) troubledNamespaces() (selector *metav1.LabelSelector, names []string, remove func()) {
	namespaces, label := w.Client.CoreV1().Namespaces(), map[string]string{troubleLabel: rand.String(8)}
	for range troubled {
		created, err := namespaces.Create(w.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: troubledPrefix, Labels: label}}, metav1.CreateOptions{})
		harness.Check(w.t, err)
		names = append(names, created.Name)
	}
	return &metav1.LabelSelector{MatchLabels: label}, names, func() {
		for _, name := range names {
			harness.Check(w.t, namespaces.Delete(w.t.Context(), name, metav1.DeleteOptions{}))
		}
	}
}

func onUpdateOf(resource string) admissionv1.RuleWithOperations {
	return admissionv1.RuleWithOperations{
		Operations: []admissionv1.OperationType{admissionv1.Update},
		Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
	}
}

// addWebhook has the API server ask url before each update of a resource in some namespaces.
func (w *world) addWebhook(url, resource string, namespaces *metav1.LabelSelector) (remove func()) {
	webhooks := w.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	created, err := webhooks.Create(w.t.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "trouble-"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "trouble.example.com", ClientConfig: admissionv1.WebhookClientConfig{URL: &url, CABundle: w.CA.PEM},
			NamespaceSelector: namespaces, Rules: []admissionv1.RuleWithOperations{onUpdateOf(resource)},
			SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"}, TimeoutSeconds: new(int32(20)),
		}},
	}, metav1.CreateOptions{})
	harness.Check(w.t, err)
	return func() { harness.Check(w.t, webhooks.Delete(w.t.Context(), created.Name, metav1.DeleteOptions{})) }
}

func (w *world) denyConfigMapUpdates(namespaces *metav1.LabelSelector) {
	admission, meta := w.Client.AdmissionregistrationV1(), metav1.ObjectMeta{Name: "freeze-" + rand.String(8)}
	_, err := admission.ValidatingAdmissionPolicies().Create(w.t.Context(), &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: meta,
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{
				NamespaceSelector: namespaces, ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: onUpdateOf("configmaps")}},
			},
			Validations: []admissionv1.Validation{{Expression: "false", Message: "a change freeze"}},
		},
	}, metav1.CreateOptions{})
	harness.Check(w.t, err)
	_, err = admission.ValidatingAdmissionPolicyBindings().Create(w.t.Context(), &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta,
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}, metav1.CreateOptions{})
	harness.Check(w.t, err)
}

// awaitEvent waits for one about any object in some namespaces.
func (w *world) awaitEvent(reason, text string, namespaces ...string) {
	harness.Eventually(w.t, "a "+reason+" Event", func() error {
		events, err := w.Client.CoreV1().Events("").List(w.t.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason})
		if err != nil {
			return err
		}
		return harness.Equal(slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
			return slices.Contains(namespaces, e.Namespace) && strings.Contains(e.Message, text)
		}), true)
	})
}

// expectOthersServed checks promise 7 for the publisher.
func (w *world) expectOthersServed() {
	w.rotate(w.replicas[:]...)
	harness.Eventually(w.t, "promise 7: a rollout to the other namespaces", func() error {
		return harness.Equal(w.witness.lacking(w.bundle, w.tenants), 0)
	})
	created := []string{w.Namespace(w.t)}
	harness.EventuallyWithin(w.t, servedWithin, "promise 7: a new namespace", func() error { return harness.Equal(w.witness.lacking(w.bundle, created), 0) })
}

func (w *world) webhookHangs() {
	const requests = 100
	w.awaitConvergence()
	ctx, core := w.t.Context(), w.Client.CoreV1()
	if _, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: noisyNamespace}}, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		harness.Check(w.t, err)
		w.ServiceAccount(w.t, noisyNamespace, "reader")
	}
	var calls atomic.Int64
	hung := w.CA.Serve(w.t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	defer w.addWebhook(hung.URL, "secrets", &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: noisyNamespace}})()
	defer func() {
		harness.Check(w.t, core.Secrets(noisyNamespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	}()
	for i := range requests {
		w.PutSecret(w.t, harness.RequestSecret(noisyNamespace, fmt.Sprint("asking-", i), "reader", "token"))
	}
	harness.Eventually(w.t, "writes to hang", func() error { return harness.AtLeast(int(calls.Load()), 2) })

	// Each of those writes hangs for 20 s, so a token that waits for even one is late.
	other, started := w.PutSecret(w.t, harness.RequestSecret(kubeSystem, "other-"+rand.String(8), "prometheus-reader", "token")), time.Now()
	token := w.WaitForNewToken(w.t, other, "token", "")
	w.Annotate(w.t, other, "credkeeper.dev/token-renew-at", harness.In(0))
	w.secrets = append(w.secrets, token, w.WaitForNewToken(w.t, other, "token", token))
	took := time.Since(started)
	w.t.Logf("another namespace got a token and its renewal in %v", took.Round(time.Millisecond))
	if took > 2*servedWithin {
		w.t.Error("promise 7: it had to wait for writes that hang")
	}

	leader, _ := w.roles()
	leader.WaitForMetricAtLeast(w.t, requests/2, "credkeeper_token_requestor_secrets", "state=failing")
	w.awaitEvent("SyncFailing", "failed calling webhook", noisyNamespace)
}

func (w *world) pruner() {
	w.awaitConvergence()
	_, pruned, remove := w.troubledNamespaces()
	defer remove()
	ctx, stop := context.WithCancel(w.t.Context())
	var pruning sync.WaitGroup
	defer pruning.Wait()
	defer stop()
	configMaps := w.Client.CoreV1().ConfigMaps
	pruning.Go(func() {
		keepWatching(ctx, configMaps("").Watch, func(configMap *corev1.ConfigMap, deleted bool) {
			if !deleted && slices.Contains(pruned, configMap.Namespace) {
				_ = configMaps(configMap.Namespace).Delete(ctx, configMap.Name, metav1.DeleteOptions{}) // It may be gone already.
			}
		})
	})
	w.expectOthersServed()
	w.awaitEvent("RootCAContested", "keeps deleting", pruned...)
}

func (w *world) namespacesRefuse() {
	w.awaitConvergence()
	byPolicy, frozen, removeFrozen := w.troubledNamespaces()
	defer removeFrozen()
	byWebhook, unasked, removeUnasked := w.troubledNamespaces()
	defer removeUnasked()
	w.awaitConvergence()
	w.denyConfigMapUpdates(byPolicy)
	defer w.addWebhook("https://"+harness.FreeAddress(w.t), "configmaps", byWebhook)()
	for _, namespace := range []string{frozen[0], unasked[0]} {
		published := w.WaitForRootCA(w.t, namespace, w.bundle)
		harness.Eventually(w.t, "admission to refuse", func() error {
			_, err := w.Client.CoreV1().ConfigMaps(namespace).Update(w.t.Context(), published, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
			return harness.Equal(err != nil, true)
		})
	}

	leader, _ := w.roles()
	linesBefore, started := len(leader.LogLines(w.t, "Sync failed")), time.Now()
	w.expectOthersServed()
	w.awaitEvent("RootCABlocked", "a change freeze", frozen...)
	w.awaitEvent("SyncFailing", "failed calling webhook", unasked...)
	leader.WaitForLog(w.t, "Sync failed") // Were it reworded, the count below would pass at zero.

	// Beside the rate there are the first tries, a burst of 5, and one retry for each of 8 workers.
	failed := slices.DeleteFunc(w.Requests(w.t, harness.Query{User: leader.user, Verb: "update", Resource: "configmaps"}), func(r harness.Request) bool {
		return r.Received.Before(started) || !strings.HasPrefix(r.Object.Namespace, troubledPrefix)
	})
	took, lines := time.Since(started), len(leader.LogLines(w.t, "Sync failed"))-linesBefore
	w.t.Logf("%d writes to %d refusing namespaces, and %d log lines, in %v", len(failed), 2*troubled, lines, took.Round(time.Second))
	if len(failed) > 2*troubled+5+8+int(took.Seconds()*qps/10) || lines > 11*(2+int(took/(30*time.Second))) {
		w.t.Error("promise 7: retries take more than a tenth of the rate, or flood the log")
	}
}
