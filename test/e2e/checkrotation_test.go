package e2e

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

// statuses runs check-rotation, and returns each check's status by its name.
func (s *site) statuses(t *testing.T, code int, args ...string) map[string]string {
	t.Helper()
	var report struct {
		Safe   bool
		Checks []struct{ Name, Status string }
	}
	output := s.output(t, code, s.config, append(args, "check-rotation", "-o=json")...)
	require.NoError(t, json.NewDecoder(strings.NewReader(output)).Decode(&report), output)
	require.Equal(t, code == 0, report.Safe)
	statuses := map[string]string{}
	for _, check := range report.Checks {
		statuses[check.Name] = check.Status
	}
	return statuses
}

// Depends on the version: it reads KCM's writes and ClusterTrustBundles.
func TestCheckRotationFollowsKCMWithNoDaemon(t *testing.T) {
	t.Parallel()
	s, bundles := withTrustBundles(t)
	next := harness.NewCA(t, "next")
	both := harness.Bundle(s.CA, next)
	s.config = s.User(t, "reader")
	s.config.CAData = both
	question := []string{"--new-ca=" + harness.WriteFile(t, "new.crt", next.PEM), "--before=switch"}
	assert.Equal(t, "unknown", s.statuses(t, 1, question...)["pods"])
	s.Grant(t, "reader", "", harness.Rule("configmaps", "get", "list"), harness.Rule("namespaces", "list"), harness.Rule("pods", "list"),
		harness.Rule("nodes", "list"), harness.Rule("secrets", "list"), harness.Rule("clustertrustbundles.certificates.k8s.io", "list"),
		harness.Rule("certificatesigningrequests.certificates.k8s.io", "list"), harness.Rule("apiservices.apiregistration.k8s.io", "list"),
		harness.Rule("validatingwebhookconfigurations.admissionregistration.k8s.io", "list"),
		harness.Rule("mutatingwebhookconfigurations.admissionregistration.k8s.io", "list"),
		harness.Rule("customresourcedefinitions.apiextensions.k8s.io", "list"))

	serving := &unstructured.Unstructured{}
	require.NoError(t, serving.UnmarshalJSON([]byte(`{"kind": "ClusterTrustBundle", "metadata": {"name": "kubernetes.io:kube-apiserver-serving:old"},
		"spec": {"signerName": "kubernetes.io/kube-apiserver-serving"}}`)))
	serving.SetAPIVersion(bundles.version)
	require.NoError(t, unstructured.SetNestedField(serving.Object, string(s.CA.PEM), "spec", "trustBundle"))
	_, err := bundles.Create(t.Context(), serving, metav1.CreateOptions{})
	require.NoError(t, err)
	s.StartKCM(t, "--controllers=root-ca-cert-publisher", rootCAFlag(t, both))
	s.waitForRootCAEverywhere(t, both)
	assert.Equal(t, map[string]string{
		"namespaces": "ok", "settle": "blocked", "pods": "ok", "nodes": "ok", "cluster-info": "ok",
		"legacy-secrets": "ok", "trust-bundles": "blocked", "kubeconfig-files": "ok", "issued-kubeconfigs": "ok",
		"stored-kubeconfigs": "ok", "ca-bundles": "ok", "static-pods": "ok", "new-ca": "ok",
	}, s.statuses(t, 1, question...))

	question = append(question, "--settle=3s", "--ignore=trust-bundles")
	assert.Regexp(t, `(?s)\[ignored\] trust-bundles.*safe to switch.*kubeconfigs elsewhere`, s.output(t, 0, s.config, append(question, "check-rotation", "--timeout=1m")...))
	assert.Equal(t, "blocked", s.statuses(t, 1, append(question, "--before=drop")...)["api-servers"])
	s.SwapCA(t, next)
	s.statuses(t, 0, append(question, "--before=drop")...)
	finish := s.statuses(t, 1, append(question, "--before=finish")...)
	assert.Equal(t, "blocked", finish["namespaces"])
	assert.Equal(t, "ok", finish["extension-apiserver-authentication"], "this server has a client CA of its own, as k3s has")
	assert.False(t, slices.ContainsFunc(s.Requests(t, harness.Query{User: "reader"}), harness.Request.IsWrite))
}

// Depends on the version: how fresh a list is differs with the watch cache and etcd.
func TestReportsSeeNoStragglerWhileNamespacesAreCreated(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	_, path := s.publish(t, s.CA.PEM)
	s.waitForRootCAEverywhere(t, s.CA.PEM)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var creating sync.WaitGroup
	defer creating.Wait()
	defer stop()
	creating.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(25 * time.Millisecond) {
			_, _ = s.Client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "churn-"}}, metav1.CreateOptions{})
		}
	})
	for range 10 {
		s.output(t, 0, s.Admin(t), "wait-root-ca", "--root-ca-file="+path, "--timeout=0")
	}
}

func TestCheckRotationLooksAtTheTargetsHome(t *testing.T) {
	t.Parallel()
	home, target := asHome(t), inOwnCluster(t)
	next := harness.NewCA(t, "next")
	target.PutConfigMap(t, rootCA(kubeSystem, target.CA.PEM))
	home.join(t, 0, target, "--allow-inventory=true")
	copied := home.PutSecret(t, home.secretFor(t, "copied", target))
	question := []string{"check-rotation", "--before=switch", "--new-ca=" + harness.WriteFile(t, "new.crt", next.PEM)}
	joinedLacks := `\[blocked\] issued-kubeconfigs\n +` + home.namespace + `/edge: lacks the new CA`
	copyLacks := `\[blocked\] stored-kubeconfigs\n +` + home.namespace + `/copied at home, \S+: lacks the new CA`

	asJoined := append(slices.Clone(question), "--fleet-target="+home.namespace+"/edge")
	printed := home.output(t, 1, home.config, asJoined...)
	assert.Regexp(t, joinedLacks, printed)
	assert.Regexp(t, copyLacks, printed)
	assert.NotContains(t, printed, "forbidden", "the role from --allow-inventory is enough")

	withEnvironment := func(homeConfig *rest.Config) string {
		args := append(slices.Clone(question), "--target-kubeconfig="+harness.Kubeconfig(t, target.Admin(t)))
		p := harness.StartProcess(t, harness.Binary(t), args, []string{"KUBECONFIG=" + harness.Kubeconfig(t, homeConfig)})
		require.Equal(t, 1, p.Wait(t))
		return p.Log(t)
	}
	printed = withEnvironment(home.Admin(t))
	assert.Regexp(t, joinedLacks, printed)
	assert.Regexp(t, copyLacks, printed)
	printed = withEnvironment(target.Admin(t))
	assert.Contains(t, printed, "is not at this home")
	assert.NotContains(t, printed, "delete the anchor")

	target.config.CAData = harness.Bundle(target.CA, next)
	for key, value := range home.secretFor(t, "copied", target).Data {
		home.edit(t, copied, key, value)
	}
	assert.Contains(t, home.output(t, 1, home.config, asJoined...), "[ok]      stored-kubeconfigs")
}
