package app

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/app/internal/fleet"
	"github.com/credkeeper/credkeeper/app/internal/gateway"
	"github.com/credkeeper/credkeeper/app/internal/target"
	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/bootstrapsigner"
	"github.com/credkeeper/credkeeper/controllers/kubeconfigissuer"
	"github.com/credkeeper/credkeeper/controllers/legacytracking"
	"github.com/credkeeper/credkeeper/controllers/promtoken"
	"github.com/credkeeper/credkeeper/controllers/rootca"
	"github.com/credkeeper/credkeeper/controllers/tokencleaner"
	"github.com/credkeeper/credkeeper/controllers/tokenrequestor"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/options"
)

// descriptor is one row of the table of controllers.
type descriptor struct {
	name, alias  string
	offByDefault bool
	// atHome controllers act on the home cluster, and run on every replica.
	atHome bool
	// precondition says why the controller cannot apply under these options, or returns nil.
	precondition func(*options.Options) error
	// requiredBy, when set, returns a flag that cannot do without the controller, or "".
	requiredBy func(*options.Options) string
	// load, when set, opens inputs once for the process, so that building a target takes no I/O.
	// Home is there already, unless the controller is at home itself.
	load  func(*process) error
	build func(controllers.Env, *options.Options) (controllers.Controller, target.Routes, error)
}

func (d descriptor) spec(o *options.Options) target.Spec {
	return target.Spec{Name: d.name, Build: func(env controllers.Env) (controllers.Controller, target.Routes, error) { return d.build(env, o) }}
}

func descriptors() []descriptor {
	return []descriptor{
		{
			name: tokencleaner.Name, alias: "tokencleaner",
			precondition: func(o *options.Options) error { return outOfScope(o, o.TokenCleaner.Namespace) },
			build: func(env controllers.Env, o *options.Options) (controllers.Controller, target.Routes, error) {
				return withoutRoutes(tokencleaner.New(env, o.TokenCleaner.Config))
			},
		},
		{
			name: rootca.Name, alias: "root-ca-cert-publisher",
			precondition: func(*options.Options) error { return nil },
			load:         loadRootCA,
			build: func(env controllers.Env, o *options.Options) (controllers.Controller, target.Routes, error) {
				return withoutRoutes(rootca.New(env, o.RootCA.Config))
			},
		},
		{
			name: legacytracking.Name, alias: "legacy-token-tracking",
			precondition: func(o *options.Options) error { return outOfScope(o, metav1.NamespaceSystem) },
			build: func(env controllers.Env, _ *options.Options) (controllers.Controller, target.Routes, error) {
				return withoutRoutes(legacytracking.New(env, legacytracking.Config{}))
			},
		},
		{
			name: promtoken.Name, alias: "prometheus-token", atHome: true,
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
			build: buildPrometheus,
		},
		{
			name: tokenrequestor.Name, alias: "token-requestor", offByDefault: true,
			precondition: func(o *options.Options) error {
				return servesSome(o, "--token-requestor-namespaces", o.TokenRequestor.Namespaces)
			},
			build: func(env controllers.Env, o *options.Options) (controllers.Controller, target.Routes, error) {
				return withoutRoutes(tokenrequestor.New(env, o.TokenRequestor.Config))
			},
		},
		{
			name: bootstrapsigner.Name, alias: "bootstrapsigner", offByDefault: true,
			precondition: func(o *options.Options) error { return outOfScope(o, metav1.NamespacePublic, o.TokenCleaner.Namespace) },
			build: func(env controllers.Env, o *options.Options) (controllers.Controller, target.Routes, error) {
				return withoutRoutes(bootstrapsigner.New(env, bootstrapsigner.Config{TokenNamespace: o.TokenCleaner.Namespace}))
			},
		},
		{
			name: kubeconfigissuer.Name, alias: "kubeconfig-issuer", offByDefault: true,
			precondition: func(o *options.Options) error {
				if len(o.KubeconfigIssuer.Namespaces) == 0 {
					return errors.New("--kubeconfig-issuer-namespaces is not set")
				}
				return servesSome(o, "--kubeconfig-issuer-account-namespaces", o.KubeconfigIssuer.AccountNamespaces)
			},
			load: loadKubeconfigRequests,
			build: func(env controllers.Env, o *options.Options) (controllers.Controller, target.Routes, error) {
				return withoutRoutes(kubeconfigissuer.New(env, o.KubeconfigIssuer.Config))
			},
		},
	}
}

func withoutRoutes(controller controllers.Controller, err error) (controllers.Controller, target.Routes, error) {
	return controller, nil, err
}

func loadRootCA(p *process) (err error) {
	config := &p.options.RootCA
	// The EndpointSlice lies outside a single namespace.
	config.InPod = p.inPodOfTarget && p.options.Target.Namespace == ""
	if config.ConfigMap.Name != "" {
		config.Source, err = rootca.NewConfigMapSource(p.home.Cluster(), config.ConfigMap, config.ConfigMapKey, p.metrics)
		return err
	}
	if config.File == "" {
		return nil
	}
	file, err := bundle.OpenFile(config.File)
	if err != nil {
		return fmt.Errorf("root CA file: %w", err)
	}
	config.Source, config.File = file, ""
	return file.Follow(p.metrics, p.addTask)
}

func loadKubeconfigRequests(p *process) (err error) {
	config := &p.options.KubeconfigIssuer
	if p.options.Fleet.Enabled() {
		config.Owns = fleet.SelectionOf(p.options.Fleet).Owns
	}
	home := controllers.Env{Cluster: p.home.Cluster(), Clock: clock.RealClock{}, Metrics: p.metrics}
	if config.Requests, err = kubeconfigissuer.NewRequests(home, config.RequestsConfig); err != nil {
		return err
	}
	p.addTask(config.Requests.Run)
	p.health.Add(kubeconfigissuer.RequestsName, config.Requests.Alive, config.Requests.Ready)
	return nil
}

func buildPrometheus(env controllers.Env, o *options.Options) (controllers.Controller, target.Routes, error) {
	controller, err := promtoken.New(env, o.Prometheus.Config)
	if err != nil || !o.Gateway.Enabled {
		return controller, nil, err
	}
	handler, err := gateway.New(gateway.Config{
		Upstream:    controller.Client().URL("", nil),
		Transport:   controller.Transport(),
		Timeout:     o.Gateway.Timeout,
		MaxInFlight: o.Gateway.MaxInFlight,
	}, env.Metrics)
	return controller, target.Routes{gateway.Prefix: handler}, err
}

// servesSome takes a flag's list of the target's namespaces.
func servesSome(o *options.Options, flag string, namespaces []string) error {
	switch {
	case len(namespaces) == 0:
		return errors.New(flag + " is not set")
	case slices.Contains(namespaces, "*"):
		return nil
	}
	return outOfScope(o, namespaces...)
}

func outOfScope(o *options.Options, namespaces ...string) error {
	for _, namespace := range namespaces {
		if o.Target.Namespace != "" && o.Target.Namespace != namespace {
			return fmt.Errorf("its namespace %s lies outside --target-namespace=%s", namespace, o.Target.Namespace)
		}
	}
	return nil
}
