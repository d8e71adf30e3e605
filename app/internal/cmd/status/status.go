package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/published"
)

// clusterStatus is the JSON for one cluster. A part that is out of scope, or could not be read, is null.
type clusterStatus struct {
	Leader          *leaderStatus    `json:"leader"`
	RootCA          *rootCAStatus    `json:"rootCA"`
	BootstrapTokens *bootstrapCounts `json:"bootstrapTokens"`
	LegacyTokens    *legacyCount     `json:"legacyTokens"`
	Tracking        *trackingStatus  `json:"legacyTokenTracking"`
	RequestedTokens *requestCounts   `json:"requestedTokens"`
	// Kubeconfigs has the requests at home that are for this cluster.
	Kubeconfigs []kubeconfigStatus `json:"issuedKubeconfigs"`
}

// fleetStatus is the JSON for a whole fleet.
type fleetStatus struct {
	Leaders []*leaderStatus                 `json:"leaders"`
	Targets cli.FleetResults[clusterStatus] `json:"targets"`
	// Unchecked has the requests for those targets that have no report.
	Unchecked []kubeconfigStatus `json:"uncheckedKubeconfigs,omitempty"`
}

type rootCAStatus struct {
	Bundles []published.Summary `json:"bundles"`
	// Behind has the namespaces that do not hold the reference bundle's certificates.
	Behind published.Stragglers `json:"behind"`
	// Lockout names each API server certificate that the reference bundle does not verify.
	Lockout []string `json:"lockout,omitempty"`
	// Unreachable names each API server whose certificate could not be fetched.
	Unreachable []string `json:"unreachable,omitempty"`
	// Front names the certificates that the reference does not verify, if none of them is one that pods meet.
	Front []string `json:"front,omitempty"`
	// reference is nil if no namespace holds a certificate.
	reference *bundle.Bundle
}

type trackingStatus struct {
	// Since is empty if tracking is off.
	Since string `json:"since"`
}

// readCluster reads every part but the leader, and returns an error for each part that it could not read.
// The status is nil if the cluster does not answer at all.
// handshakes is how often each route to the API servers is asked for its certificate.
func (o *statusOptions) readCluster(
	ctx context.Context, target *cli.Clients, requests cli.KubeconfigRequests, handshakes int,
) (*clusterStatus, error) {
	now, err := target.Cluster.Now(ctx)
	if err != nil {
		return nil, err
	}
	namespace := cmp.Or(target.Cluster.Namespace(), o.targetNamespace)
	inScope := func(other string) bool { return namespace == metav1.NamespaceAll || namespace == other }

	var status clusterStatus
	var rootCAErr, bootstrapErr, legacyErr, trackingErr, requestsErr error
	status.RootCA, rootCAErr = readRootCA(ctx, target, namespace)
	if rootCAErr == nil {
		rootCAErr = status.RootCA.findLockout(ctx, target, o.apiServerAddresses, handshakes, now)
	}
	if inScope(o.tokenNamespace) {
		status.BootstrapTokens, bootstrapErr = countBootstrapTokens(ctx, target, o.tokenNamespace, now)
	}
	status.LegacyTokens, legacyErr = countLegacyTokens(ctx, target, namespace)
	if inScope(metav1.NamespaceSystem) {
		status.Tracking, trackingErr = readTracking(ctx, target)
	}
	status.RequestedTokens, requestsErr = countRequests(ctx, target, o.requestorNamespaces, namespace, now)
	status.Kubeconfigs = judgeKubeconfigs(ctx, target, requests, now)
	return &status, errors.Join(rootCAErr, bootstrapErr, legacyErr, trackingErr, requestsErr)
}

func readRootCA(ctx context.Context, target *cli.Clients, namespace string) (*rootCAStatus, error) {
	survey, err := target.Published().Survey(ctx, namespace)
	if err != nil {
		return nil, err
	}
	reference := survey.Reference()
	return &rootCAStatus{Bundles: survey.Summaries(), Behind: survey.Stragglers(reference), reference: reference}, nil
}

// findLockout checks the API servers' certificates against the reference bundle.
// It fills Lockout, Front and Unreachable.
func (s *rootCAStatus) findLockout(
	ctx context.Context, target *cli.Clients, addresses string, handshakes int, now time.Time,
) error {
	prober, err := target.Prober(addresses)
	if err != nil || s.reference == nil {
		return err
	}
	servers := prober.Sample(ctx, handshakes)
	unverified := servers.Unverified(s.reference, now)
	// A certificate without the name that pods use is a front's, and says nothing about the servers behind it.
	podsMeetAny := slices.ContainsFunc(unverified, func(c apiservers.Chain) bool { return c.Listed || c.IsForPods() })
	for _, chain := range unverified {
		if podsMeetAny {
			s.Lockout = append(s.Lockout, chain.String())
		} else {
			s.Front = append(s.Front, chain.String())
		}
	}
	for _, failure := range servers.Failures {
		s.Unreachable = append(s.Unreachable, failure.Error())
	}
	return nil
}

func readTracking(ctx context.Context, target *cli.Clients) (*trackingStatus, error) {
	since, err := target.LegacyTrackingSince(ctx)
	if err != nil {
		return nil, err
	}
	return &trackingStatus{Since: cli.Day(since)}, nil
}
