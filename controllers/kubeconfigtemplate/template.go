package kubeconfigtemplate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// These names are in users' clusters, and must never change.
const (
	selectorAnnotation   = "credkeeper.dev/target-selector"
	copyLabelsAnnotation = "credkeeper.dev/copy-labels"
)

// maxCopiedBytes bounds a template's labels and keys, which the cache keeps and each request gets.
const maxCopiedBytes = 8 << 10

// requestAnnotations are those that a template hands on to its requests.
var requestAnnotations = []string{
	tokenrequest.AccountAnnotation, tokenrequest.KeyAnnotation, tokenrequest.TTLAnnotation,
	issued.FormatAnnotation, issued.ServerAnnotation, issued.RestoreLabelAnnotation,
}

// template is all that the cache keeps of a template. The zero value is a template that is gone.
type template struct {
	uid     types.UID
	version string
	created time.Time
	// orphans is set while the template is being deleted with --cascade=orphan, which asks for its requests to stay.
	orphans bool
	// flaws says what is wrong with the template. The fields below are set only if it is empty.
	flaws string

	selector   labels.Selector
	copyLabels labelPatterns
	forArgoCD  bool
	// shared is the part of the content that is the same for all requests.
	shared content
}

func (t template) exists() bool { return t.uid != "" }

// parseTemplate reads a Secret at home.
func (c Config) parseTemplate(s *corev1.Secret) template {
	t := template{uid: s.UID, version: s.ResourceVersion, created: s.CreationTimestamp.Time}
	t.orphans = s.DeletionTimestamp != nil && slices.Contains(s.Finalizers, metav1.FinalizerOrphanDependents)
	if t.orphans {
		return t
	}
	if !issued.IsTemplate(s) {
		return template{}
	}

	var flaws renewal.Flaws
	layout := flaws.ParseKubeconfig(s, c.MaxTTL).Layout
	selector := parseSelector(s, &flaws)
	copyLabels := parseLabelPatterns(s, &flaws)
	_, hasTarget := s.Annotations[issued.TargetAnnotation]
	flaws.Check(!hasTarget, issued.TargetAnnotation, "be left out, since "+selectorAnnotation+" chooses the targets")
	flaws.Check(len(s.Annotations[issued.ReissueAnnotation]) <= tokenrequest.MaxValue, issued.ReissueAnnotation,
		fmt.Sprintf("have at most %d characters", tokenrequest.MaxValue))
	if flaws = slices.Concat(flaws, flawsOfMetadata(s), flawsOfData(s, layout)); len(flaws) > 0 {
		t.flaws = flaws.String()
		return t
	}

	t.selector = selector
	t.copyLabels = copyLabels
	t.forArgoCD = layout.Format == issued.FormatArgoCD
	t.shared = sharedContent(s)
	return t
}

func parseSelector(s *corev1.Secret, flaws *renewal.Flaws) labels.Selector {
	_, annotated := s.Annotations[selectorAnnotation]
	flaws.Check(annotated, selectorAnnotation, "be set: to a label selector, or to the empty text for all targets")
	text := tokenrequest.Annotation(s, selectorAnnotation, tokenrequest.MaxList)
	selector, err := labels.Parse(text)
	flaws.Check(err == nil && len(text) <= tokenrequest.MaxList, selectorAnnotation,
		"be a label selector such as stage=prod,region in (eu,us), or be empty for all targets")
	return selector
}

func flawsOfMetadata(s *corev1.Secret) (flaws renewal.Flaws) {
	if !strings.EqualFold(s.Labels[issued.TemplateLabel], "true") {
		flaws = append(flaws, "the label "+issued.TemplateLabel+` must be "true" or "false"`)
	}
	if len(validation.IsDNS1123Label(s.Name)) > 0 {
		flaws = append(flaws, "its name must have no dot, and at most 63 characters")
	}
	if _, labelled := s.Labels[issued.ArgoCDLabel]; labelled {
		flaws = append(flaws, "the label "+issued.ArgoCDLabel+
			" makes Argo CD read the template itself: remove it, since each request gets it with its first credential")
	}
	for _, label := range []string{issued.RequestLabel, tokenrequest.Label, targets.Label} {
		if tokenrequest.Asks(s, label) {
			flaws = append(flaws, "a template cannot also have the label "+label+": remove that")
		}
	}
	return flaws
}

func flawsOfData(s *corev1.Secret, layout issued.Layout) (flaws renewal.Flaws) {
	filled := layout.Keys()
	if layout.Format == issued.FormatArgoCD {
		filled = append(filled, issued.ArgoCDNameKey)
	}
	for _, key := range filled {
		if _, found := s.Data[key]; found {
			flaws = append(flaws, "the key "+key+" is filled for each target: remove it")
		}
	}
	var size int
	for key, value := range s.Data {
		size += len(key) + len(value)
	}
	for key, value := range s.Labels {
		size += len(key) + len(value)
	}
	if size > maxCopiedBytes {
		flaws = append(flaws, fmt.Sprintf("its labels and keys must fit in %d KiB", maxCopiedBytes>>10))
	}
	return flaws
}

func sharedContent(s *corev1.Secret) content {
	shared := content{
		owner:   s.UID,
		reissue: tokenrequest.Annotation(s, issued.ReissueAnnotation, tokenrequest.MaxValue),
		labels:  maps.Clone(s.Labels),
		// A tool that replaces a request's labels must not revoke it before they are back.
		annotations: map[string]string{issued.RestoreLabelAnnotation: "true"},
		data:        map[string]string{},
	}
	maps.DeleteFunc(shared.labels, func(key, _ string) bool { return staysOnTemplate(key) })
	shared.labels[issued.RequestLabel] = "true"
	shared.labels[issued.FromTemplateLabel] = s.Name
	for _, name := range requestAnnotations {
		if value := tokenrequest.Annotation(s, name, tokenrequest.MaxValue); value != "" {
			shared.annotations[name] = value
		}
	}
	for key, value := range s.Data {
		shared.data[key] = string(value)
	}
	return shared
}
