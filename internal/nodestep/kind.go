package nodestep

import (
	"slices"

	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// Kind is one of a kubeadm cluster's four root credentials.
type Kind string

// The kinds. Where a Kind is empty, it stands for ClusterCA.
const (
	ClusterCA    Kind = "ca"
	FrontProxyCA Kind = "front-proxy-ca"
	EtcdCA       Kind = "etcd-ca"
	AccountKey   Kind = "service-account-key"
)

// Kinds lists the kinds in the order in which to rotate them all. Whoever has etcd's CA can read each new Secret, so
// that comes first. The cluster's CA comes last, since the operator's own kubeconfig ends with it.
func Kinds() []Kind { return []Kind{EtcdCA, FrontProxyCA, AccountKey, ClusterCA} }

// IsClusterCA reports whether the kind is the CA by which the API servers and their clients know each other.
func (k Kind) IsClusterCA() bool { return k == ClusterCA || k == "" }

// Title is what a message calls the kind, after "the".
func (k Kind) Title() string {
	switch k {
	case FrontProxyCA:
		return "front-proxy CA"
	case EtcdCA:
		return "etcd CA"
	case AccountKey:
		return "service-account key"
	default:
		return "cluster CA"
	}
}

// Noun is what a message calls a credential of the kind, after "old" or "new".
func (k Kind) Noun() string {
	if k == AccountKey {
		return "key"
	}
	return "CA"
}

// Files returns where kubeadm keeps the two halves of the credential.
func (k Kind) Files() (public, private string) {
	const dir = "/etc/kubernetes/pki/"
	switch k {
	case FrontProxyCA:
		return dir + "front-proxy-ca.crt", dir + "front-proxy-ca.key"
	case EtcdCA:
		return dir + "etcd/ca.crt", dir + "etcd/ca.key"
	case AccountKey:
		return dir + "sa.pub", dir + "sa.key"
	default:
		return CAFile, CAKeyFile
	}
}

// KeyIn returns the hash of the private key of this kind that a node holds, or "".
func (k Kind) KeyIn(report *nodereport.Report) string {
	if k.IsClusterCA() {
		return report.CAKey
	}
	return report.Roots[string(k)].Key
}

// Goal tells from a node's report whether a step is done. No later step in one direction makes an earlier step unmet.
type Goal interface {
	// Unmet says what a node still lacks of a step, or returns "".
	Unmet(Step, *nodereport.Report) string
	// LacksTrust reports whether any file by which the node verifies is without the credential that takes over.
	LacksTrust(*nodereport.Report) bool
	// StalePods returns the static pods that have not started since a file of the rotation changed.
	StalePods(*nodereport.Report) []string
}

// isInterrupted reports whether a step has made only some of its changes.
func isInterrupted(report *nodereport.Report) bool {
	return report.Rotation != nil && report.Rotation.Interrupted
}

func hasSealingKey(report *nodereport.Report) bool {
	return report.Rotation != nil && report.Rotation.SealingKey != nil
}

// stalePods returns the static pods that have not started since one of some files changed.
func stalePods(report *nodereport.Report, concerns func(nodereport.File) bool) (names []string) {
	for _, pod := range report.StaticPods {
		isStaleIn := func(file nodereport.File) bool { return slices.Contains(pod.Stale, file.Path) && concerns(file) }
		if slices.ContainsFunc(report.Files, isStaleIn) {
			names = append(names, pod.Name)
		}
	}
	return names
}

func filesWhere(report *nodereport.Report, selected func(nodereport.File) bool) []nodereport.File {
	return slices.DeleteFunc(slices.Clone(report.Files), func(file nodereport.File) bool { return !selected(file) })
}
