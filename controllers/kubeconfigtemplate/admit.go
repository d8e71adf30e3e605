package kubeconfigtemplate

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// maxTemplates bounds the templates of one namespace, since each makes a Secret for every target.
const maxTemplates = 20

// verdict is how one version of a template was judged. The zero value is no verdict.
type verdict struct {
	version string
	valid   bool
}

func (c *controller) addAdmissions() (err error) {
	c.admissions, err = loop.New(c.Controller, loop.Config[state, string]{
		Name:      Name + "/admission",
		Workers:   1,
		Informers: c.templates.Informers(),
		Keys:      c.templateNamespaces,
		LogKey:    "namespace",
		Sync:      c.admit,
	})
	return err
}

func (c *controller) templateNamespaces() []string {
	namespaces := sets.New[string]()
	for _, name := range c.templates.Names() {
		namespaces.Insert(name.Namespace)
	}
	return namespaces.UnsortedList()
}

// admit judges the templates of a namespace, and queues the pairs of each whose verdict has changed.
func (c *controller) admit(ctx context.Context, s *state, namespace string) (loop.Result, error) {
	existing, admitted := sets.New[cache.ObjectName](), 0
	for _, t := range c.oldestFirst(namespace) {
		existing.Insert(t.name)
		flaws := t.flaws
		if flaws == "" && admitted == maxTemplates {
			flaws = fmt.Sprintf("its namespace has %d older templates, which is the limit: delete one", maxTemplates)
		}
		if flaws == "" {
			admitted++
			s.problems.Resolve(t.name.String())
		} else {
			s.problems.Report(ctx, t.name.String(), events.Problem{
				About:   events.AboutSecret(t.name, t.uid),
				Reason:  "KubeconfigTemplateInvalid",
				Message: "No request is made or changed, and those in place stay: " + flaws,
			})
		}
		if judged := (verdict{version: t.version, valid: flaws == ""}); judged != s.verdicts.Get(t.name) {
			s.verdicts.Set(t.name, judged)
			c.queuePairsOf(s, t.name)
		}
	}
	for _, name := range s.judgedTemplates() {
		if name.Namespace == namespace && !existing.Has(name) {
			s.verdicts.Delete(name)
			s.problems.Resolve(name.String())
			c.queuePairsOf(s, name)
		}
	}
	return loop.Result{}, nil
}

type namedTemplate struct {
	name cache.ObjectName
	template
}

// oldestFirst returns the templates of a namespace in an order on which all shards agree.
func (c *controller) oldestFirst(namespace string) (templates []namedTemplate) {
	for _, name := range c.templates.Of(namespace).Names() {
		if t, _ := c.templates.Peek(name); name.Namespace == namespace && t.exists() {
			templates = append(templates, namedTemplate{name, t})
		}
	}
	slices.SortFunc(templates, func(a, b namedTemplate) int {
		return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.name.Name, b.name.Name))
	})
	return templates
}

// queuePairsOf queues all pairs of a template that have a request or a status, or may need a request.
func (c *controller) queuePairsOf(s *state, template cache.ObjectName) {
	pairs := c.pairsWithRequest()
	for p := range s.statuses.All() {
		pairs = append(pairs, p)
	}
	if s.verdicts.Get(template).valid {
		pairs = append(pairs, c.pairsWithTargets(template)...)
	}
	for _, p := range pairs {
		if p.template == template {
			c.syncs.Add(p)
		}
	}
}

// judgedTemplates lists the templates that have a verdict. s is nil on a standby.
func (s *state) judgedTemplates() []cache.ObjectName {
	return s.templatesWith(func(verdict) bool { return true })
}

func (s *state) validTemplates() []cache.ObjectName {
	return s.templatesWith(func(v verdict) bool { return v.valid })
}

func (s *state) templatesWith(matches func(verdict) bool) (names []cache.ObjectName) {
	if s == nil {
		return nil
	}
	for name, v := range s.verdicts.All() {
		if matches(v) {
			names = append(names, name)
		}
	}
	return names
}
