package options

import (
	"math"
	"time"

	"github.com/spf13/pflag"
)

// Kubeconfig says where the home and the target cluster are.
type Kubeconfig struct {
	Kubeconfig, Context             string
	TargetKubeconfig, TargetContext string
}

// AddFlags binds the group to flags, at its defaults.
func (o *Kubeconfig) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Kubeconfig, "kubeconfig", "",
		"The kubeconfig of the home cluster. "+
			"Defaults to $KUBECONFIG, then the pod's credentials, then ~/.kube/config. "+
			"Outside a pod, it defaults to --target-kubeconfig if that is set.")
	fs.StringVar(&o.Context, "context", "", "The context to use for the home cluster, instead of the current one.")
	fs.StringVar(&o.TargetKubeconfig, "target-kubeconfig", "",
		"The kubeconfig of the cluster to act on. Defaults to the home cluster's.")
	fs.StringVar(&o.TargetContext, "target-context", "", "The context to use for the target cluster.")
}

func (o *Kubeconfig) validate(*problems) {}

// Target tunes the use of the target cluster.
type Target struct {
	Namespace    string
	ResyncPeriod time.Duration
	DisableCache bool
	QPS          float32
	Burst        int
}

// AddFlags binds the group to flags, at its defaults.
func (o *Target) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Namespace, "target-namespace", "",
		"Act in this namespace only, which needs no cluster-wide permission.")
	fs.DurationVar(&o.ResyncPeriod, "target-cache-resync-period", 24*time.Hour,
		"How often every object is synced again even if it has not changed; 0 for never.")
	fs.BoolVar(&o.DisableCache, "target-disable-cache", false,
		"Read objects from the API server in each sync, and watch only their metadata.")
	fs.Float32Var(&o.QPS, "kube-api-qps", 100, "Requests per second for each controller; negative for no limit.")
	fs.IntVar(&o.Burst, "kube-api-burst", 130,
		"How many requests each controller may send in a burst, above --kube-api-qps.")
}

func (o *Target) validate(p *problems) {
	if o.Namespace != "" {
		p.namespace("target-namespace", o.Namespace)
	}
	p.resync("target-cache-resync-period", o.ResyncPeriod)
	qps := float64(o.QPS)
	isRate := qps != 0 && !math.IsNaN(qps) && !math.IsInf(qps, 0)
	p.check(isRate, "kube-api-qps", "use a positive rate, or -1 for no limit")
	if o.QPS > 0 {
		p.atLeastOne("kube-api-burst", o.Burst)
	}
}
