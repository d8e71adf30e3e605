package app

import (
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/legacytracking"
	"github.com/credkeeper/credkeeper/controllers/promtoken"
	"github.com/credkeeper/credkeeper/controllers/rootca"
	"github.com/credkeeper/credkeeper/controllers/tokencleaner"
	"github.com/credkeeper/credkeeper/controllers/tokenrequestor"
	"github.com/credkeeper/credkeeper/options"
)

// descriptor is one row of the table of controllers.
type descriptor struct {
	name, alias  string
	offByDefault bool
	// atHome controllers act on the home cluster, and run on every replica.
	atHome bool
	// obstacle says why the controller cannot apply under these options, or returns nil.
	obstacle func(*options.Options) error
	build    func(controllers.Env, *options.Options) (controllers.Controller, error)
}

func descriptors() []descriptor {
	return []descriptor{
		{
			name: tokencleaner.Name, alias: "tokencleaner",
			obstacle: func(o *options.Options) error { return outOfScope(o, o.TokenCleaner.Namespace) },
			build: func(env controllers.Env, o *options.Options) (controllers.Controller, error) {
				return tokencleaner.New(env, o.TokenCleaner.Config)
			},
		},
		{
			name: rootca.Name, alias: "root-ca-cert-publisher",
			obstacle: func(*options.Options) error { return nil },
			build: func(env controllers.Env, o *options.Options) (controllers.Controller, error) {
				return rootca.New(env, o.RootCA.Config)
			},
		},
		{
			name: legacytracking.Name, alias: "legacy-token-tracking",
			obstacle: func(o *options.Options) error { return outOfScope(o, metav1.NamespaceSystem) },
			build: func(env controllers.Env, _ *options.Options) (controllers.Controller, error) {
				return legacytracking.New(env, legacytracking.Config{})
			},
		},
		{
			name: promtoken.Name, alias: "prometheus-token", atHome: true,
			obstacle: func(o *options.Options) error {
				if o.Prometheus.URL == "" {
					return errors.New("--prometheus-url is not set")
				}
				return nil
			},
			build: func(env controllers.Env, o *options.Options) (controllers.Controller, error) {
				return promtoken.New(env, o.Prometheus.Config)
			},
		},
		{
			name: tokenrequestor.Name, alias: "token-requestor", offByDefault: true,
			obstacle: func(o *options.Options) error {
				if len(o.TokenRequestor.Namespaces) == 0 {
					return errors.New("--token-requestor-namespaces is not set")
				}
				return outOfScope(o, o.TokenRequestor.Namespaces...)
			},
			build: func(env controllers.Env, o *options.Options) (controllers.Controller, error) {
				return tokenrequestor.New(env, o.TokenRequestor.Config)
			},
		},
	}
}

func outOfScope(o *options.Options, namespaces ...string) error {
	for _, namespace := range namespaces {
		if o.Target.Namespace != "" && o.Target.Namespace != namespace {
			return fmt.Errorf("its namespace %s lies outside --target-namespace=%s", namespace, o.Target.Namespace)
		}
	}
	return nil
}
