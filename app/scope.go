package app

import (
	"errors"
	"fmt"
	"slices"

	"github.com/credkeeper/credkeeper/options"
)

// requireInScope fails if --target-namespace shuts out one of the namespaces.
func requireInScope(o *options.Options, namespaces ...string) error {
	for _, namespace := range namespaces {
		if o.Target.Namespace != "" && o.Target.Namespace != namespace {
			return fmt.Errorf("its namespace %s lies outside --target-namespace=%s", namespace, o.Target.Namespace)
		}
	}
	return nil
}

// requireNamespaces fails if a flag lists none of the target's namespaces, or one that is out of scope.
func requireNamespaces(o *options.Options, flag string, namespaces []string) error {
	switch {
	case len(namespaces) == 0:
		return errors.New(flag + " is not set")
	case slices.Contains(namespaces, "*"):
		return nil
	}
	return requireInScope(o, namespaces...)
}

// onlyInScope returns those of the namespaces that a target can serve if it is confined to scope.
// An empty scope is the whole cluster.
func onlyInScope(namespaces []string, scope string) []string {
	return slices.DeleteFunc(slices.Clone(namespaces), func(namespace string) bool {
		return scope != "" && namespace != scope && namespace != "*"
	})
}
