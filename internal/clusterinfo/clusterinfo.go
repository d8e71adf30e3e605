// Package clusterinfo reads and edits the kubeconfig in kube-public/cluster-info,
// from which a joining node learns the cluster's CA.
package clusterinfo

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/credkeeper/credkeeper/internal/decodelimit"
	"github.com/credkeeper/credkeeper/internal/files"
)

// Where the kubeconfig is.
const (
	Namespace = metav1.NamespacePublic
	Name      = bootstrapapi.ConfigMapClusterInfo
	Key       = bootstrapapi.KubeConfigKey
)

var errUnreadable = errors.New("its key kubeconfig is not a kubeconfig with a cluster: " +
	"restore it with `kubeadm init phase bootstrap-token`")

// ObjectName is the ConfigMap's name in a cache.
func ObjectName() cache.ObjectName { return cache.NewObjectName(Namespace, Name) }

// Reference names the ConfigMap in an Event.
func Reference(configMap *corev1.ConfigMap) corev1.ObjectReference {
	return corev1.ObjectReference{
		APIVersion: "v1", Kind: "ConfigMap", Namespace: Namespace, Name: Name, UID: configMap.UID,
	}
}

// CAs returns the CA of each cluster in a kubeconfig. kubeadm writes exactly one cluster.
func CAs(kubeconfig string) (cas []string, err error) {
	config, err := load(kubeconfig)
	if errors.Is(err, decodelimit.ErrTooManyValues) || errors.Is(err, decodelimit.ErrAlias) {
		return nil, fmt.Errorf("%w: %w", errUnreadable, err)
	}
	if err != nil || len(config.Clusters) == 0 {
		return nil, errUnreadable
	}
	for _, name := range slices.Sorted(maps.Keys(config.Clusters)) {
		cas = append(cas, string(config.Clusters[name].CertificateAuthorityData))
	}
	return cas, nil
}

// WithCA returns a kubeconfig in which every cluster has ca, and all else is as it was.
func WithCA(kubeconfig, ca string) (string, error) {
	old, err := CAs(kubeconfig)
	if err != nil {
		return "", err
	}
	// Replacing the text keeps comments, order and fields that clientcmd does not know.
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	var pairs []string
	for _, content := range old {
		if content != "" {
			pairs = append(pairs, encode(content), encode(ca))
		}
	}
	edited := strings.NewReplacer(pairs...).Replace(kubeconfig)
	if cas, err := CAs(edited); err == nil && slices.Equal(slices.Compact(cas), []string{ca}) {
		return edited, nil
	}

	// The CA is absent, or spread over several lines, so the whole kubeconfig must be written anew.
	config, err := load(kubeconfig)
	if err != nil {
		return "", errUnreadable
	}
	for _, cluster := range config.Clusters {
		cluster.CertificateAuthorityData = []byte(ca)
		cluster.CertificateAuthority = ""
		cluster.InsecureSkipTLSVerify = false
	}
	written, err := clientcmd.Write(*config)
	return string(written), err
}

// load decodes the kubeconfig of a cluster-info, which may come from a target that is not trusted.
func load(kubeconfig string) (*api.Config, error) {
	content := files.Text([]byte(kubeconfig))
	if err := decodelimit.YAML(content); err != nil {
		return nil, err
	}
	return clientcmd.Load(content)
}
