package issued

import (
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// These names are in users' clusters, and must never change.
const (
	// ReissueAnnotation, on a request, asks for a new anchor each time that it gets a new value.
	ReissueAnnotation = "credkeeper.dev/reissue"
	// FormerTokenKey, in a target's own Secret, holds the last token of each former anchor, one a line. Those tokens
	// are revoked. If a restore of the target's etcd revives one, it is the only way in from which to revoke it again.
	FormerTokenKey = "former-token"
	// generationAnnotation is on an anchor, and on its request, once the request has been reissued.
	generationAnnotation = "credkeeper.dev/token-generation"
)

// maxFormerTokens bounds the tries that a target gets for each probe that it answers with 401.
const maxFormerTokens = 5

// FormerTokens returns the tokens under FormerTokenKey, the newest first.
func FormerTokens(own *corev1.Secret) []string {
	tokens := strings.Fields(string(own.Data[FormerTokenKey]))
	return tokens[:min(len(tokens), maxFormerTokens)]
}

// KeepFormerToken adds a token that is about to be revoked to those under FormerTokenKey, and may drop the oldest.
func KeepFormerToken(own *corev1.Secret, token string) {
	tokens := append([]string{token}, FormerTokens(own)...)
	own.Data[FormerTokenKey] = []byte(strings.Join(tokens[:min(len(tokens), maxFormerTokens)], "\n"))
}

// GenerationFor returns the generation of the anchor to which a request's next token must be bound.
// It is empty for a request that has never been reissued. Removing ReissueAnnotation changes nothing.
//
// A generation is a digest of the annotation's value, and a digest of the anchor before it. The first part tells that
// the value has been acted on. The second keeps a value that is used again from naming an anchor that was revoked,
// which a restore of the target's etcd could bring back.
func GenerationFor(request metav1.Object) string {
	get := func(name string) string { return tokenrequest.Annotation(request, name, tokenrequest.MaxValue) }
	recorded, value := get(generationAnnotation), strings.TrimSpace(request.GetAnnotations()[ReissueAnnotation])
	ofValue := shortDigest(value) + "-"
	if value == "" || strings.HasPrefix(recorded, ofValue) {
		return recorded
	}
	return ofValue + shortDigest(get(AnchorAnnotation))
}

func shortDigest(text string) string {
	digest := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", digest[:8])
}

// RecordAnchor notes on a request the anchor to which its token is bound.
func RecordAnchor(request *corev1.Secret, a Anchor) {
	metav1.SetMetaDataAnnotation(&request.ObjectMeta, AnchorAnnotation, a.Name().String())
	if a.Generation != "" {
		request.Annotations[generationAnnotation] = a.Generation
	}
}
