// Package refusal tells a write that a person must allow from one that a retry can mend.
package refusal

import (
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Is reports whether RBAC, validation, a quota or admission refused a write.
func Is(err error) bool {
	// Admission answers 403 for a moment after the server starts.
	if err == nil || strings.Contains(err.Error(), "not yet ready to handle request") {
		return false
	}
	// A webhook may deny with any status code, and uses 400 by default.
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsRequestEntityTooLargeError(err) || strings.Contains(err.Error(), "denied the request")
}
