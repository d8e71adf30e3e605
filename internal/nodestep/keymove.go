package nodestep

import (
	"fmt"
	"slices"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// The flags that name the service-account keys. The last is kube-controller-manager's, which signs legacy tokens.
const (
	VerifyingKeyFlag     = "service-account-key-file"
	SigningKeyFlag       = "service-account-signing-key-file"
	LegacySigningKeyFlag = "service-account-private-key-file"
)

// KeyMove is the direction of a rotation of the service-account key, and its Goal.
type KeyMove struct {
	From, To pki.Root
	// Back is set if To is the old key. It changes only what the two keys are called.
	Back bool
}

func (m KeyMove) names() (from, to string) {
	if m.Back {
		return "the new key", "the old key"
	}
	return "the old key", "the new key"
}

func hasKeyID(file nodereport.File, root pki.Root) bool {
	return slices.Contains(file.KeyIDs, root.KeyID())
}

func (m KeyMove) holdsEither(file nodereport.File) bool {
	return hasKeyID(file, m.From) || hasKeyID(file, m.To)
}

// Verifiers returns the files by which the API server accepts either key.
func (m KeyMove) Verifiers(report *nodereport.Report) []nodereport.File {
	return filesWhere(report, func(file nodereport.File) bool {
		return slices.Contains(file.Flags, VerifyingKeyFlag) && m.holdsEither(file)
	})
}

// OutgoingSigners returns the files with which the API server or kube-controller-manager still signs as m.From.
func (m KeyMove) OutgoingSigners(report *nodereport.Report) []nodereport.File {
	return filesWhere(report, func(file nodereport.File) bool { return SignsTokens(file) && hasKeyID(file, m.From) })
}

// SignsTokens reports whether a flag names a file as the key to sign tokens with.
func SignsTokens(file nodereport.File) bool {
	return slices.Contains(file.Flags, SigningKeyFlag) || slices.Contains(file.Flags, LegacySigningKeyFlag)
}

// LacksTrust implements Goal.
func (m KeyMove) LacksTrust(report *nodereport.Report) bool {
	return slices.ContainsFunc(m.Verifiers(report), func(file nodereport.File) bool { return !hasKeyID(file, m.To) })
}

// StalePods implements Goal.
func (m KeyMove) StalePods(report *nodereport.Report) []string {
	return stalePods(report, m.holdsEither)
}

// Unmet implements Goal.
func (m KeyMove) Unmet(step Step, report *nodereport.Report) string {
	if lack := m.UnmetInFiles(step, report); lack != "" {
		return lack
	}
	if stale := m.StalePods(report); len(stale) > 0 {
		return stale[0] + " has not started since its files changed"
	}
	return ""
}

// UnmetInFiles is Unmet without regard to what has been restarted.
func (m KeyMove) UnmetInFiles(step Step, report *nodereport.Report) string {
	if isInterrupted(report) {
		return "a step was interrupted"
	}
	from, to := m.names()
	switch step {
	case Trust:
		return m.unmetTrust(report, to)
	case Sign:
		if outgoing := m.OutgoingSigners(report); len(outgoing) > 0 {
			return outgoing[0].Path + " is " + from
		}
	case Reissue:
		for _, tokens := range report.PodTokens {
			if tokens.KeyID == m.From.KeyID() {
				return fmt.Sprintf("%d of its pods have a token from %s, such as %s", tokens.Pods, from, tokens.Example)
			}
		}
	case Drop:
		for _, file := range m.Verifiers(report) {
			if hasKeyID(file, m.From) {
				return file.Path + " still has " + from
			}
		}
	case CleanUp:
		if report.Rotation != nil {
			return "files of the rotation are left"
		}
	default:
	}
	return ""
}

func (m KeyMove) unmetTrust(report *nodereport.Report, to string) string {
	verifiers := m.Verifiers(report)
	if len(verifiers) == 0 {
		return "no --" + VerifyingKeyFlag + " has either key"
	}
	for _, file := range verifiers {
		if !hasKeyID(file, m.To) {
			return file.Path + " lacks " + to
		}
	}
	if len(m.OutgoingSigners(report)) > 0 && !hasSealingKey(report) {
		return "it has no sealing key"
	}
	return ""
}
