package issued

import (
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// These names are in users' clusters, and must never change.
const (
	AnchorLabel          = "credkeeper.dev/anchor"
	homeAnnotation       = "credkeeper.dev/home"
	requestAnnotation    = "credkeeper.dev/request"
	requestUIDAnnotation = "credkeeper.dev/request-uid"
)

// Anchor describes an empty Secret in the service account's namespace. A request's tokens are bound to that Secret, so
// deleting it revokes them.
type Anchor struct {
	// Home is the UID of the home cluster's namespace kube-system.
	Home       types.UID
	Request    cache.ObjectName
	RequestUID types.UID
	// Target is empty without a fleet.
	Target  string
	Account cache.ObjectName
	// Generation is empty until the request has been reissued. See GenerationFor.
	Generation string
}

// AnchorOf reads an anchor Secret. It returns the zero Anchor if the Secret is no anchor, or has been edited or copied.
func AnchorOf(secret metav1.Object) Anchor {
	get := func(name string) string { return tokenrequest.Annotation(secret, name, tokenrequest.MaxValue) }
	request, _ := cache.ParseObjectName(get(requestAnnotation)) // A bad value fails the check of the name.
	a := Anchor{
		Home:       types.UID(get(homeAnnotation)),
		Request:    request,
		RequestUID: types.UID(get(requestUIDAnnotation)),
		Target:     get(TargetAnnotation),
		Account:    cache.NewObjectName(secret.GetNamespace(), get(tokenrequest.AccountAnnotation)),
		Generation: get(generationAnnotation),
	}
	if _, labelled := secret.GetLabels()[AnchorLabel]; !labelled || a.Name() != cache.MetaObjectToName(secret) {
		return Anchor{}
	}
	return a
}

// Name returns the anchor Secret's name. It is a hash of every field, so that replicas agree on the name, and an edited
// or copied anchor no longer matches its name.
func (a Anchor) Name() cache.ObjectName {
	fields := fmt.Appendf(nil, "%s %s %s %s %s", a.Home, a.Request, a.RequestUID, a.Target, a.Account)
	if a.Generation != "" {
		fields = fmt.Append(fields, " ", a.Generation)
	}
	digest := sha256.Sum256(fields)
	return cache.NewObjectName(a.Account.Namespace, fmt.Sprintf("credkeeper-anchor-%x", digest[:12]))
}

// IsOwn reports whether the anchor is that of a target's own credential, by which credkeeper reaches the target.
func (a Anchor) IsOwn() bool { return a.Target == a.Request.String() }

// Secret returns the object to create.
func (a Anchor) Secret() *corev1.Secret {
	secret := &corev1.Secret{Immutable: new(true), ObjectMeta: metav1.ObjectMeta{
		Namespace: a.Account.Namespace, Name: a.Name().Name, Labels: map[string]string{AnchorLabel: "true"},
		Annotations: map[string]string{
			homeAnnotation:                 string(a.Home),
			requestAnnotation:              a.Request.String(),
			requestUIDAnnotation:           string(a.RequestUID),
			TargetAnnotation:               a.Target,
			tokenrequest.AccountAnnotation: a.Account.Name,
		},
	}}
	if a.Generation != "" {
		secret.Annotations[generationAnnotation] = a.Generation
	}
	return secret
}
