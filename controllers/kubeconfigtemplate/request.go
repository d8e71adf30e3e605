package kubeconfigtemplate

import (
	"crypto/sha256"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// request is all that the cache keeps of a template's request. It is zero for any other Secret.
type request struct {
	uid     types.UID
	version string
	created time.Time
	// terminating is set while a finalizer holds back the request's deletion.
	terminating bool
	// hasOwner is false once the request has been orphaned, or restored by a tool that drops owners.
	hasOwner bool

	content digest
	// fleet is a digest of the record's field of that name.
	fleet    digest
	argoName string

	// anchor and expires are those of the token in place, if there is one.
	anchor  string
	expires time.Time
}

func (r request) exists() bool { return r.uid != "" }

// isFromFleet reports whether the request's target was last found under a selection.
func (r request) isFromFleet(fleet string) bool { return r.fleet == sha256.Sum256([]byte(fleet)) }

func summarizeRequest(s *corev1.Secret) request {
	p, valid := pairOf(cache.MetaObjectToName(s))
	if !valid || !belongsTo(s, p.template.Name) {
		return request{}
	}
	inPlace := contentIn(s)
	r := request{
		uid:         s.UID,
		version:     s.ResourceVersion,
		created:     s.CreationTimestamp.Time,
		terminating: s.DeletionTimestamp != nil,
		hasOwner:    inPlace.owner != "",
		content:     inPlace.digest(),
		fleet:       sha256.Sum256([]byte(inPlace.fleet)),
		anchor:      tokenrequest.Annotation(s, issued.AnchorAnnotation, tokenrequest.MaxValue),
	}
	_, r.expires = tokenrequest.Times(s)
	name := s.Data[issued.ArgoCDNameKey]
	if issued.LayoutOf(s).Format == issued.FormatArgoCD && len(name) <= validation.DNS1123SubdomainMaxLength {
		r.argoName = string(name)
	}
	return r
}

// belongsTo reports whether a Secret that has the name of a template's request was made from that template.
// It goes by the template's name, since a restore changes UIDs. Either mark is enough,
// since a restore may drop the owner, and `argocd cluster set` may replace the labels.
func belongsTo(s *corev1.Secret, templateName string) bool {
	if owner := metav1.GetControllerOfNoCopy(s); owner != nil {
		return refersTo(*owner, templateName)
	}
	return s.Labels[issued.FromTemplateLabel] == templateName
}
