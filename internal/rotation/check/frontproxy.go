package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/inventory"
)

// This file checks the way from the API servers to the aggregated API servers, which know them by the front proxy's CA.

const frontProxyCAs = "kube-system/" + inventory.AuthenticationConfigMap + ", " + inventory.FrontProxyCAKey

// checkFrontProxyCAs checks the ConfigMap from which aggregated API servers take that CA.
func (i *inspection) checkFrontProxyCAs(ctx context.Context) ([]Item, error) {
	err := i.inventory.Read(ctx, inventory.CAs)
	problem := i.problemWithCAs(factsOf(i.inventory.CAs.FrontProxy))
	if err != nil || problem == "" {
		return nil, err
	}
	fix := "wait for the API servers to publish " + i.wantedCAs() + " from their --" + inventory.FrontProxyCAKey
	return []Item{{Name: frontProxyCAs, Problem: problem, Fix: fix}}, nil
}

// checkFrontProxySettle gives the aggregated servers time to read the new CA, and the API servers their certificates.
func (i *inspection) checkFrontProxySettle(ctx context.Context) (items []Item, err error) {
	if len(i.APIServices) == 0 {
		return nil, nil
	}
	if i.Before == Switch {
		configMaps := i.clients.Core.ConfigMaps(metav1.NamespaceSystem)
		configMap, err := configMaps.Get(ctx, inventory.AuthenticationConfigMap, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		const problem = "changed so recently that an aggregated API server may not have it yet"
		changed := bundle.ChangeTime(configMap, inventory.FrontProxyCAKey)
		return i.waitUntil(changed.Add(i.Settle), frontProxyCAs, problem), i.clockErr
	}
	nodes, err := i.readNodes(ctx)
	for _, node := range nodes.all {
		if node.evidence == nil {
			continue
		}
		for _, file := range node.evidence.Files {
			if slices.Contains(file.Flags, "proxy-client-cert-file") {
				const problem = "changed so recently that the API server may not use it yet"
				changed := node.evidence.ServerTime(file.Changed)
				items = append(items, i.waitUntil(changed.Add(i.Settle), node.Name+", "+file.Path, problem)...)
			}
		}
	}
	return items, err
}

// APIService is an API that an aggregated server serves.
type APIService struct {
	Metadata struct{ Name string }
	Spec     struct {
		Group, Version string
		// Service is nil for an API that the API server serves itself.
		Service *struct{ Namespace, Name string }
	}
	Status struct {
		Conditions []struct{ Type, Status string }
	}
}

// IsAvailable reports whether the API servers could reach the aggregated server at their last try.
func (s APIService) IsAvailable() bool {
	return slices.Contains(s.Status.Conditions, struct{ Type, Status string }{"Available", "True"})
}

// AggregatedAPIs lists the APIServices that have a server of their own.
func AggregatedAPIs(ctx context.Context, config *rest.Config) ([]APIService, error) {
	var list struct{ Items []APIService }
	content, err := getRaw(ctx, config, "/apis/apiregistration.k8s.io/v1/apiservices")
	if err == nil {
		err = json.Unmarshal(content, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("listing the APIServices: %w", err)
	}
	return slices.DeleteFunc(list.Items, func(api APIService) bool { return api.Spec.Service == nil }), nil
}

// checkAPIServices calls each of Question.APIServices that still exists, through each API server.
func (i *inspection) checkAPIServices(ctx context.Context) (items []Item, err error) {
	apis, err := AggregatedAPIs(ctx, i.clients.Config)
	for _, api := range apis {
		if !slices.Contains(i.APIServices, api.Metadata.Name) {
			continue
		}
		failures, err := i.askEachServer(ctx, api.call)
		if err != nil {
			return items, err
		}
		for _, item := range failures {
			item.Name = api.Metadata.Name + " through " + item.Name
			items = append(items, item)
		}
	}
	return items, err
}

// call asks for the API's resources, which the API server passes on to the aggregated server.
func (s APIService) call(ctx context.Context, config *rest.Config) (Item, error) {
	_, err := getRaw(ctx, config, path.Join("/apis", s.Spec.Group, s.Spec.Version))
	status, isAnswer := errors.AsType[*apierrors.StatusError](err)
	if !isAnswer {
		return Item{}, err
	}
	return Item{
		Problem: fmt.Sprintf("answers with the status %d", status.Status().Code),
		Fix: fmt.Sprintf("restart the pods of the Service %s/%s, which may read their CAs only at their start",
			s.Spec.Service.Namespace, s.Spec.Service.Name),
	}, nil
}

// APIServicesAnswer is Check with only the check api-services, for use between two gates.
func APIServicesAnswer(ctx context.Context, clients Clients, question Question) Report {
	question.Before = Drop
	return runChecks(ctx, clients, question, slices.DeleteFunc(frontProxyChecks(), func(c definition) bool {
		return c.name != "api-services"
	}))
}
