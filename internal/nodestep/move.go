package nodestep

import (
	"crypto/x509"
	"path"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// This file says, from a node's report alone, which files a step in the rotation of a CA changes, and whether the step
// is done. The node and the driver go by the same answers.

// kubeadm's CA, and the files that kube-controller-manager has in its place during a rotation. It cannot sign with a
// bundle. And it publishes its root CA byte for byte, so reordering ca.crt would look like a change to every pod.
const (
	CAFile        = "/etc/kubernetes/pki/ca.crt"
	CAKeyFile     = "/etc/kubernetes/pki/ca.key"
	SignerFile    = "/etc/kubernetes/pki/rotation-signer.crt"
	SignerKeyFile = "/etc/kubernetes/pki/rotation-signer.key"
	RootCAFile    = "/etc/kubernetes/pki/rotation-root-ca.crt"
)

// EtcdHealthCheckFile is kubeadm's certificate for etcdctl. No flag names it, or the key beside it.
const EtcdHealthCheckFile = "/etc/kubernetes/pki/etcd/healthcheck-client.crt"

// StandIn returns the file that takes the place of kubeadm's in a flag of kube-controller-manager.
// Both are empty for a flag that needs none.
func StandIn(flag string) (usual, standIn string) {
	isSigning := strings.HasPrefix(flag, "cluster-signing-")
	switch {
	case flag == "root-ca-file":
		return CAFile, RootCAFile
	case isSigning && strings.HasSuffix(flag, "cert-file"):
		return CAFile, SignerFile
	case isSigning && strings.HasSuffix(flag, "key-file"):
		return CAKeyFile, SignerKeyFile
	}
	return "", ""
}

// Move is the direction of a CA's rotation, and its Goal.
type Move struct {
	Kind     Kind
	From, To *x509.Certificate
	// Back is set if To is the old CA. It changes only what the two CAs are called.
	Back bool
}

// Reversed returns the Move that undoes m.
func (m Move) Reversed() Move { return Move{Kind: m.Kind, From: m.To, To: m.From, Back: !m.Back} }

func (m Move) fromName() string { return m.Reversed().toName() }

func (m Move) toName() string {
	if m.Back {
		return "the old CA"
	}
	return "the new CA"
}

func (m Move) isEither(key string) bool {
	return key == certfacts.Key(m.From) || key == certfacts.Key(m.To)
}

func (m Move) holdsEither(file nodereport.File) bool {
	return slices.ContainsFunc(file.CAs, func(ca certfacts.Certificate) bool { return m.isEither(ca.Key) })
}

// Concerns reports whether a file holds either CA, or a certificate from either.
func (m Move) Concerns(file nodereport.File) bool {
	return m.holdsEither(file) || m.isOutgoing(file) ||
		(file.Certificate != nil && slices.ContainsFunc(file.Certificate.SignedBy, m.isEither))
}

// isOutgoing reports whether a file has a certificate from m.From.
func (m Move) isOutgoing(file nodereport.File) bool {
	certificate := file.Certificate
	switch {
	case certificate == nil:
		return false
	case len(certificate.SignedBy) == 0:
		// A node that has dropped the signer knows only its name, which every kubeadm cluster's CA has.
		isForThisCluster := file.Role != nodereport.Kubeconfig || m.holdsEither(file)
		return isForThisCluster && certificate.Issuer == m.From.Subject.String()
	}
	return certificate.SignedBy[0] == certfacts.Key(m.From)
}

func isSigner(file nodereport.File) bool {
	isSigning := func(flag string) bool { return strings.HasPrefix(flag, "cluster-signing-") }
	return slices.ContainsFunc(file.Flags, isSigning)
}

func isKubelets(file nodereport.File) bool {
	return file.Role == nodereport.KubeletClient || file.Role == nodereport.KubeletServing ||
		(file.Certificate != nil && strings.HasPrefix(file.Certificate.User, "system:node:"))
}

func isServing(file nodereport.File) bool {
	return slices.ContainsFunc(file.Flags, func(flag string) bool { return strings.HasPrefix(flag, "tls-") })
}

// Bundles returns the files by which something on the node trusts either CA.
// A file that nothing is known to read, such as somebody's backup, is left alone.
func (m Move) Bundles(report *nodereport.Report) []nodereport.File {
	caFile, _ := m.Kind.Files()
	return filesWhere(report, func(file nodereport.File) bool {
		isRead := file.Role != nodereport.OtherPKI || file.Path == caFile || (len(file.Flags) > 0 && !isSigner(file))
		return isRead && m.holdsEither(file)
	})
}

// Signers returns the certificates of either CA with which kube-controller-manager signs.
func (m Move) Signers(report *nodereport.Report) []nodereport.File {
	return filesWhere(report, func(file nodereport.File) bool { return isSigner(file) && m.holdsEither(file) })
}

// Outgoing returns the files whose certificates a step replaces.
func (m Move) Outgoing(step Step, report *nodereport.Report) []nodereport.File {
	return filesWhere(report, func(file nodereport.File) bool {
		isRead := file.Role != nodereport.OtherPKI || len(file.Flags) > 0 || file.Path == EtcdHealthCheckFile
		switch {
		case !m.isOutgoing(file) || !isRead:
			return false
		case !m.Kind.IsClusterCA():
		case file.Role == nodereport.KubeletServing:
			// Whoever has given a kubelet a certificate by hand also has to renew it.
			return step == Renew && path.Base(file.Path) == "kubelet-server-current.pem"
		case isKubelets(file):
			return step == Renew
		case isServing(file):
			return step == Serve
		}
		return step == Sign && m.Kind.KeyIn(report) != ""
	})
}

// LacksTrust implements Goal.
func (m Move) LacksTrust(report *nodereport.Report) bool {
	return slices.ContainsFunc(m.Bundles(report), func(file nodereport.File) bool { return !hasKey(file, m.To) })
}

// StalePods implements Goal.
func (m Move) StalePods(report *nodereport.Report) []string { return stalePods(report, m.Concerns) }

// Unmet implements Goal.
func (m Move) Unmet(step Step, report *nodereport.Report) string {
	if lack := m.UnmetInFiles(step, report); lack != "" {
		return lack
	}
	if stale := m.StalePods(report); len(stale) > 0 {
		return stale[0] + " has not started since its files changed"
	}
	if m.Kind.IsClusterCA() && len(report.Kubelet.Stale) > 0 {
		return "the kubelet has not started since its files changed"
	}
	return ""
}

// UnmetInFiles is Unmet without regard to what has been restarted.
func (m Move) UnmetInFiles(step Step, report *nodereport.Report) string {
	if isInterrupted(report) {
		return "a step was interrupted"
	}
	if outgoing := m.Outgoing(step, report); len(outgoing) > 0 {
		return outgoing[0].Path + " is from " + m.fromName()
	}
	switch step {
	case Trust:
		return m.unmetTrust(report)
	case Sign:
		return m.unmetSigning(report)
	case Drop:
		for _, file := range m.Bundles(report) {
			if hasKey(file, m.From) {
				return file.Path + " still has " + m.fromName()
			}
		}
	case CleanUp:
		isStandIn := func(file nodereport.File) bool { return file.Path == SignerFile || file.Path == RootCAFile }
		if report.Rotation != nil || (m.Kind.IsClusterCA() && slices.ContainsFunc(report.Files, isStandIn)) {
			return "files of the rotation are left"
		}
	default:
	}
	return ""
}

func hasKey(file nodereport.File, ca *x509.Certificate) bool {
	return slices.ContainsFunc(file.CAs, func(held certfacts.Certificate) bool { return held.Key == certfacts.Key(ca) })
}

func (m Move) unmetTrust(report *nodereport.Report) string {
	bundles := m.Bundles(report)
	if len(bundles) == 0 {
		return "no file has either CA"
	}
	isWanted := func(ca certfacts.Certificate) bool { return ca.SHA256 == bundle.Fingerprint(m.To) }
	for _, file := range bundles {
		if !slices.ContainsFunc(file.CAs, isWanted) {
			return file.Path + " lacks " + m.toName()
		}
	}
	// A control plane that joins in mid-rotation gets a bundle as its ca.crt, and none of the stand-ins.
	isMissingStandIn := func(failure nodereport.Failure) bool {
		return failure.Path == SignerFile || failure.Path == RootCAFile
	}
	isBundle := func(file nodereport.File) bool { return len(file.CAs) > 1 }
	lacksStandIn := m.Kind.IsClusterCA() && slices.ContainsFunc(report.Unreadable, isMissingStandIn)
	if lacksStandIn || slices.ContainsFunc(m.Signers(report), isBundle) {
		return "kube-controller-manager has no certificate to sign with"
	}
	if m.Kind.KeyIn(report) == certfacts.Key(m.From) && !hasSealingKey(report) {
		return "it has no sealing key"
	}
	return ""
}

func (m Move) unmetSigning(report *nodereport.Report) string {
	caFile, keyFile := m.Kind.Files()
	if m.Kind.KeyIn(report) == "" {
		return ""
	}
	if m.Kind.KeyIn(report) != certfacts.Key(m.To) {
		return keyFile + " is the key of " + m.fromName()
	}
	for _, file := range report.Files {
		signs := file.Path == caFile || (isSigner(file) && m.holdsEither(file))
		if signs && len(file.CAs) > 0 && file.CAs[0].Key != certfacts.Key(m.To) {
			return file.Path + " begins with " + m.fromName()
		}
	}
	return ""
}
