// Package tokenrequest reads the labels and annotations with which a Secret requests a token, and requests tokens.
package tokenrequest

import (
	"strings"
	"time"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These names are in users' clusters, and must never change.
const (
	Label               = "credkeeper.dev/token-request"
	AccountAnnotation   = "credkeeper.dev/service-account"
	KeyAnnotation       = "credkeeper.dev/token-key"
	TTLAnnotation       = "credkeeper.dev/token-ttl"
	RenewAtAnnotation   = "credkeeper.dev/token-renew-at"
	ExpiresAtAnnotation = "credkeeper.dev/token-expires-at"
	ChecksumAnnotation  = "credkeeper.dev/token-checksum"
)

// How many bytes are kept of an annotation that holds one value, or a list.
const (
	MaxValue = 512
	MaxList  = 4096
)

// Asks reports whether a Secret requests a token: it has the label with any value but false, and is not being deleted.
func Asks(secret metav1.Object, label string) bool {
	value, labelled := secret.GetLabels()[label]
	return labelled && !strings.EqualFold(value, "false") && secret.GetDeletionTimestamp() == nil
}

// Annotation returns an annotation's trimmed value. It cuts a value longer than most, which cannot be valid, so that a
// tenant cannot make a cache hold much.
func Annotation(object metav1.Object, name string, most int) string {
	value := strings.TrimSpace(object.GetAnnotations()[name])
	if len(value) > most {
		return value[:most] + "…"
	}
	return strings.Clone(value)
}

// Times returns when a Secret's token is to be renewed and when it expires. A time that is absent or unreadable is
// zero, and so counts as long past.
func Times(secret metav1.Object) (renewAt, expiresAt time.Time) {
	renewAt, _ = time.Parse(time.RFC3339, secret.GetAnnotations()[RenewAtAnnotation])
	expiresAt, _ = time.Parse(time.RFC3339, secret.GetAnnotations()[ExpiresAtAnnotation])
	// A wrong Date header could make an earlier release put the renewal after the expiry.
	if renewAt.After(expiresAt) {
		return time.Time{}, expiresAt
	}
	return renewAt, expiresAt
}

// Items splits an annotation's list at commas and white space.
func Items(list string) []string {
	return strings.FieldsFunc(list, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
}
