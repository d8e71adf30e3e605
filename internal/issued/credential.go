// Package issued defines how issued kubeconfigs are stored: the Secret in the home cluster that requests and holds a
// kubeconfig, and the anchor Secret in the target to which its token is bound.
package issued

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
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
	// RestoreLabelAnnotation, on a request, has RequestLabel put back when it is removed.
	RestoreLabelAnnotation = "credkeeper.dev/restore-label"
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

// Consents reports whether the value of an account's ConsentAnnotation allows a request.
func Consents(issueTo string, request cache.ObjectName) bool {
	allowed := tokenrequest.Items(issueTo)
	return slices.Contains(allowed, request.String()) || slices.Contains(allowed, request.Namespace+"/*")
}

// MaxCA is the largest CA that goes into a credential. A target's Secret holds that CA in base64,
// perhaps beside the same bundle as root-ca.crt, and must stay within Kubernetes' 1 MiB.
const MaxCA = kubeconfig.MaxUntrustedCA

// Credential is all that a client needs.
type Credential struct {
	// Name is what the kubeconfig or Argo CD calls the cluster.
	Name               string
	Server, ServerName string
	// OtherAddress is set if Server is not the address by which credkeeper reaches the target.
	OtherAddress bool
	// ProxyURL is empty for a direct connection.
	ProxyURL  string
	CA, Token string
}

// Layout is where in a Secret the credential goes. Key is ignored in Argo CD's format.
type Layout struct{ Format, Key string }

// LayoutOf returns what a Secret asks for, which may not be valid.
func LayoutOf(secret metav1.Object) Layout {
	format := tokenrequest.Annotation(secret, FormatAnnotation, tokenrequest.MaxValue)
	key := tokenrequest.Annotation(secret, tokenrequest.KeyAnnotation, tokenrequest.MaxValue)
	return Layout{Format: cmp.Or(format, FormatKubeconfig), Key: cmp.Or(key, "kubeconfig")}
}

// Put stores a credential in a Secret, and keeps the Secret's other keys. Call it before RecordAnchor.
func (l Layout) Put(secret *corev1.Secret, c Credential) (err error) {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	if l.Format == FormatArgoCD {
		return putForArgoCD(secret, c)
	}
	cluster := &api.Cluster{
		Server:                   c.Server,
		TLSServerName:            c.ServerName,
		ProxyURL:                 c.ProxyURL,
		CertificateAuthorityData: []byte(c.CA),
	}
	secret.Data[l.Key], err = clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{c.Name: cluster},
		AuthInfos:      map[string]*api.AuthInfo{c.Name: {Token: c.Token}},
		Contexts:       map[string]*api.Context{c.Name: {Cluster: c.Name, AuthInfo: c.Name}},
		CurrentContext: c.Name,
	})
	return err
}

// Keys returns the keys of a Secret that hold the credential.
func (l Layout) Keys() []string {
	if l.Format == FormatArgoCD {
		return []string{"server", "config"}
	}
	return []string{l.Key}
}

// Content returns the part of a Secret that Put has written, and that nobody else may change.
func (l Layout) Content(secret *corev1.Secret) []byte {
	if l.Format == FormatArgoCD {
		return slices.Concat(secret.Data["server"], []byte{'\n'}, secret.Data["config"])
	}
	return secret.Data[l.Key]
}

// Read parses a Secret as the credential's user will, and returns its token and its CA.
// An empty CA stands for the system's roots.
func (l Layout) Read(secret *corev1.Secret) (token, ca string, err error) {
	if l.Format == FormatArgoCD {
		config, err := readArgoConfig(secret)
		return config.BearerToken, string(config.TLSClientConfig.CAData), err
	}
	config, err := kubeconfig.ParseUntrusted(secret.Data[l.Key], true)
	if err != nil {
		return "", "", err
	}
	return config.BearerToken, string(config.CAData), nil
}

// CA returns what the credential in a Secret trusts, or "" for the system's roots.
func (l Layout) CA(secret *corev1.Secret) (string, error) {
	_, ca, err := l.Read(secret)
	return ca, err
}
