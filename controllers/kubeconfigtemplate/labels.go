package kubeconfigtemplate

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// labelPatterns are the keys of a target's labels to copy. A pattern that ends in * stands for all keys that begin so.
type labelPatterns []string

func parseLabelPatterns(template metav1.Object, flaws *renewal.Flaws) labelPatterns {
	text := tokenrequest.Annotation(template, copyLabelsAnnotation, tokenrequest.MaxList)
	patterns := tokenrequest.Items(text)
	isInvalid := func(pattern string) bool {
		if start, isPrefix := strings.CutSuffix(pattern, "*"); isPrefix {
			pattern = start + "x"
		}
		return len(validation.IsQualifiedName(pattern)) > 0
	}
	flaws.Check(!slices.ContainsFunc(patterns, isInvalid), copyLabelsAnnotation,
		"list label keys with commas between them, of which each may end in *")
	flaws.Check(!slices.ContainsFunc(patterns, isReserved), copyLabelsAnnotation,
		"name no label of credkeeper, Argo CD, Flux or an ApplySet, nor app.kubernetes.io/instance or part-of")
	return patterns
}

// copies reports whether a target's label goes on its request.
func (patterns labelPatterns) copies(key string) bool {
	return !isReserved(key) && slices.ContainsFunc(patterns, func(pattern string) bool {
		start, isPrefix := strings.CutSuffix(pattern, "*")
		return key == pattern || (isPrefix && strings.HasPrefix(key, start))
	})
}

// isReserved reports whether a label tells some tool at home what to do with a Secret.
// Whoever can label a target must not be able to set such a label on a request.
func isReserved(key string) bool {
	// Argo CD tracks objects by the first of these, and lets its settings refer to the Secrets that have the second.
	if key == "app.kubernetes.io/instance" || key == "app.kubernetes.io/part-of" {
		return true
	}
	return staysOnTemplate(key) || inDomain(key, "argoproj.io") || inDomain(key, "fluxcd.io")
}

// staysOnTemplate reports whether a label is not even copied from the template.
// kubectl would prune a request that had the label of the template's ApplySet.
func staysOnTemplate(key string) bool {
	return inDomain(key, "credkeeper.dev") || inDomain(key, "applyset.kubernetes.io")
}

// inDomain reports whether a label's prefix is a domain, or lies under that domain.
func inDomain(key, domain string) bool {
	prefix, _, hasPrefix := strings.Cut(key, "/")
	return hasPrefix && strings.HasSuffix("."+prefix, "."+domain)
}
