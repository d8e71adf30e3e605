// Package issued defines how issued kubeconfigs are stored: the Secret in the home cluster that requests and holds a
// kubeconfig, and the anchor Secret in the target to which its token is bound.
package issued

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// These names are in users' clusters, and must never change.
const (
	RequestLabel     = "credkeeper.dev/kubeconfig-request"
	TargetAnnotation = "credkeeper.dev/target"
	FormatAnnotation = "credkeeper.dev/format"
	ServerAnnotation = "credkeeper.dev/server"
	// AnchorAnnotation records the anchor of the token in place, as namespace/name.
	AnchorAnnotation = "credkeeper.dev/token-anchor"
	// ConsentAnnotation, on a service account, lists who may request its kubeconfig.
	ConsentAnnotation = "credkeeper.dev/issue-to"
	// IssueFromAnnotation, on a fleet's Secret, lists the target's namespaces whose accounts may be issued.
	IssueFromAnnotation = "credkeeper.dev/issue-from"
)

// The values of FormatAnnotation.
const (
	FormatKubeconfig = "kubeconfig"
	FormatArgoCD     = "argocd"
)

const argoLabel = "argocd.argoproj.io/secret-type"

// Credential is all that a client needs.
type Credential struct {
	// Name is what the kubeconfig or Argo CD calls the cluster.
	Name               string
	Server, ServerName string
	CA, Token          string
}

// Layout is where in a Secret the credential goes. Key is ignored in Argo CD's format.
type Layout struct{ Format, Key string }

// LayoutOf returns what a Secret asks for, which may not be valid.
func LayoutOf(secret metav1.Object) Layout {
	format := tokenrequest.Annotation(secret, FormatAnnotation, tokenrequest.MaxValue)
	key := tokenrequest.Annotation(secret, tokenrequest.KeyAnnotation, tokenrequest.MaxValue)
	return Layout{Format: cmp.Or(format, FormatKubeconfig), Key: cmp.Or(key, "kubeconfig")}
}

type argoConfig struct {
	BearerToken     string `json:"bearerToken"`
	TLSClientConfig struct {
		Insecure   bool   `json:"insecure"`
		ServerName string `json:"serverName,omitempty"`
		CAData     []byte `json:"caData,omitempty"`
	} `json:"tlsClientConfig"`
}

// Put stores a credential in a Secret, and keeps the Secret's other keys.
func (l Layout) Put(secret *corev1.Secret, c Credential) (err error) {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	if l.Format != FormatArgoCD {
		cluster := &api.Cluster{Server: c.Server, TLSServerName: c.ServerName, CertificateAuthorityData: []byte(c.CA)}
		secret.Data[l.Key], err = clientcmd.Write(api.Config{
			Clusters:       map[string]*api.Cluster{c.Name: cluster},
			AuthInfos:      map[string]*api.AuthInfo{c.Name: {Token: c.Token}},
			Contexts:       map[string]*api.Context{c.Name: {Cluster: c.Name, AuthInfo: c.Name}},
			CurrentContext: c.Name,
		})
		return err
	}
	config := argoConfig{BearerToken: c.Token}
	config.TLSClientConfig.ServerName, config.TLSClientConfig.CAData = c.ServerName, []byte(c.CA)
	// Keep an existing name, since Argo CD's Applications may refer to it.
	if len(secret.Data["name"]) == 0 {
		secret.Data["name"] = []byte(c.Name)
	}
	metav1.SetMetaDataLabel(&secret.ObjectMeta, argoLabel, "cluster")
	secret.Data["server"] = []byte(c.Server)
	secret.Data["config"], err = json.Marshal(config)
	return err
}

// Content returns the part of a Secret that Put has written, and that nobody else may change.
func (l Layout) Content(secret *corev1.Secret) []byte {
	if l.Format == FormatArgoCD {
		return slices.Concat(secret.Data["server"], []byte{'\n'}, secret.Data["config"])
	}
	return secret.Data[l.Key]
}

// CA returns what the credential in a Secret trusts, or "" for the system's roots.
func (l Layout) CA(secret *corev1.Secret) (string, error) {
	if l.Format == FormatArgoCD {
		var config argoConfig
		if json.Unmarshal(secret.Data["config"], &config) != nil {
			return "", errors.New("its key config is not the JSON that Argo CD reads")
		}
		return string(config.TLSClientConfig.CAData), nil
	}
	config, err := kubeconfig.ParseUntrusted(secret.Data[l.Key], true)
	if err != nil {
		return "", err
	}
	return string(config.CAData), nil
}
