package legacytokens

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// clusterReport is the JSON for one cluster.
type clusterReport struct {
	Tracking      trackingState  `json:"tracking"`
	TrackingSince string         `json:"trackingSince"`
	Tokens        []*legacyToken `json:"tokens"`
	// Note says why the list may not be what was asked for.
	Note string `json:"note,omitempty"`
	// namespace is the one namespace that was read, or empty for all.
	namespace string
}

// fleetReport is the JSON for a whole fleet.
type fleetReport struct {
	Targets cli.FleetResults[clusterReport] `json:"targets"`
}

// trackingState says whether the cluster records the use of legacy tokens.
type trackingState string

const (
	trackingOn  trackingState = "on"
	trackingOff trackingState = "off"
	// trackingUnknown is for a user who may not read kube-system.
	trackingUnknown trackingState = "unknown"
)

var errSecretsForbidden = errors.New("cannot look for tokens")

// readReport reads one namespace, or all of them if namespace is empty.
func readReport(ctx context.Context, target *cli.Clients, namespace string, cleanUpPeriod time.Duration) (
	*clusterReport, error,
) {
	since, err := target.LegacyTrackingSince(ctx)
	report := &clusterReport{Tracking: trackingOn, TrackingSince: cli.Day(since), namespace: namespace}
	switch {
	case apierrors.IsForbidden(err):
		report.Tracking = trackingUnknown
	case err != nil:
		return nil, err
	case since.IsZero():
		report.Tracking = trackingOff
	}

	report.Tokens, err = listTokens(ctx, target, namespace)
	switch {
	case apierrors.IsForbidden(err) && target.Fleet != nil:
		return nil, fmt.Errorf("%w: %w: %s", errSecretsForbidden, err, cli.HowToPermitInventory)
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("%w: %w", errSecretsForbidden, err)
	case err != nil:
		return nil, err
	case len(report.Tokens) > 0:
		err = errors.Join(report.addAccounts(ctx, target), report.addPods(ctx, target))
	case namespace != metav1.NamespaceAll:
		report.Note, err = checkNamespaceExists(ctx, target, namespace)
	}
	if err != nil {
		return nil, err
	}
	for _, token := range report.Tokens {
		token.forecast(report.Tracking, since, cleanUpPeriod)
	}
	return report, nil
}

// checkNamespaceExists catches a mistyped namespace, for which a list of Secrets is simply empty.
// It returns a note if the user's permissions do not let it tell.
func checkNamespaceExists(ctx context.Context, target *cli.Clients, namespace string) (note string, err error) {
	_, err = target.Core.Namespaces().Get(ctx, namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("there is no namespace %q: check its spelling", namespace)
	}
	if !apierrors.IsForbidden(err) {
		return "", err
	}
	// Kubernetes gives every namespace a ServiceAccount.
	accounts, err := target.Core.ServiceAccounts(namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err == nil && len(accounts.Items) > 0 {
		return "", nil
	}
	return fmt.Sprintf("Nothing shows that the namespace %q exists: check its spelling.", namespace), nil
}

// listTokens asks for metadata only, so the tokens themselves never leave the server.
func listTokens(ctx context.Context, target *cli.Clients, namespace string) ([]*legacyToken, error) {
	tokens := []*legacyToken{}
	err := inventory.EachLegacyToken(ctx, target.Metadata, namespace, func(secret *metav1.PartialObjectMetadata) {
		tokens = append(tokens, newLegacyToken(secret))
	})
	slices.SortFunc(tokens, func(a, b *legacyToken) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return tokens, err
}

func (r *clusterReport) addAccounts(ctx context.Context, target *cli.Clients) error {
	byAccount := map[cache.ObjectName][]*legacyToken{}
	for _, token := range r.Tokens {
		account := cache.NewObjectName(token.Namespace, token.ServiceAccount)
		byAccount[account] = append(byAccount[account], token)
	}
	accounts := target.Core.ServiceAccounts(r.namespace)
	_, err := paging.Each(ctx, accounts.List, metav1.ListOptions{}, func(account *corev1.ServiceAccount) {
		for _, token := range byAccount[cache.MetaObjectToName(account)] {
			token.setAccount(account)
		}
	})
	return err
}

func (r *clusterReport) addPods(ctx context.Context, target *cli.Clients) error {
	byName := map[cache.ObjectName]*legacyToken{}
	for _, token := range r.Tokens {
		byName[cache.NewObjectName(token.Namespace, token.Name)] = token
	}
	_, err := paging.Each(ctx, target.Core.Pods(r.namespace).List, metav1.ListOptions{}, func(pod *corev1.Pod) {
		for secret := range secretsOf(pod) {
			if token := byName[cache.NewObjectName(pod.Namespace, secret)]; token != nil {
				token.Pods = append(token.Pods, pod.Name)
			}
		}
	})
	return err
}
