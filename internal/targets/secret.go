package targets

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// These names are in users' clusters, and must never change.
const (
	// NamespaceAnnotation confines a target to one namespace.
	NamespaceAnnotation = "credkeeper.dev/target-namespace"
	// CANamespaceAnnotation names the namespace whose root CA the issuer follows, in place of kube-system.
	CANamespaceAnnotation = "credkeeper.dev/ca-namespace"
	// JoinedLabel marks what `credkeeper join` has made.
	JoinedLabel      = "credkeeper.dev/joined"
	pausedAnnotation = "credkeeper.dev/paused"
	serverAnnotation = issued.ServerAnnotation
	rootCAKey        = "root-ca.crt"
)

// MaxAccountNamespaces bounds the watches that one Secret can ask for.
const MaxAccountNamespaces = 100

// kubeconfigKeys are where the common tools put a kubeconfig, in the order in which they are tried.
var kubeconfigKeys = []string{"kubeconfig", "value", "value.yaml", "config", "admin.svc", "admin.conf"}

// Spec is what one version of a Secret says about its target.
type Spec struct {
	Paused bool
	// Joined is set for a Secret that `credkeeper join` has made.
	Joined bool
	// Connection reaches the target. It is nil if the Secret is invalid.
	Connection *rest.Config
	// FormerTokens are those that the last reissues have revoked, the newest first.
	FormerTokens []string
	// Refusal says why the Secret is invalid, and quotes no secret.
	Refusal error
	// Namespace, when set, is the only one in which to act.
	Namespace string
	// AccountNamespaces are those whose accounts may be issued. The list is nil if the Secret does not say.
	AccountNamespaces []string
	// CANamespace is empty unless the issuer must follow the root CA of another namespace than kube-system.
	CANamespace string
	// RootCA is the bundle under the key root-ca.crt. If that is invalid, RootCARefusal says why.
	RootCA        *bundle.Bundle
	RootCARefusal error
	// Digest is equal for two versions of a Secret that say the same about their target.
	Digest [sha256.Size]byte
}

// HasRootCA reports whether the Secret has the key root-ca.crt, valid or not.
func (s Spec) HasRootCA() bool { return s.RootCA != nil || s.RootCARefusal != nil }

// WithPause returns the Spec of a target that its Cluster pauses, whatever its Secret says.
func (s Spec) WithPause() Spec {
	s.Paused = true
	s.Digest = sha256.Sum256(s.Digest[:])
	return s
}

// Parse reads a target's Secret, and trusts nothing in it.
func (s Selection) Parse(secret *corev1.Secret) Spec {
	spec := Spec{Paused: isPaused(secret), Joined: secret.Labels[JoinedLabel] != ""}
	server := secret.Annotations[serverAnnotation]
	key, connectionErr := s.kubeconfigKey(secret)
	if connectionErr == nil {
		spec.Connection, connectionErr = s.connection(key, secret.Data[key], server)
	}
	var namespaceErr, caNamespaceErr, accountsErr error
	spec.Namespace, namespaceErr = parseNamespace(secret, NamespaceAnnotation)
	spec.CANamespace, caNamespaceErr = parseNamespace(secret, CANamespaceAnnotation)
	spec.AccountNamespaces, accountsErr = parseAccountNamespaces(secret)
	spec.Refusal = errors.Join(connectionErr, namespaceErr, caNamespaceErr, accountsErr)
	if spec.Refusal != nil {
		spec.Connection = nil
	}
	spec.FormerTokens = issued.FormerTokens(secret)
	spec.RootCA, spec.RootCARefusal = parseRootCA(secret)
	spec.Digest = sha256.Sum256(fmt.Appendf(nil, "%#v %t %t %q %q %q %q %q %q %v",
		spec.AccountNamespaces, spec.Paused, spec.HasRootCA(), server, spec.Namespace, spec.CANamespace,
		secret.Data[key], spec.FormerTokens, secret.Data[rootCAKey], spec.Refusal))
	return spec
}

// Address returns the address at which a Secret's target is dialled, or "" if the Secret has no valid kubeconfig.
// The rest of the Secret may be invalid.
func (s Selection) Address(secret *corev1.Secret) string {
	key, err := s.kubeconfigKey(secret)
	if err != nil {
		return ""
	}
	connection, err := s.connection(key, secret.Data[key], secret.Annotations[serverAnnotation])
	if err != nil {
		return ""
	}
	return connection.Host
}

func isNamespace(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

// parseNamespace reads an annotation that names a namespace, and returns "" without the annotation.
// An empty annotation is an error, and does not mean all.
func parseNamespace(secret *corev1.Secret, annotation string) (string, error) {
	value, annotated := secret.Annotations[annotation]
	namespace := strings.TrimSpace(value)
	if annotated && !isNamespace(namespace) {
		return namespace, fmt.Errorf("the annotation %s must name one namespace, or be removed", annotation)
	}
	return namespace, nil
}

// parseAccountNamespaces returns nil without the annotation, and an empty list for an empty annotation.
func parseAccountNamespaces(secret *corev1.Secret) ([]string, error) {
	list, listed := secret.Annotations[issued.IssueFromAnnotation]
	if !listed {
		return nil, nil
	}
	namespaces := tokenrequest.Items(list)
	invalid := func(namespace string) bool { return namespace != "*" && !isNamespace(namespace) }
	if len(namespaces) > MaxAccountNamespaces || slices.ContainsFunc(namespaces, invalid) {
		return nil, fmt.Errorf("the annotation %s must list up to %d namespaces, or be *",
			issued.IssueFromAnnotation, MaxAccountNamespaces)
	}
	return append([]string{}, namespaces...), nil
}

// parseRootCA returns neither a bundle nor an error for a Secret without the key.
func parseRootCA(secret *corev1.Secret) (*bundle.Bundle, error) {
	content, found := secret.Data[rootCAKey]
	if !found {
		return nil, nil
	}
	parsed, err := bundle.Parse(string(files.Text(content)))
	if err != nil {
		return nil, fmt.Errorf("key %s: %w", rootCAKey, err)
	}
	return parsed, nil
}

// isPaused reports whether a Secret pauses its target.
// Any value but "false" pauses, since Cluster API's users are used to an empty value.
func isPaused(secret metav1.Object) bool {
	value, annotated := secret.GetAnnotations()[pausedAnnotation]
	return annotated && !strings.EqualFold(strings.TrimSpace(value), "false")
}

// kubeconfigKey finds the key that holds the kubeconfig.
func (s Selection) kubeconfigKey(secret *corev1.Secret) (string, error) {
	keys := kubeconfigKeys
	if s.KubeconfigKey != "" {
		keys = []string{s.KubeconfigKey}
	}
	if i := slices.IndexFunc(keys, func(key string) bool { return len(secret.Data[key]) > 0 }); i >= 0 {
		return keys[i], nil
	}
	// Istio names the only key after the cluster.
	others := slices.DeleteFunc(slices.Collect(maps.Keys(secret.Data)), func(key string) bool {
		return key == rootCAKey || key == issued.FormerTokenKey || len(secret.Data[key]) == 0
	})
	if s.KubeconfigKey == "" && len(others) == 1 {
		return others[0], nil
	}
	return "", fmt.Errorf("it has no kubeconfig under %s: put one there, or pass --fleet-kubeconfig-key",
		strings.Join(keys, ", "))
}

// connection parses a kubeconfig. otherServer, when set, is dialled in place of the kubeconfig's
// server, whose name must still be in the certificate.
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
	config.Host = other.String()
	config.ServerName = cmp.Or(config.ServerName, own.Hostname())
	return config, nil
}
