package kubeconfigtemplate

import (
	"strings"

	"k8s.io/client-go/tools/cache"
)

// pair is a template and a target, which have one request at most.
type pair struct{ template, target cache.ObjectName }

// request returns the name of the pair's request, which is TEMPLATE.NAMESPACE.TARGET beside the template.
// No two pairs have the same name, since neither a template's name nor a namespace's has a dot.
// The name is in users' clusters, and must never change.
func (p pair) request() cache.ObjectName {
	return cache.NewObjectName(p.template.Namespace, p.template.Name+"."+p.target.Namespace+"."+p.target.Name)
}

// String is the request's name, for logs and Events.
func (p pair) String() string { return p.request().String() }

// pairOf returns the pair whose request would have a name.
func pairOf(request cache.ObjectName) (p pair, valid bool) {
	parts := strings.SplitN(request.Name, ".", 3)
	if len(parts) < 3 {
		return pair{}, false
	}
	return pair{
		template: cache.NewObjectName(request.Namespace, parts[0]),
		target:   cache.NewObjectName(parts[1], parts[2]),
	}, true
}
