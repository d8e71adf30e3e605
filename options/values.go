package options

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

// namespacedName is a flag of the form namespace/name.
type namespacedName struct{ value *types.NamespacedName }

func (n *namespacedName) Type() string { return "namespace/name" }

func (n *namespacedName) String() string { return strings.Trim(n.value.String(), "/") }

func (n *namespacedName) Set(text string) error {
	namespace, name, _ := strings.Cut(text, "/")
	valid := len(validation.IsDNS1123Label(namespace)) == 0 && len(validation.IsDNS1123Subdomain(name)) == 0
	if text != "" && !valid {
		return fmt.Errorf("write it as %s", n.Type())
	}
	*n.value = types.NamespacedName{Namespace: namespace, Name: name}
	return nil
}

// headers is a repeatable flag whose values may be secret.
type headers struct{ value **http.Header }

func (h *headers) Type() string { return "'Name: value'" }

// String returns the headers' names without their values, since /configz shows the result.
func (h *headers) String() string {
	return strings.Join(slices.Sorted(maps.Keys(ptr.Deref(*h.value, nil))), ",")
}

// Set leaves errors to validation, since the flag parser would quote the text.
func (h *headers) Set(text string) error {
	if *h.value == nil {
		*h.value = &http.Header{}
	}
	name, value, _ := strings.Cut(text, ":")
	(*h.value).Add(strings.TrimSpace(name), strings.TrimSpace(value))
	return nil
}
