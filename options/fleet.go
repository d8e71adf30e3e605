package options

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/credkeeper/credkeeper/internal/apiservers"
)

// The items of --fleet-source.
const (
	SourceSecrets    = "secrets"
	SourceClusterAPI = "cluster-api"
)

const maxShards = 256

// Fleet says which Secrets in the home cluster are targets.
type Fleet struct {
	// Namespaces is empty without a fleet, and may be the one item "*".
	Namespaces []string
	Selector   string
	// Source lists SourceSecrets, SourceClusterAPI or both, separated by a comma.
	Source        string
	KubeconfigKey string
	AllowProxyURL bool
	Shard         Shard
}

// AddFlags binds the group to flags, at its defaults.
func (o *Fleet) AddFlags(fs *pflag.FlagSet) {
	fs.StringSliceVar(&o.Namespaces, "fleet-namespaces", nil,
		"Act on a fleet of clusters in place of one target. "+
			"Lists the home cluster's namespaces that hold the targets' kubeconfig Secrets, or is '*' for all.")
	fs.StringVar(&o.Selector, "fleet-selector", "",
		"The label selector for the targets' Secrets. "+
			"Defaults to credkeeper.dev/fleet-target=true in any letter case, "+
			"and to no selector for the source cluster-api.")
	fs.StringVar(&o.Source, "fleet-source", SourceSecrets,
		"Which Secrets are targets: 'secrets' for every Secret that matches the selector, "+
			"'cluster-api' for only the CLUSTER-kubeconfig of each Cluster API cluster, or 'secrets,cluster-api'.")
	fs.StringVar(&o.KubeconfigKey, "fleet-kubeconfig-key", "",
		"The key of a target's Secret that holds the kubeconfig. "+
			"Defaults to the first of kubeconfig, value, value.yaml, config, admin.svc and admin.conf, "+
			"or else to the Secret's only key.")
	fs.BoolVar(&o.AllowProxyURL, "fleet-allow-proxy-url", false, "Allow a proxy-url in a target's kubeconfig.")
	o.Shard = Shard{Count: 1}
	fs.Var(&o.Shard, "fleet-shard",
		"Split the fleet into N shards, and act only on shard I, counted from 0. Each shard has its own Lease.")
}

// Enabled reports whether there is a fleet.
func (o *Fleet) Enabled() bool { return len(o.Namespaces) > 0 }

// HasSource reports whether Source lists SourceSecrets or SourceClusterAPI.
func (o *Fleet) HasSource(source string) bool { return slices.Contains(o.sources(), source) }

func (o *Fleet) sources() (sources []string) {
	for source := range strings.SplitSeq(o.Source, ",") {
		sources = append(sources, strings.TrimSpace(source))
	}
	return sources
}

// NameLease sets --leader-elect-resource-name to the name of this shard's Lease. Call it once, after parsing.
func (o *Fleet) NameLease(fs *pflag.FlagSet) {
	flag, name := fs.Lookup("leader-elect-resource-name"), "credkeeper-fleet"
	if !o.Enabled() || flag == nil {
		return
	}
	if flag.Changed {
		name = flag.Value.String()
	}
	// Shard 0 keeps the name, so that a fleet which is split hands over under its Lease.
	if o.Shard.Index > 0 {
		name = fmt.Sprint(name, "-", o.Shard.Index)
	}
	_ = flag.Value.Set(name) // It takes any string.
}

// Validate returns all that is wrong with the fleet's flags, for a command that has few others.
func (o *Fleet) Validate(clusters Kubeconfig) error {
	var found problems
	o.validate(&found)
	o.validateKubeconfig(&found, clusters)
	return errors.Join(found...)
}

func (o *Fleet) validate(p *problems) {
	if !o.Enabled() {
		untouched := o.Selector == "" && o.KubeconfigKey == "" && !o.AllowProxyURL && o.Shard.Count <= 1 &&
			cmp.Or(o.Source, SourceSecrets) == SourceSecrets
		p.check(untouched, "fleet-namespaces",
			"it is missing, though other --fleet flags are set: add it, or drop them")
		return
	}
	p.namespaces("fleet-namespaces", o.Namespaces)
	if _, err := labels.Parse(o.Selector); err != nil {
		p.check(false, "fleet-selector", fmt.Sprintf("write it like team=a,stage!=test: %v", err))
	}
	p.check(o.Selector == "" || strings.TrimSpace(o.Selector) != "", "fleet-selector",
		"it is blank, which would match every Secret: name a label")
	for _, source := range o.sources() {
		p.check(source == SourceSecrets || source == SourceClusterAPI, "fleet-source",
			fmt.Sprintf("%q is unknown: use secrets or cluster-api, or both with a comma between them", source))
	}
	p.check(o.KubeconfigKey == "" || len(validation.IsConfigMapKey(o.KubeconfigKey)) == 0, "fleet-kubeconfig-key",
		"use letters, digits, '-', '_' and '.'")
}

func (o *Fleet) validateKubeconfig(p *problems, clusters Kubeconfig) {
	const why = "it cannot go with --fleet-namespaces, whose Secrets name the targets: drop one"
	p.check(!o.Enabled() || clusters.TargetKubeconfig == "", "target-kubeconfig", why)
	p.check(!o.Enabled() || clusters.TargetContext == "", "target-context", why)
}

// validateRootCA refuses the publisher's flags that can describe only a single cluster.
func (o *Fleet) validateRootCA(p *problems, rootCA RootCA) {
	if !o.Enabled() {
		return
	}
	const why = "it cannot go with --fleet-namespaces: put each target's bundle in its Secret, under root-ca.crt"
	p.check(rootCA.File == "", "root-ca-file", why)
	p.check(rootCA.ConfigMap.Name == "", "root-ca-configmap", why)
	p.check(cmp.Or(rootCA.APIServerAddresses, apiservers.None) == apiservers.None, "api-server-addresses",
		"in a fleet only each target's own address is dialled: drop it")
}

// Shard is one of Count parts of a fleet, and a flag of the form I/N.
type Shard struct{ Index, Count int }

// Type implements pflag.Value.
func (s *Shard) Type() string { return "I/N" }

// String implements pflag.Value.
func (s *Shard) String() string { return fmt.Sprint(s.Index, "/", s.Count) }

// Set implements pflag.Value.
func (s *Shard) Set(text string) error {
	before, after, _ := strings.Cut(text, "/")
	index, indexErr := strconv.Atoi(before)
	count, countErr := strconv.Atoi(after)
	if indexErr != nil || countErr != nil || index < 0 || index >= count || count > maxShards {
		return fmt.Errorf("write it as I/N, with I from 0 to N-1 and N up to %d: "+
			"three shards are 0/3, 1/3 and 2/3", maxShards)
	}
	*s = Shard{Index: index, Count: count}
	return nil
}
