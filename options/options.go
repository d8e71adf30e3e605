// Package options holds the daemon's flags, their defaults and their
// validation, in named groups. It does no I/O.
package options

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	cliflag "k8s.io/component-base/cli/flag"
)

// Options is everything that flags can set.
type Options struct {
	Generic            Generic
	Kubeconfig         Kubeconfig
	Target             Target
	Fleet              Fleet
	LeaderElection     LeaderElection
	Serving            Serving
	TokenCleaner       TokenCleaner
	RootCA             RootCA
	Prometheus         Prometheus
	Gateway            Gateway
	TokenRequestor     TokenRequestor
	KubeconfigIssuer   KubeconfigIssuer
	KubeconfigTemplate KubeconfigTemplate
	Logging            Logging
}

type group interface {
	// AddFlags also sets the group to its defaults.
	AddFlags(*pflag.FlagSet)
	validate(*problems)
}

type section struct {
	name  string
	group group
}

func (o *Options) sections() []section {
	return []section{
		{"generic", &o.Generic},
		{"kubeconfig", &o.Kubeconfig},
		{"target cluster", &o.Target},
		{"fleet", &o.Fleet},
		{"leader election", &o.LeaderElection},
		{"serving", &o.Serving},
		{"token cleaner", &o.TokenCleaner},
		{"root CA publisher", &o.RootCA},
		{"Prometheus token", &o.Prometheus},
		{"Prometheus gateway", &o.Gateway},
		{"token requestor", &o.TokenRequestor},
		{"kubeconfig issuer", &o.KubeconfigIssuer},
		{"kubeconfig template", &o.KubeconfigTemplate},
		{"logging", &o.Logging},
	}
}

// New returns the default options, and the flags that change them.
func New() (*Options, cliflag.NamedFlagSets) {
	o := &Options{}
	var flags cliflag.NamedFlagSets
	for _, s := range o.sections() {
		s.group.AddFlags(flags.FlagSet(s.name))
	}
	return o, flags
}

// Validate returns all that is wrong, with one line for each flag that says how to fix it.
func (o *Options) Validate() error {
	var found problems
	for _, s := range o.sections() {
		s.group.validate(&found)
	}
	o.Fleet.validateKubeconfig(&found, o.Kubeconfig)
	o.Fleet.validateRootCA(&found, o.RootCA)
	o.KubeconfigTemplate.validateWithin(&found, o.KubeconfigIssuer)
	hasBundle := o.RootCA.File != "" || o.RootCA.ConfigMap.Name != "" || o.Fleet.Enabled()
	found.check(!o.RootCA.ClusterInfo || hasBundle, "root-ca-cluster-info",
		"there is no bundle to put there: set --root-ca-configmap or --root-ca-file")
	found.check(o.RootCA.ClusterTrustBundle == "" || o.Target.Namespace == "", "root-ca-cluster-trust-bundle",
		"it is cluster-wide, so it cannot go with --target-namespace: drop one")
	found.check(!o.RootCA.ClusterInfo || o.Target.Namespace == "", "root-ca-cluster-info",
		"it concerns the whole cluster, so it cannot go with --target-namespace: drop one")
	found.check(!o.Gateway.Enabled || o.Serving.SecurePort != 0, "prometheus-gateway",
		"it is served on the HTTPS port: set --secure-port")
	return errors.Join(found...)
}

// problems collects what is wrong with the flags.
type problems []error

// check records a problem with a flag, unless ok.
func (p *problems) check(ok bool, flag, message string) {
	if !ok {
		*p = append(*p, fmt.Errorf("--%s: %s", flag, message))
	}
}

func (p *problems) atLeastOne(flag string, value int) {
	p.check(value >= 1, flag, fmt.Sprintf("%d is too few: use 1 or more", value))
}

func (p *problems) notNegative(flag string, value time.Duration) {
	p.check(value >= 0, flag, fmt.Sprintf("%v is negative: use 0 or more", value))
}

func (p *problems) atLeast(flag string, value, least time.Duration) {
	p.check(value >= least, flag, fmt.Sprintf("%v is too short: use %v or more", value, least))
}

// resync accepts zero, but no period so short that it is a busy loop.
func (p *problems) resync(flag string, value time.Duration) {
	p.check(value == 0 || value >= time.Second, flag, fmt.Sprintf("%v is too short: use 1s or more, or 0", value))
}

func (p *problems) namespace(flag, value string) {
	p.check(len(validation.IsDNS1123Label(value)) == 0, flag,
		fmt.Sprintf("%q is not a namespace's name: use up to 63 lower-case letters, digits and '-'", value))
}

// namespaces accepts a list of namespaces, or the one item "*".
func (p *problems) namespaces(flag string, values []string) {
	for _, namespace := range values {
		if namespace != "*" {
			p.namespace(flag, namespace)
		}
	}
	p.check(len(values) == 1 || !slices.Contains(values, "*"), flag,
		"'*' already means every namespace: give it alone, or list namespaces")
}

func (p *problems) objectName(flag, value string) {
	p.check(len(validation.IsDNS1123Subdomain(value)) == 0, flag,
		fmt.Sprintf("%q is not an object's name: use lower-case letters, digits, '-' and '.'", value))
}
