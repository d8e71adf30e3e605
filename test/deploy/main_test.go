// Package deploy tests what is in deploy/ with real Helm, kubectl and Prometheus.
package deploy

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	// name is the release's, and so the Deployment's and the ServiceAccount's.
	name       = "credkeeper"
	kubeSystem = metav1.NamespaceSystem
)

func deployFile(t *testing.T, path string) string {
	t.Helper()
	return filepath.Join(harness.Root(t), "deploy", path)
}

// execute runs a program to its end, and returns what it printed.
func execute(t *testing.T, program string, args ...string) (string, error) {
	t.Helper()
	p := harness.StartProcess(t, harness.Program(t, program), args, nil)
	if code := p.Wait(t); code != 0 {
		return "", fmt.Errorf("%s exited with code %d: %s", program, code, p.Log(t))
	}
	return p.Log(t), nil
}

// site is a namespace to install into.
type site struct {
	*harness.Cluster
	namespace string
}

// newSite starts a control plane, with a namespace that warns of any pod that is not restricted.
func newSite(t *testing.T) site {
	t.Helper()
	s := site{Cluster: harness.StartCluster(t, harness.ClusterOptions{}), namespace: "addons"}
	s.createNamespace(t, s.namespace)
	return s
}

func (s site) createNamespace(t *testing.T, namespace string) {
	t.Helper()
	meta := metav1.ObjectMeta{Name: namespace, Labels: map[string]string{"pod-security.kubernetes.io/warn": "restricted"}}
	_, err := s.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func (s site) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := execute(t, program, append(args, "--kubeconfig="+harness.Kubeconfig(t, s.Admin(t)), "--namespace="+s.namespace)...)
	require.NoError(t, err)
	return output
}

// install installs or upgrades the release.
func (s site) install(t *testing.T, args ...string) {
	t.Helper()
	output := s.run(t, "helm", append([]string{"upgrade", "--install", name, deployFile(t, "chart")}, args...)...)
	require.NotContains(t, output, "PodSecurity")
}

// owned lists the objects of some kinds that bear the chart's label, in all namespaces.
func (s site) owned(t *testing.T, kinds string) []string {
	t.Helper()
	return strings.Fields(s.run(t, "kubectl", "get", kinds, "--all-namespaces", "--selector=app.kubernetes.io/name=credkeeper", "--output=name"))
}

func (s site) user() string { return "system:serviceaccount:" + s.namespace + ":" + name }

type action = authorizationv1.ResourceAttributes

// expectAccess waits until the API server's authorizer gives the wanted answer for each action.
func (s site) expectAccess(t *testing.T, user string, allowed bool, actions ...action) {
	t.Helper()
	for _, a := range actions {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &a}}
		harness.Eventually(t, "the answer to "+a.String(), func() error {
			answer, err := s.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			return harness.Equal(answer.Status.Allowed, allowed)
		})
	}
}

func (s site) putCA(t *testing.T, configMap string, bundle []byte) {
	t.Helper()
	s.PutConfigMap(t, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: configMap},
		Data:       map[string]string{"ca.crt": string(bundle)},
	})
}

func (s site) putSecret(t *testing.T, secret string, data map[string][]byte) {
	t.Helper()
	s.PutSecret(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: secret}, Data: data})
}
