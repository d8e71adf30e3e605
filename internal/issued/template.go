package issued

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// These names are in users' clusters, and must never change.
const (
	// TemplateLabel makes a Secret a template, from which a request is made for each target that it selects.
	TemplateLabel = "credkeeper.dev/kubeconfig-template"
	// FromTemplateLabel, on a request, has the name of the template that it was made from.
	FromTemplateLabel = "credkeeper.dev/from-template"
)

// IsTemplate reports whether a Secret is a template, valid or not.
func IsTemplate(secret metav1.Object) bool { return tokenrequest.Asks(secret, TemplateLabel) }

// IsFromTemplate reports whether a request was made from a template.
func IsFromTemplate(request metav1.Object) bool { return request.GetLabels()[FromTemplateLabel] != "" }

// AwaitsFirstToken reports whether a request was made from a template, and has never been filled.
// Nobody has vouched that the target of such a request is ready for it: the cluster may still be being built.
func AwaitsFirstToken(request metav1.Object) bool {
	return IsFromTemplate(request) && request.GetAnnotations()[AnchorAnnotation] == ""
}
