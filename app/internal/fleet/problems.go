package fleet

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/events"
)

// topic is what a problem is about. A target has at most one problem for each topic.
type topic int

const (
	aboutSecret topic = iota
	aboutRootCA
	aboutCredentials
	aboutConnectivity
	aboutReadiness
	topicCount
)

// problem is the content of an Event on the target's Secret. The zero value is no problem.
type problem struct{ reason, message string }

// problems are a target's present problems, by topic.
type problems [topicCount]problem

const reasonRefused = "TargetRefused"

// refused is the problem of a Secret of which some part cannot be used.
func refused(cause error, keepsLastValid bool) problem {
	message := "Cannot use this Secret"
	if keepsLastValid {
		message = "Cannot use the newest version of this Secret, so its last working version stays in use"
	}
	return problem{reasonRefused, message + ": " + strings.ReplaceAll(cause.Error(), "\n", "; ")}
}

// anyRefused reports whether some part of the Secret's newest version is not in use.
func (all problems) anyRefused() bool {
	for _, p := range all {
		if p.reason == reasonRefused {
			return true
		}
	}
	return false
}

// reportChanges makes the Events on a Secret follow a change of its target's problems.
func reportChanges(ctx context.Context, to *events.Reporter, secret corev1.ObjectReference, before, after problems) {
	for about, p := range after {
		if p == before[about] {
			continue
		}
		key := fmt.Sprint(secret.Namespace, "/", secret.Name, "/", about)
		if p == (problem{}) {
			to.Resolve(key)
		} else {
			to.Report(ctx, key, events.Problem{About: secret, Reason: p.reason, Message: p.message})
		}
	}
}
