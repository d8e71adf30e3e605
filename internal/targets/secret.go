package targets

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// These names are in users' clusters, and must never change.
const (
	pausedAnnotation    = "credkeeper.dev/paused"
	serverAnnotation    = issued.ServerAnnotation
	NamespaceAnnotation = "credkeeper.dev/target-namespace"
	rootCAKey           = "root-ca.crt"
)

// MaxAccountNamespaces bounds the watches that one Secret can ask for.
const MaxAccountNamespaces = 100

var kubeconfigKeys = []string{"kubeconfig", "value", "value.yaml", "config", "admin.svc", "admin.conf"}

// Spec is what one version of a Secret says about its target.
type Spec struct {
	Paused bool
	// Refusal says why there is no Connection, and quotes no secret.
	Refusal    error
	Connection *rest.Config
	// Namespace, when set, is the only one in which to act.
	Namespace string
	// AccountNamespaces is nil without the annotation.
	AccountNamespaces []string

	// With the key root-ca.crt, one of these is set.
	RootCA        *bundle.Bundle
	RootCARefusal error
	// Digest is the same for versions that differ only in what plays no part here.
	Digest [sha256.Size]byte
}

func (s Spec) HasRootCA() bool { return s.RootCA != nil || s.RootCARefusal != nil }

// Parse reads a Secret. It trusts nothing in it.
func (s Selection) Parse(secret *corev1.Secret) Spec {
	server, namespace := secret.Annotations[serverAnnotation], secret.Annotations[NamespaceAnnotation]
	spec := Spec{Paused: IsPaused(secret), Namespace: strings.TrimSpace(namespace)}
	key, err := s.kubeconfigKey(secret)
	if err == nil {
		spec.Connection, err = s.connection(key, secret.Data[key], server)
	}
	if _, confined := secret.Annotations[NamespaceAnnotation]; confined && len(validation.IsDNS1123Label(spec.Namespace)) > 0 {
		err = errors.Join(err, fmt.Errorf("the annotation %s must name one namespace, or be removed", NamespaceAnnotation))
	}
	if list, listed := secret.Annotations[issued.IssueFromAnnotation]; listed {
		var listErr error
		spec.AccountNamespaces, listErr = parseNamespaces(list)
		err = errors.Join(err, listErr)
	}
	if err != nil {
		spec.Connection, spec.Refusal = nil, err
	}
	rootCA, hasRootCA := secret.Data[rootCAKey]
	if hasRootCA {
		if spec.RootCA, err = bundle.Parse(strings.TrimPrefix(string(rootCA), "\uFEFF")); err != nil {
			spec.RootCA, spec.RootCARefusal = nil, fmt.Errorf("key %s: %w", rootCAKey, err)
		}
	}
	spec.Digest = sha256.Sum256(fmt.Appendf(nil, "%#v %t %t %q %q %q %q %v", spec.AccountNamespaces, spec.Paused, hasRootCA, server, namespace, secret.Data[key], rootCA, spec.Refusal))
	return spec
}

// parseNamespaces returns an empty list, which is not nil, for an empty text.
func parseNamespaces(list string) ([]string, error) {
	namespaces := tokenrequest.Items(list)
	invalid := func(namespace string) bool { return namespace != "*" && len(validation.IsDNS1123Label(namespace)) > 0 }
	if len(namespaces) > MaxAccountNamespaces || slices.ContainsFunc(namespaces, invalid) {
		return nil, fmt.Errorf("the annotation %s must list up to %d namespaces, or be *", issued.IssueFromAnnotation, MaxAccountNamespaces)
	}
	return append([]string{}, namespaces...), nil
}

// IsPaused takes any value but false, since Cluster API's users are used to an empty one.
func IsPaused(secret metav1.Object) bool {
	value, annotated := secret.GetAnnotations()[pausedAnnotation]
	return annotated && !strings.EqualFold(strings.TrimSpace(value), "false")
}

func (s Selection) kubeconfigKey(secret *corev1.Secret) (string, error) {
	keys := kubeconfigKeys
	if s.KubeconfigKey != "" {
		keys = []string{s.KubeconfigKey}
	}
	if i := slices.IndexFunc(keys, func(key string) bool { return len(secret.Data[key]) > 0 }); i >= 0 {
		return keys[i], nil
	}
	return "", fmt.Errorf("it has no kubeconfig under %s: put one there, or pass --fleet-kubeconfig-key", strings.Join(keys, ", "))
}

func (s Selection) connection(key string, content []byte, otherServer string) (*rest.Config, error) {
	config, err := kubeconfig.ParseUntrusted(content, s.AllowProxyURL)
	if errors.Is(err, kubeconfig.ErrProxy) {
		err = fmt.Errorf("%w: remove it, or pass --fleet-allow-proxy-url", err)
	}
	if err != nil {
		return nil, fmt.Errorf("key %s: %w", key, err)
	}
	if otherServer == "" {
		return config, nil
	}
	other, err := kubeconfig.ParseServer(otherServer)
	if err != nil {
		return nil, fmt.Errorf("the annotation %s %w", serverAnnotation, err)
	}
	own, err := kubeconfig.ParseServer(config.Host)
	if err != nil {
		return nil, fmt.Errorf("key %s: its server %w", key, err)
	}
	other.Path = cmp.Or(other.Path, own.Path)
	config.Host, config.ServerName = other.String(), cmp.Or(config.ServerName, own.Hostname())
	return config, nil
}
