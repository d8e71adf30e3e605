package loop

import (
	"errors"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Refuser is what stands in the way of a request.
type Refuser int

const (
	// Authorizer means that RBAC lacks a permission.
	Authorizer Refuser = iota + 1
	// Admission covers validation, quotas, policies and webhooks.
	Admission
	// Mutation means that the write succeeded, but with other content than was sent.
	Mutation
)

// RefusedError is a failure that a person must fix, and a retry cannot.
type RefusedError struct {
	By  Refuser
	Err error
}

func (e *RefusedError) Error() string { return e.Err.Error() }
func (e *RefusedError) Unwrap() error { return e.Err }

// ErrMutated is the error for a reply that does not hold what was written.
var ErrMutated error = &RefusedError{
	By:  Mutation,
	Err: errors.New("a mutating admission webhook or policy changes what is written: exempt this object from it"),
}

// authorizerMessage is all that tells the authorizer's 403 from admission's.
var authorizerMessage = regexp.MustCompile(`cannot \w+ resource "[^"]+" in API group`)

// Classify turns the API server's error into a RefusedError if it is one. Call it where the request is made.
func Classify(err error) error {
	switch {
	case err == nil || RefusedBy(err) != 0:
		return err
	// Admission answers 403 for a moment after the server starts.
	case strings.Contains(err.Error(), "not yet ready to handle request"):
		return err
	// So does a new quota, until its controller has counted what is in use.
	case strings.Contains(err.Error(), "status unknown for quota"):
		return err
	case apierrors.IsForbidden(err) && authorizerMessage.MatchString(err.Error()):
		return &RefusedError{By: Authorizer, Err: err}
	// A webhook may deny with any status code, and uses 400 by default.
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err),
		apierrors.IsRequestEntityTooLargeError(err), strings.Contains(err.Error(), "denied the request"):
		return &RefusedError{By: Admission, Err: err}
	}
	return err
}

// ClassifyRead is Classify for a read, which meets no admission: any 403 is a missing permission, however it is worded.
func ClassifyRead(err error) error {
	if apierrors.IsForbidden(err) {
		return &RefusedError{By: Authorizer, Err: err}
	}
	return err
}

// RefusedBy says who refused a request. It returns zero for any other error.
func RefusedBy(err error) Refuser {
	if refused, ok := errors.AsType[*RefusedError](err); ok {
		return refused.By
	}
	return 0
}

// IsRefused reports whether err is a RefusedError.
func IsRefused(err error) bool { return RefusedBy(err) != 0 }

// IsGone reports whether the API server itself says that an object is missing.
// A proxy in front of a server that is away may answer 404 too.
func IsGone(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}
