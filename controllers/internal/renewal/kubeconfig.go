package renewal

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// defaultKubeconfigTTL is long, since Argo CD rebuilds its cache of a cluster at each change.
const defaultKubeconfigTTL = 24 * time.Hour

// Kubeconfig is the credential that a request, or a template for requests, asks for.
type Kubeconfig struct {
	Account cache.ObjectName
	Layout  issued.Layout
	TTL     time.Duration
	// Server is the address to write, or empty for the target's own.
	Server string
}

// ParseKubeconfig reads the annotations that requests and templates share, and adds a flaw for each that is wrong.
func (f *Flaws) ParseKubeconfig(s metav1.Object, maxTTL time.Duration) Kubeconfig {
	get := func(name string) string { return tokenrequest.Annotation(s, name, tokenrequest.MaxValue) }
	k := Kubeconfig{Layout: issued.LayoutOf(s), Server: get(issued.ServerAnnotation)}

	var namesAccount bool
	k.Account, namesAccount = ParseName(get(tokenrequest.AccountAnnotation))
	f.Check(namesAccount, tokenrequest.AccountAnnotation, "name a ServiceAccount of the target, as namespace/name")
	knownFormat := k.Layout.Format == issued.FormatKubeconfig || k.Layout.Format == issued.FormatArgoCD
	f.Check(knownFormat, issued.FormatAnnotation, "be kubeconfig or argocd")
	f.CheckKey(k.Layout.Key)
	k.TTL = f.ParseTTL(get(tokenrequest.TTLAnnotation), defaultKubeconfigTTL, maxTTL)
	f.Check(k.Server == "" || isAddress(k.Server), issued.ServerAnnotation,
		"be an address such as https://host:6443, with no user and no query")
	restoreLabel := strings.ToLower(get(issued.RestoreLabelAnnotation))
	f.Check(slices.Contains([]string{"", "true", "false"}, restoreLabel), issued.RestoreLabelAnnotation,
		`be "true" or "false"`)
	return k
}

// isAddress is false for an annotation that was cut for its length.
func isAddress(text string) bool {
	_, err := kubeconfig.ParseServer(text)
	return err == nil && len(text) <= tokenrequest.MaxValue
}

// ParseName reads namespace/name.
func ParseName(text string) (name cache.ObjectName, valid bool) {
	name.Namespace, name.Name, _ = strings.Cut(text, "/")
	return name, len(validation.IsDNS1123Label(name.Namespace))+len(validation.IsDNS1123Subdomain(name.Name)) == 0
}
