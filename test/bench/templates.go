package main

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const wroteLine = "Wrote a request from its template"

// templates has a template for Argo CD and one for Flux over the large fleet.
// No account consents, since all targets are one server, and each would then see the anchors of all.
func (b *bench) templates() {
	const home = metav1.NamespaceDefault
	_, f := b.newFleets()
	b.register(f.namespace, "cluster-", f.targets, b.cluster.Admin(b.t))
	requests := 2 * f.targets
	flags := []string{
		"--controllers=kubeconfig-issuer,kubeconfig-template",
		"--kubeconfig-issuer-namespaces=" + home, "--kubeconfig-issuer-account-namespaces=gitops",
	}
	argo, flux := harness.KubeconfigTemplate(home, "argo", "gitops/argo", ""), harness.KubeconfigTemplate(home, "flux", "gitops/flux", "")
	argo.Annotations["credkeeper.dev/format"] = "argocd"
	argo.Annotations["credkeeper.dev/copy-labels"] = "*"
	flux.Annotations["credkeeper.dev/token-key"] = "value"

	b.inTurns([]contestant{credkeeper}, func(who contestant) {
		p := b.startFleet(who, f, flags...)
		p.awaitLines(servingLine, f.targets, time.Now())
		started := time.Now()
		b.cluster.PutSecret(b.t, argo)
		b.cluster.PutSecret(b.t, flux)
		b.record(templateSeconds, who, p.awaitLines(wroteLine, requests, started))
		p.Kill()

		before := b.secretVersions(home)
		p = b.startFleet(who, f, flags...)
		defer p.Kill()
		p.awaitLines(servingLine, f.targets, time.Now())
		daemon := &harness.Daemon{Process: p.Process, URL: p.url}
		daemon.WaitForMetric(b.t, float64(requests), "credkeeper_kubeconfig_template_requests", "state=current")
		var written int
		for name, version := range b.secretVersions(home) {
			if before[name] != version {
				written++
			}
		}
		b.record(templateRestartWrites, who, float64(written))

		started = time.Now()
		target := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "cluster-0"}}
		b.cluster.PatchSecret(b.t, target, fmt.Sprintf(`{"metadata": {"labels": {"round": "%d"}}}`, started.Unix()))
		b.record(templateLabelSeconds, who, p.awaitLines(wroteLine, 1, started))

		started = time.Now()
		b.cluster.DeleteSecret(b.t, argo)
		b.cluster.DeleteSecret(b.t, flux)
		b.record(templateDeleteSeconds, who, p.awaitLines("Deleted a request", requests, started))
	})
}

// secretVersions returns the resourceVersion of each Secret in a namespace.
func (b *bench) secretVersions(namespace string) map[string]string {
	secrets, err := b.client.CoreV1().Secrets(namespace).List(b.t.Context(), metav1.ListOptions{})
	harness.Check(b.t, err)
	versions := map[string]string{}
	for _, secret := range secrets.Items {
		versions[secret.Name] = secret.ResourceVersion
	}
	return versions
}
