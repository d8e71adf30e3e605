package check

import (
	"context"
	"slices"

	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// This file lists the checks of each kind of rotation.

// definition is one check of a checklist.
type definition struct {
	name string
	// steps are those before which the check runs.
	steps []Step
	run   func(*inspection, context.Context) ([]Item, error)
}

var (
	allSteps    = []Step{Switch, Reissue, Drop, Finish}
	afterSwitch = []Step{Reissue, Drop, Finish}
	beforeDrop  = []Step{Drop}
)

func checksOf(kind nodestep.Kind) []definition {
	switch kind {
	case nodestep.AccountKey:
		return accountKeyChecks()
	case nodestep.FrontProxyCA:
		return append(frontProxyChecks(), storedCAChecks()...)
	case nodestep.EtcdCA:
		return storedCAChecks()
	default:
		return clusterCAChecks()
	}
}

func clusterCAChecks() []definition {
	return []definition{
		{"namespaces", allSteps, (*inspection).checkNamespaces},
		{"settle", allSteps, (*inspection).checkSettle},
		{"pods", allSteps, (*inspection).checkPods},
		{"nodes", allSteps, (*inspection).checkNodes},
		{"cluster-info", allSteps, (*inspection).checkClusterInfo},
		{"legacy-secrets", allSteps, (*inspection).checkLegacySecrets},
		{"trust-bundles", allSteps, (*inspection).checkTrustBundles},
		{"kubeconfig-files", allSteps, (*inspection).checkKubeconfigFiles},
		{"issued-kubeconfigs", allSteps, (*inspection).checkIssuedKubeconfigs},
		{"api-servers", afterSwitch, (*inspection).checkAPIServers},
		{"extension-apiserver-authentication", []Step{Finish}, (*inspection).checkClientCAs},
		{"stored-kubeconfigs", allSteps, (*inspection).checkStoredKubeconfigs},
		{"ca-bundles", allSteps, (*inspection).checkCABundles},
		{"static-pods", allSteps, (*inspection).checkStaticPods},
		{"client-certificates", afterSwitch, (*inspection).checkClientCertificates},
		{"serving-certificates", afterSwitch, (*inspection).checkServingCertificates},
		{"new-ca", allSteps, (*inspection).checkNewCA},
	}
}

func accountKeyChecks() []definition {
	return []definition{
		{"keys", allSteps, (*inspection).checkKeys},
		{"jwks-settle", []Step{Switch}, (*inspection).checkJWKSSettle},
		{"signers", afterSwitch, (*inspection).checkSigners},
		{"pod-tokens", beforeDrop, (*inspection).checkPodTokens},
		{"settle", beforeDrop, (*inspection).checkTokenSettle},
		{"pods", beforeDrop, (*inspection).checkTokenReaders},
		{"legacy-secrets", beforeDrop, (*inspection).checkLegacyTokens},
		{"stored-tokens", beforeDrop, (*inspection).checkStoredTokens},
		{"issued-kubeconfigs", beforeDrop, (*inspection).checkIssuedKubeconfigs},
		{"callers", beforeDrop, (*inspection).checkTokenCallers},
	}
}

func frontProxyChecks() []definition {
	return []definition{
		{"extension-apiserver-authentication", allSteps, (*inspection).checkFrontProxyCAs},
		{"settle", []Step{Switch, Drop}, (*inspection).checkFrontProxySettle},
		{"api-services", afterSwitch, (*inspection).checkAPIServices},
	}
}

// storedCAChecks are for a CA of the control plane, of which other clients may have been given a copy.
func storedCAChecks() []definition {
	return []definition{
		{"stored-cas", allSteps, (*inspection).checkStoredCAs},
		{"pods", allSteps, (*inspection).checkPods},
		{"client-certificates", afterSwitch, (*inspection).checkStoredCertificates},
	}
}

// CheckNames lists what Question.Ignore may hold in some kinds of rotation.
func CheckNames(kinds ...nodestep.Kind) (names []string) {
	add := func(name string) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, kind := range kinds {
		for _, c := range checksOf(kind) {
			add(c.name)
		}
		if kind == nodestep.AccountKey {
			add("nodes") // For this kind, it only leaves out the nodes that are down.
		}
	}
	return names
}
