package kubeconfigtemplate

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

func parsed(change func(*corev1.Secret)) template {
	s := argoTemplate()
	s.UID = "uid"
	change(s)
	return Config{MaxTTL: time.Hour}.parseTemplate(s)
}

func TestEachFlawOfATemplateIsNamed(t *testing.T) {
	annotate := func(name, value string) func(*corev1.Secret) {
		return func(s *corev1.Secret) { s.Annotations[name] = value }
	}
	label := func(name string) func(*corev1.Secret) { return func(s *corev1.Secret) { s.Labels[name] = "true" } }
	const pasted = "hunter2 hunter2"
	for want, change := range map[string]func(*corev1.Secret){
		"target-selector must be set":        func(s *corev1.Secret) { delete(s.Annotations, selectorAnnotation) },
		"target-selector must be a label":    annotate(selectorAnnotation, pasted),
		"copy-labels must list":              annotate(copyLabelsAnnotation, "a*b"),
		"copy-labels must name no label":     annotate(copyLabelsAnnotation, "argocd.argoproj.io/*"),
		"service-account must name":          annotate(tokenrequest.AccountAnnotation, pasted),
		"token-ttl must be":                  annotate(tokenrequest.TTLAnnotation, "2h"),
		"target must be left out":            annotate(issued.TargetAnnotation, "fleet/edge"),
		"reissue must have at most":          annotate(issued.ReissueAnnotation, strings.Repeat("x", 600)),
		"makes Argo CD read the template":    label(issued.ArgoCDLabel),
		"the label " + issued.RequestLabel:   label(issued.RequestLabel),
		"the label " + targets.Label:         label(targets.Label),
		"its name must have no dot":          func(s *corev1.Secret) { s.Name = "a.b" },
		"the key config is filled for each":  func(s *corev1.Secret) { s.Data["config"] = []byte(pasted) },
		"the key name is filled for each":    func(s *corev1.Secret) { s.Data["name"] = nil },
		"its labels and keys must fit in 8 ": func(s *corev1.Secret) { s.Data["large"] = make([]byte, maxCopiedBytes) },
	} {
		flaws := parsed(change).flaws
		expect.Error(t, errors.New(flaws), want)
		expect.Equal(t, "a value is quoted", strings.Contains(flaws, pasted), false)
	}
}

func TestATemplateMayBeTypedLoosely(t *testing.T) {
	loose := parsed(func(s *corev1.Secret) {
		s.Labels[issued.TemplateLabel] = "True"
		s.Annotations[selectorAnnotation] = " stage in (prod, test),\r\n  !canary\n"
		s.Annotations[copyLabelsAnnotation] = "stage,\n  topology.*,\n"
		s.Annotations[issued.FormatAnnotation] = "argocd\n"
	})
	expect.Equal(t, "flaws", loose.flaws, "")
	expect.Equal(t, "a match", loose.selector.Matches(labels.Set{"stage": "test"}), true)
	expect.Equal(t, "a copy", loose.copyLabels.copies("topology.kubernetes.io/region"), true)
	expect.Equal(t, "for Argo CD", loose.forArgoCD, true)

	all := parsed(func(s *corev1.Secret) { s.Annotations[selectorAnnotation] = "" })
	expect.Equal(t, "the empty selector takes all", all.selector.Matches(labels.Set{}), true)
}

func TestANamespaceHasALimitOfTemplates(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		for i := range maxTemplates {
			another := argoTemplate()
			another.Name = fmt.Sprint("another-", i)
			f.put(another)
		}
		const ofYoungest = "another-19.fleet.edge"
		expect.Error(t, f.messages("KubeconfigTemplateInvalid"), "another-19: ", "20 older templates")
		expect.Equal(t, "invalid", f.Metric(`credkeeper_kubeconfig_templates{state="invalid"}`), 1)
		expect.Equal(t, "the youngest has a request", f.request(ofYoungest) != nil, false)
		f.remove(f.template)
		expect.Equal(t, "the youngest has a request", f.request(ofYoungest) != nil, true)
	})
}
