package options

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/controllers/kubeconfigissuer"
	"github.com/credkeeper/credkeeper/controllers/promtoken"
	"github.com/credkeeper/credkeeper/controllers/rootca"
	"github.com/credkeeper/credkeeper/controllers/tokencleaner"
	"github.com/credkeeper/credkeeper/controllers/tokenrequestor"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

// TokenCleaner configures the token cleaner.
type TokenCleaner struct{ tokencleaner.Config }

// AddFlags binds the group to flags, at its defaults.
func (o *TokenCleaner) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Namespace, "token-secret-namespace", metav1.NamespaceSystem,
		"The namespace of the bootstrap tokens, for the cleaner and the signer.")
	fs.DurationVar(&o.ResyncPeriod, "token-secret-resync", 0,
		"How often every token is synced again even if it has not changed. Defaults to --target-cache-resync-period.")
	fs.IntVar(&o.Workers, "concurrent-token-cleaner-syncs", 16, "How many tokens are handled at once.")
	fs.DurationVar(&o.GracePeriod, "token-cleaner-grace-period", 0, "How long a token is kept after it has expired.")
	fs.DurationVar(&o.MalformedGracePeriod, "token-cleaner-malformed-grace-period", time.Hour,
		"How long a token with an unreadable expiration is kept after it has been reported; 0 deletes it at once.")
}

func (o *TokenCleaner) validate(p *problems) {
	p.namespace("token-secret-namespace", o.Namespace)
	p.resync("token-secret-resync", o.ResyncPeriod)
	p.atLeastOne("concurrent-token-cleaner-syncs", o.Workers)
	p.notNegative("token-cleaner-grace-period", o.GracePeriod)
	p.notNegative("token-cleaner-malformed-grace-period", o.MalformedGracePeriod)
}

// RootCA configures the root CA publisher.
type RootCA struct {
	rootca.Config
	// ConfigMap, in the home cluster, holds the bundle under ConfigMapKey.
	ConfigMap    types.NamespacedName
	ConfigMapKey string
}

// AddAPIServerAddressesFlag adds the flag that the daemon shares with subcommands.
func AddAPIServerAddressesFlag(fs *pflag.FlagSet, value *string) {
	fs.StringVar(value, "api-server-addresses", "",
		"The API servers whose certificates a root CA must verify. "+
			"Give host:port separated by commas, 'endpoints' for the addresses of the Service kubernetes, "+
			"or 'none' to connect to the kubeconfig's address 16 times. "+
			"Defaults to endpoints in a pod of the target, and otherwise to none.")
}

// AddFlags binds the group to flags, at its defaults.
func (o *RootCA) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.File, "root-ca-file", "",
		"The PEM bundle to keep in every namespace. "+
			"Without it, only ConfigMaps that are missing or hold no certificate are written.")
	fs.Var(&namespacedName{&o.ConfigMap}, "root-ca-configmap",
		"The ConfigMap in the home cluster that holds the bundle, in place of --root-ca-file. "+
			"It is read through the API, so an edit does not wait for the kubelet.")
	fs.StringVar(&o.ConfigMapKey, "root-ca-configmap-key", "ca.crt",
		"The key of --root-ca-configmap that holds the bundle.")
	fs.BoolVar(&o.ClusterInfo, "root-ca-cluster-info", false,
		"Also write the bundle to kube-public/cluster-info, from which joining nodes learn the CA.")
	AddAPIServerAddressesFlag(fs, &o.APIServerAddresses)
	fs.IntVar(&o.Workers, "concurrent-root-ca-syncs", 16, "How many namespaces are handled at once.")
	fs.BoolVar(&o.SkipVerify, "root-ca-skip-verify", false,
		"Publish a new bundle even if it does not verify the API server's certificate, which can lock pods out.")
	fs.BoolVar(&o.ReplaceImmutable, "root-ca-replace-immutable", false,
		"Delete and recreate a ConfigMap that must change but is immutable.")
	fs.StringVar(&o.ClusterTrustBundle, "root-ca-cluster-trust-bundle", "",
		"Also keep the certificates in the ClusterTrustBundle of this name.")
}

func (o *RootCA) validate(p *problems) {
	p.atLeastOne("concurrent-root-ca-syncs", o.Workers)
	p.check(o.File == "" || o.ConfigMap.Name == "", "root-ca-configmap", "it cannot go with --root-ca-file: choose one")
	p.check(o.ConfigMap.Name != bundle.ConfigMapName, "root-ca-configmap",
		"the publisher writes that ConfigMap: copy the bundle to one of another name")
	p.check(o.ConfigMap.Name == "" || len(validation.IsConfigMapKey(o.ConfigMapKey)) == 0, "root-ca-configmap-key",
		"use letters, digits, '-', '_' and '.'")
	if _, err := apiservers.ParseAddresses(o.APIServerAddresses); err != nil {
		p.check(false, "api-server-addresses", err.Error())
	}
	if o.ClusterTrustBundle != "" {
		p.objectName("root-ca-cluster-trust-bundle", o.ClusterTrustBundle)
	}
}

// Prometheus configures the Prometheus token controller.
type Prometheus struct{ promtoken.Config }

// AddFlags binds the group to flags, at its defaults.
func (o *Prometheus) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.URL, "prometheus-url", "",
		"Prometheus' address, with any port, path prefix and query. "+
			"Setting it turns the Prometheus token controller on.")
	fs.Var(&headers{&o.Header}, "prometheus-header",
		"A header for every request to Prometheus, such as 'X-Scope-OrgID: team-a'. May be repeated. "+
			"Its value is never logged.")
	fs.StringVar(&o.CAFile, "prometheus-ca-file", "",
		"PEM roots to trust for Prometheus, beside the system's and the pod's.")
	fs.Var(&namespacedName{&o.TokenSecret}, "prometheus-token-secret",
		"The Secret in the home cluster whose key prometheusAuthToken holds the token.")
	fs.StringVar(&o.TokenFile, "prometheus-token-file", "",
		"The file that holds the token. With neither a file nor a Secret, the pod's own token is used.")
	fs.BoolVar(&o.AllowHTTP, "prometheus-allow-http", false, "Send the token to an http:// URL, unencrypted.")
	fs.DurationVar(&o.ProbeInterval, "prometheus-probe-interval", time.Minute,
		"How often the token is tested with a query.")
}

func (o *Prometheus) validate(p *problems) {
	hasSecret, hasFile := o.TokenSecret.Name != "", o.TokenFile != ""
	p.check(!hasSecret || !hasFile, "prometheus-token-file", "it cannot go with --prometheus-token-secret: choose one")
	p.atLeast("prometheus-probe-interval", o.ProbeInterval, 100*time.Millisecond)
	if err := promtoken.CheckHeader(ptr.Deref(o.Header, nil)); err != nil {
		p.check(false, "prometheus-header", err.Error())
	}
	if o.URL == "" {
		untouched := !hasSecret && !hasFile && o.CAFile == "" && o.Header == nil
		p.check(untouched, "prometheus-url",
			"it is missing, though other --prometheus flags are set: add it, or drop them")
		return
	}
	address, err := promtoken.ParseURL(o.URL)
	if err != nil {
		p.check(false, "prometheus-url", err.Error())
		return
	}
	p.check(address.Scheme == "https" || o.AllowHTTP || (!hasSecret && !hasFile), "prometheus-url",
		"the token would travel unencrypted: use https, or pass --prometheus-allow-http")
}

// TokenRequestor configures the token requestor.
type TokenRequestor struct{ tokenrequestor.Config }

// AddFlags binds the group to flags, at its defaults.
func (o *TokenRequestor) AddFlags(fs *pflag.FlagSet) {
	fs.StringSliceVar(&o.Namespaces, "token-requestor-namespaces", nil,
		"The namespaces in which Secrets may request tokens, or '*' for all, which needs cluster-wide permissions. "+
			"Required by the token requestor.")
	fs.DurationVar(&o.MaxTTL, "token-requestor-max-ttl", 24*time.Hour,
		"The longest token lifetime that a Secret may ask for.")
	fs.StringSliceVar(&o.Audiences, "token-requestor-audiences", nil,
		"The audiences that a Secret may ask for. A Secret that names no audience gets the API server's own.")
	fs.IntVar(&o.Workers, "concurrent-token-requestor-syncs", 4,
		"How many Secrets are handled at once. One namespace may use up to half of these workers.")
}

func (o *TokenRequestor) validate(p *problems) {
	p.namespaces("token-requestor-namespaces", o.Namespaces)
	for _, audience := range o.Audiences {
		p.check(audience != "" && !strings.ContainsFunc(audience, unicode.IsSpace), "token-requestor-audiences",
			fmt.Sprintf("%q is empty or holds a space: separate audiences by commas alone", audience))
	}
	p.atLeast("token-requestor-max-ttl", o.MaxTTL, tokenrequestor.MinTTL)
	p.atLeastOne("concurrent-token-requestor-syncs", o.Workers)
}

// KubeconfigIssuer configures the kubeconfig issuer: both its part in the home cluster and its part for each target.
type KubeconfigIssuer struct {
	kubeconfigissuer.RequestsConfig
	kubeconfigissuer.Config
}

// AddFlags binds the group to flags, at its defaults.
func (o *KubeconfigIssuer) AddFlags(fs *pflag.FlagSet) {
	fs.StringSliceVar(&o.Namespaces, "kubeconfig-issuer-namespaces", nil,
		"The home cluster's namespaces in which Secrets may request kubeconfigs, or '*' for all. "+
			"Required by the kubeconfig issuer.")
	fs.StringSliceVar(&o.AccountNamespaces, "kubeconfig-issuer-account-namespaces", []string{"*"},
		"The target's namespaces for whose service accounts kubeconfigs may be issued. "+
			"In a fleet, the annotation credkeeper.dev/issue-from on a target's Secret overrides this.")
	fs.DurationVar(&o.MaxTTL, "kubeconfig-issuer-max-ttl", 30*24*time.Hour,
		"The longest token lifetime that a Secret may ask for.")
	fs.IntVar(&o.Workers, "concurrent-kubeconfig-issuer-syncs", 4,
		"How many Secrets are handled at once for each target. One namespace may use up to half of these workers.")
}

func (o *KubeconfigIssuer) validate(p *problems) {
	p.namespaces("kubeconfig-issuer-namespaces", o.Namespaces)
	p.namespaces("kubeconfig-issuer-account-namespaces", o.AccountNamespaces)
	p.atLeast("kubeconfig-issuer-max-ttl", o.MaxTTL, tokenrequestor.MinTTL)
	p.atLeastOne("concurrent-kubeconfig-issuer-syncs", o.Workers)
}

// KubeconfigTemplate configures the kubeconfig template controller.
type KubeconfigTemplate struct {
	// Namespaces is empty for all of the issuer's.
	Namespaces []string
	Workers    int
}

// AddFlags binds the group to flags, at its defaults.
func (o *KubeconfigTemplate) AddFlags(fs *pflag.FlagSet) {
	fs.StringSliceVar(&o.Namespaces, "kubeconfig-template-namespaces", nil,
		"Those of --kubeconfig-issuer-namespaces in which templates are served. Defaults to all of them.")
	fs.IntVar(&o.Workers, "concurrent-kubeconfig-template-syncs", 8,
		"How many requests are made or changed at once. One namespace may use up to half of these workers.")
}

func (o *KubeconfigTemplate) validate(p *problems) {
	p.namespaces("kubeconfig-template-namespaces", o.Namespaces)
	p.atLeastOne("concurrent-kubeconfig-template-syncs", o.Workers)
}

// validateWithin refuses a namespace in which the issuer would not fill the requests.
func (o *KubeconfigTemplate) validateWithin(p *problems, issuer KubeconfigIssuer) {
	for _, namespace := range o.Namespaces {
		isServed := slices.Contains(issuer.Namespaces, namespace) || slices.Contains(issuer.Namespaces, "*")
		p.check(isServed, "kubeconfig-template-namespaces",
			fmt.Sprintf("the issuer does not serve %q: add it to --kubeconfig-issuer-namespaces", namespace))
	}
}
