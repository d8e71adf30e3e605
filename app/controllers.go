package app

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/app/internal/fleet"
	"github.com/credkeeper/credkeeper/app/internal/gateway"
	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/bootstrapsigner"
	"github.com/credkeeper/credkeeper/controllers/kubeconfigissuer"
	"github.com/credkeeper/credkeeper/controllers/kubeconfigtemplate"
	"github.com/credkeeper/credkeeper/controllers/legacytracking"
	"github.com/credkeeper/credkeeper/controllers/promtoken"
	"github.com/credkeeper/credkeeper/controllers/rootca"
	"github.com/credkeeper/credkeeper/controllers/tokencleaner"
	"github.com/credkeeper/credkeeper/controllers/tokenrequestor"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/options"
)

// table lists every controller that the daemon can run.
func table() []row {
	return []row{
		tokenCleanerRow(),
		rootCARow(),
		legacyTrackingRow(),
		prometheusTokenRow(),
		tokenRequestorRow(),
		bootstrapSignerRow(),
		kubeconfigIssuerRow(),
		kubeconfigTemplateRow(),
	}
}

func tokenCleanerRow() row {
	return row{
		name:         tokencleaner.Name,
		alias:        "tokencleaner",
		placement:    onEachTarget,
		precondition: func(o *options.Options) error { return requireInScope(o, o.TokenCleaner.Namespace) },
		grants:       tokenCleanerGrants,
		load: withoutInputs(func(s site) (controllers.Controller, target.Routes, error) {
			return withoutRoutes(tokencleaner.New(s.env, s.options.TokenCleaner.Config))
		}),
	}
}

func rootCARow() row {
	return row{
		name:      rootca.Name,
		alias:     "root-ca-cert-publisher",
		placement: onEachTarget,
		homeNeeds: func(o *options.Options) homeNeeds {
			return homeNeeds{ownCredentials: o.RootCA.ConfigMap.Name != ""}
		},
		narrow: func(o *options.Options, member fleet.Settings) {
			wholeCluster := member.Namespace == ""
			o.RootCA.ClusterInfo = o.RootCA.ClusterInfo && wholeCluster && member.RootCA != nil
			if !wholeCluster {
				o.RootCA.ClusterTrustBundle = ""
			}
		},
		grants: rootCAGrants,
		load:   loadRootCA,
	}
}

func loadRootCA(h host, o *options.Options) (builder, error) {
	source, err := openRootCASource(h, o.RootCA)
	if err != nil {
		return nil, err
	}
	return func(s site) (controllers.Controller, target.Routes, error) {
		config := s.options.RootCA.Config
		config.File = ""
		config.Source = source
		if s.member.RootCA != nil {
			config.Source = s.member.RootCA
		}
		// The API servers' EndpointSlice lies outside a single namespace.
		config.InPod = h.inPodOfTarget && s.options.Target.Namespace == ""
		return withoutRoutes(rootca.New(s.env, config))
	}, nil
}

// openRootCASource returns nil if the flags name neither a ConfigMap nor a file.
func openRootCASource(h host, flags options.RootCA) (rootca.Source, error) {
	if flags.ConfigMap.Name != "" {
		return rootca.NewConfigMapSource(h.home.Cluster, flags.ConfigMap, flags.ConfigMapKey, h.home.Metrics)
	}
	if flags.File == "" {
		return nil, nil
	}
	file, err := bundle.OpenFile(flags.File)
	if err != nil {
		return nil, fmt.Errorf("root CA file: %w", err)
	}
	return file, file.Follow(h.home.Metrics, h.addTask)
}

func legacyTrackingRow() row {
	return row{
		name:         legacytracking.Name,
		alias:        "legacy-token-tracking",
		placement:    onEachTarget,
		precondition: func(o *options.Options) error { return requireInScope(o, metav1.NamespaceSystem) },
		grants:       legacyTrackingGrants,
		load: withoutInputs(func(s site) (controllers.Controller, target.Routes, error) {
			return withoutRoutes(legacytracking.New(s.env, legacytracking.Config{}))
		}),
	}
}

func prometheusTokenRow() row {
	return row{
		name:      promtoken.Name,
		alias:     "prometheus-token",
		placement: atHomeOnEveryReplica,
		precondition: func(o *options.Options) error {
			if o.Prometheus.URL == "" {
				return errors.New("--prometheus-url is not set")
			}
			return nil
		},
		requiredBy: func(o *options.Options) string {
			if o.Gateway.Enabled {
				return "--prometheus-gateway"
			}
			return ""
		},
		homeNeeds: func(o *options.Options) homeNeeds {
			// Home decides who may query through the gateway.
			return homeNeeds{ownCredentials: o.Prometheus.TokenSecret.Name != "" || o.Gateway.Enabled}
		},
		load: withoutInputs(buildPrometheusToken),
	}
}

func buildPrometheusToken(s site) (controllers.Controller, target.Routes, error) {
	controller, err := promtoken.New(s.env, s.options.Prometheus.Config)
	if err != nil || !s.options.Gateway.Enabled {
		return controller, nil, err
	}
	handler, err := gateway.New(gateway.Config{
		Upstream:    controller.Client().URL("", nil),
		Transport:   controller.Transport(),
		Timeout:     s.options.Gateway.Timeout,
		MaxInFlight: s.options.Gateway.MaxInFlight,
	}, s.env.Metrics)
	return controller, target.Routes{gateway.Prefix: handler}, err
}

func tokenRequestorRow() row {
	return row{
		name:         tokenrequestor.Name,
		alias:        "token-requestor",
		offByDefault: true,
		placement:    onEachTarget,
		precondition: func(o *options.Options) error {
			return requireNamespaces(o, "--token-requestor-namespaces", o.TokenRequestor.Namespaces)
		},
		narrow: func(o *options.Options, member fleet.Settings) {
			o.TokenRequestor.Namespaces = onlyInScope(o.TokenRequestor.Namespaces, member.Namespace)
		},
		grants: tokenRequestorGrants,
		load: withoutInputs(func(s site) (controllers.Controller, target.Routes, error) {
			return withoutRoutes(tokenrequestor.New(s.env, s.options.TokenRequestor.Config))
		}),
	}
}

func bootstrapSignerRow() row {
	return row{
		name:         bootstrapsigner.Name,
		alias:        "bootstrapsigner",
		offByDefault: true,
		placement:    onEachTarget,
		precondition: func(o *options.Options) error {
			return requireInScope(o, metav1.NamespacePublic, o.TokenCleaner.Namespace)
		},
		grants: bootstrapSignerGrants,
		load: withoutInputs(func(s site) (controllers.Controller, target.Routes, error) {
			config := bootstrapsigner.Config{TokenNamespace: s.options.TokenCleaner.Namespace}
			return withoutRoutes(bootstrapsigner.New(s.env, config))
		}),
	}
}

func kubeconfigIssuerRow() row {
	return row{
		name:         kubeconfigissuer.Name,
		alias:        "kubeconfig-issuer",
		offByDefault: true,
		placement:    onEachTarget,
		precondition: func(o *options.Options) error {
			if len(o.KubeconfigIssuer.Namespaces) == 0 {
				return errors.New("--kubeconfig-issuer-namespaces is not set")
			}
			return requireNamespaces(o, "--kubeconfig-issuer-account-namespaces", o.KubeconfigIssuer.AccountNamespaces)
		},
		homeNeeds: func(o *options.Options) homeNeeds {
			namespaces := o.KubeconfigIssuer.Namespaces
			return homeNeeds{ownCredentials: len(namespaces) > 0, allNamespaces: slices.Contains(namespaces, "*")}
		},
		narrow: func(o *options.Options, member fleet.Settings) {
			namespaces := o.KubeconfigIssuer.AccountNamespaces
			if member.AccountNamespaces != nil {
				namespaces = member.AccountNamespaces
			}
			o.KubeconfigIssuer.AccountNamespaces = onlyInScope(namespaces, member.Namespace)
			o.KubeconfigIssuer.CANamespace = member.CANamespace
		},
		grants: kubeconfigIssuerGrants,
		load:   loadKubeconfigIssuer,
	}
}

// loadKubeconfigIssuer starts to watch the requests at home, which the issuers of all targets share.
func loadKubeconfigIssuer(h host, o *options.Options) (builder, error) {
	requestsConfig := o.KubeconfigIssuer.RequestsConfig
	if o.Fleet.Enabled() {
		requestsConfig.Owns = fleet.SelectionOf(o.Fleet).Owns
		requestsConfig.IsLockedOut = h.isLockedOut
		requestsConfig.LacksIssuer = func(target cache.ObjectName) bool {
			return h.runsWithout(target, kubeconfigissuer.Name)
		}
	}
	requests, err := kubeconfigissuer.NewRequests(h.home, requestsConfig)
	if err != nil {
		return nil, err
	}
	h.addTask(requests.Run)
	h.addCheck(kubeconfigissuer.RequestsName, requests.Alive, requests.Ready)
	return func(s site) (controllers.Controller, target.Routes, error) {
		config := s.options.KubeconfigIssuer.Config
		config.Requests = requests
		config.Target = s.member.Name
		return withoutRoutes(kubeconfigissuer.New(s.env, config))
	}, nil
}

func kubeconfigTemplateRow() row {
	return row{
		name:         kubeconfigtemplate.Name,
		alias:        "kubeconfig-template",
		offByDefault: true,
		placement:    atHomeUnderLease,
		needs:        kubeconfigissuer.Name,
		precondition: func(o *options.Options) error {
			if !o.Fleet.Enabled() {
				return errors.New("--fleet-namespaces is not set")
			}
			return nil
		},
		requiredBy: func(o *options.Options) string {
			if len(o.KubeconfigTemplate.Namespaces) > 0 {
				return "--kubeconfig-template-namespaces"
			}
			return ""
		},
		load: loadKubeconfigTemplate,
	}
}

func loadKubeconfigTemplate(h host, o *options.Options) (builder, error) {
	config := kubeconfigtemplate.Config{
		Namespaces: o.KubeconfigTemplate.Namespaces,
		MaxTTL:     o.KubeconfigIssuer.MaxTTL,
		Workers:    o.KubeconfigTemplate.Workers,
		Targets:    h.targets,
	}
	if len(config.Namespaces) == 0 {
		config.Namespaces = o.KubeconfigIssuer.Namespaces
	}
	return func(s site) (controllers.Controller, target.Routes, error) {
		return withoutRoutes(kubeconfigtemplate.New(s.env, config))
	}, nil
}

// withoutInputs is the load of a controller that has nothing to open.
func withoutInputs(build builder) func(host, *options.Options) (builder, error) {
	return func(host, *options.Options) (builder, error) { return build, nil }
}

func withoutRoutes(controller controllers.Controller, err error) (controllers.Controller, target.Routes, error) {
	return controller, nil, err
}
