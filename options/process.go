package options

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/component-base/config"
	configoptions "k8s.io/component-base/config/options"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // offers --logging-format=json
)

// Generic chooses what the process does.
type Generic struct {
	Controllers []string
	DryRun      bool
}

// AddFlags binds the group to flags, at its defaults.
func (o *Generic) AddFlags(fs *pflag.FlagSet) {
	fs.StringSliceVar(&o.Controllers, "controllers", []string{"*"},
		"Which controllers run: '*' is all that are on by default, 'name' turns one on, and '-name' turns one off.")
	fs.BoolVar(&o.DryRun, "dry-run", false, "Log each write instead of making it. Takes no Lease and records no Event.")
}

// validate does not check --controllers, since only the package app knows the controllers' names.
func (o *Generic) validate(*problems) {}

// LeaderElection is component-base's configuration, with credkeeper's defaults.
// An empty ResourceNamespace stands for the target namespace, or else kube-system.
type LeaderElection struct {
	config.LeaderElectionConfiguration
}

// AddFlags binds the group to flags, at its defaults.
func (o *LeaderElection) AddFlags(fs *pflag.FlagSet) {
	o.LeaderElectionConfiguration = config.LeaderElectionConfiguration{
		LeaderElect:   true,
		LeaseDuration: metav1.Duration{Duration: 15 * time.Second},
		RenewDeadline: metav1.Duration{Duration: 10 * time.Second},
		RetryPeriod:   metav1.Duration{Duration: 2 * time.Second},
		ResourceLock:  resourcelock.LeasesResourceLock,
		ResourceName:  "credkeeper",
	}
	configoptions.BindLeaderElectionFlags(&o.LeaderElectionConfiguration, fs)
	usages := map[string]string{
		"leader-elect": "Write only while holding a Lease, so that other replicas can stand by. " +
			"The Lease is in the target cluster, or for a fleet in the home cluster.",
		"leader-elect-lease-duration": "How long a standby waits for a Lease that is neither renewed nor released.",
		"leader-elect-renew-deadline": "How long the leader goes on working without a successful renewal.",
		"leader-elect-retry-period":   "The time between renewals, and between a standby's tries.",
		"leader-elect-resource-lock":  "The kind of lock. Only 'leases' is supported.",
		"leader-elect-resource-name": "The name of the Lease. For a fleet it defaults to credkeeper-fleet, " +
			"and each shard but 0 appends its number.",
		"leader-elect-resource-namespace": "The namespace of the Lease. Defaults to --target-namespace, " +
			"or else kube-system. For a fleet it defaults to kube-system.",
	}
	for name, usage := range usages {
		fs.Lookup(name).Usage = usage
	}
}

func (o *LeaderElection) validate(p *problems) {
	if !o.LeaderElect {
		return
	}
	lease, renew, retry := o.LeaseDuration.Duration, o.RenewDeadline.Duration, o.RetryPeriod.Duration
	// A Lease records whole seconds, and that is what other replicas go by.
	p.check(lease.Truncate(time.Second) > renew, "leader-elect-lease-duration",
		fmt.Sprintf("%v, in whole seconds, must be longer than --leader-elect-renew-deadline (%v)", lease, renew))
	p.check(float64(renew) > leaderelection.JitterFactor*float64(retry), "leader-elect-renew-deadline",
		fmt.Sprintf("%v must be longer than %v times --leader-elect-retry-period (%v)",
			renew, leaderelection.JitterFactor, retry))
	p.atLeast("leader-elect-retry-period", retry, 10*time.Millisecond)
	p.check(o.ResourceLock == resourcelock.LeasesResourceLock, "leader-elect-resource-lock",
		fmt.Sprintf("%q is not supported: use leases", o.ResourceLock))
	p.objectName("leader-elect-resource-name", o.ResourceName)
	if o.ResourceNamespace != "" {
		p.namespace("leader-elect-resource-namespace", o.ResourceNamespace)
	}
}

// Logging is component-base's logging configuration.
type Logging struct {
	logsapi.LoggingConfiguration
}

// AddFlags binds the group to flags, at its defaults.
func (o *Logging) AddFlags(fs *pflag.FlagSet) {
	o.LoggingConfiguration = *logsapi.NewLoggingConfiguration()
	logsapi.AddFlags(&o.LoggingConfiguration, fs)
	// Hide the flags that need a feature gate, which credkeeper does not have.
	fs.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = strings.HasPrefix(flag.Name, "log-json-") || strings.HasPrefix(flag.Name, "log-text-")
	})
}

func (o *Logging) validate(p *problems) {
	flags := map[string]string{"format": "logging-format", "verbosity": "v", "vmodule": "vmodule"}
	for _, err := range logsapi.Validate(&o.LoggingConfiguration, nil, nil) {
		field, _, _ := strings.Cut(err.Field, "[")
		message := err.ErrorBody()
		if field == "format" {
			message = fmt.Sprintf("%q is not supported: use text or json", o.Format)
		}
		p.check(false, cmp.Or(flags[field], "log-"+o.Format+"-*"), message)
	}
	p.atLeast("log-flush-frequency", o.FlushFrequency.Duration.Duration, time.Millisecond)
}
