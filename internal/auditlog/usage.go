// Package auditlog reads kube-apiserver's audit logs, and sums up which credential called when and from where.
package auditlog

import "time"

// Kind is how a caller authenticated, as far as the log tells.
type Kind int

// The kinds of caller.
const (
	// Certificate has the certificate's SHA-256, in lower-case hex, as its ID. Logs have it from Kubernetes 1.32.
	Certificate Kind = iota
	// BoundToken has the token's JTI as its ID. The ID is empty if the log has none, or names too many tokens.
	BoundToken
	// PodToken stands for all tokens that pods of one account have used. It has no ID.
	PodToken
	// LegacyToken has the name of its Secret as its ID. The ID is empty if the log does not name the Secret.
	LegacyToken
	// BootstrapToken has no ID, since its user's name holds the token's ID.
	BootstrapToken
	// Unidentified is any other caller, such as an OIDC user, or a certificate before Kubernetes 1.32.
	Unidentified
)

// Caller is one credential, or several that the log does not tell apart.
type Caller struct {
	Kind Kind
	// User is who authenticated, and never a user whom that caller impersonated.
	User string
	ID   string
}

// Use sums up the requests of one Caller.
type Use struct {
	First, Last time.Time
	// Address and Agent are the source address and the user agent of the last request.
	Address, Agent string
	// Log is the path of the log that has the last request.
	Log string
}

// Usage is what some logs show.
type Usage struct {
	Callers map[Caller]Use
	// Gaps say what could not be read. Their reasons quote nothing of a log.
	Gaps []Gap
}

// Gap is a log, or a part of one, that Usage does not cover.
type Gap struct{ Log, Reason string }

// OnlyFoldsTokens reports whether every request was counted, though some bound tokens only by their account.
func (g Gap) OnlyFoldsTokens() bool { return g.Reason == tooManyTokens }
