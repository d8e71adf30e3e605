package harness

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// KubeconfigRequest returns a Secret that asks for a kubeconfig. account and target are namespace/name; target is empty without a fleet.
func KubeconfigRequest(namespace, name, account, target string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, Labels: map[string]string{"credkeeper.dev/kubeconfig-request": "true"},
		Annotations: map[string]string{"credkeeper.dev/service-account": account, "credkeeper.dev/target": target},
	}}
}

// KubeconfigTemplate returns a Secret that asks for a kubeconfig of an account in each target that selector matches.
func KubeconfigTemplate(namespace, name, account, selector string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, Labels: map[string]string{"credkeeper.dev/kubeconfig-template": "true"},
		Annotations: map[string]string{"credkeeper.dev/service-account": account, "credkeeper.dev/target-selector": selector},
	}}
}

// WaitForRequestOf returns the request that a template has for the target of a Secret, once that exists.
func (c *Cluster) WaitForRequestOf(t T, template, target metav1.Object) (request *corev1.Secret) {
	t.Helper()
	name := template.GetName() + "." + target.GetNamespace() + "." + target.GetName()
	Eventually(t, "the request "+name, func() (err error) {
		request, err = c.Client.CoreV1().Secrets(template.GetNamespace()).Get(t.Context(), name, metav1.GetOptions{})
		return err
	})
	return request
}

// Consent sets the requests to which an existing account may be issued.
func (c *Cluster) Consent(t T, namespace, name, issueTo string) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"credkeeper.dev/issue-to": %q}}}`, issueTo)
	_, err := c.Client.CoreV1().ServiceAccounts(namespace).Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	Check(t, err)
}

// ConfigIn reads what was issued to a request. For Argo CD it accepts only fields that its documentation has.
func ConfigIn(request *corev1.Secret) (*rest.Config, error) {
	if request.Annotations["credkeeper.dev/format"] != "argocd" {
		return clientcmd.RESTConfigFromKubeConfig(request.Data[cmp.Or(request.Annotations["credkeeper.dev/token-key"], "kubeconfig")])
	}
	if request.Labels["argocd.argoproj.io/secret-type"] != "cluster" || len(request.Data["name"]) == 0 {
		return nil, errors.New("it is no cluster for Argo CD")
	}
	var config struct {
		BearerToken     string `json:"bearerToken"`
		TLSClientConfig struct {
			Insecure   bool   `json:"insecure"`
			ServerName string `json:"serverName"`
			CAData     []byte `json:"caData"`
		} `json:"tlsClientConfig"`
	}
	decoder := json.NewDecoder(bytes.NewReader(request.Data["config"]))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&config)
	tls := config.TLSClientConfig
	return &rest.Config{
		Host: string(request.Data["server"]), BearerToken: config.BearerToken,
		TLSClientConfig: rest.TLSClientConfig{Insecure: tls.Insecure, ServerName: tls.ServerName, CAData: tls.CAData},
	}, err
}

// WaitForKubeconfig returns what was issued to a request, once that trusts exactly ca.
func (c *Cluster) WaitForKubeconfig(t T, request *corev1.Secret, ca []byte) (config *rest.Config) {
	t.Helper()
	Eventually(t, "a kubeconfig in "+request.Name, func() (err error) {
		if config, err = ConfigIn(c.CurrentSecret(t, request)); err == nil && !bytes.Equal(config.CAData, ca) {
			return errors.New("it has another CA")
		}
		return err
	})
	return config
}

// CallAnew gets a path over a new connection, since one that stayed open would not meet a new certificate.
func CallAnew(ctx context.Context, config *rest.Config, path string) error {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	return client.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Connection", "close").Do(ctx).Error()
}
