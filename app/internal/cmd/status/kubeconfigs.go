package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/paging"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

type kubeconfigState string

const (
	stateFresh kubeconfigState = "fresh"
	// stateOverdue is past its renewal time, and still valid.
	stateOverdue  kubeconfigState = "overdue"
	stateExpired  kubeconfigState = "expired"
	stateRevoked  kubeconfigState = "revoked"
	stateUnfilled kubeconfigState = "unfilled"
	// stateWaiting is from a template, and for a target that has not answered or not consented yet.
	stateWaiting kubeconfigState = "waiting"
	stateUnknown kubeconfigState = "unknown"
)

// kubeconfigStates are in the order in which they are listed.
var kubeconfigStates = []kubeconfigState{
	stateFresh, stateOverdue, stateExpired, stateRevoked, stateUnfilled, stateWaiting, stateUnknown,
}

// kubeconfigStatus is one request at home. It is judged by metadata alone, so no token is fetched.
type kubeconfigStatus struct {
	Request        string          `json:"request"`
	Target         string          `json:"target,omitempty"`
	ServiceAccount string          `json:"serviceAccount"`
	State          kubeconfigState `json:"state"`
	Expires        time.Time       `json:"expires,omitzero"`
	// Reason explains the states revoked, waiting and unknown.
	Reason string `json:"reason,omitempty"`
}

// listRequests returns the requests at home. Most users may not list Secrets in all namespaces,
// and need no home otherwise, so with no namespace named a failure gives nil and no error.
func (o *statusOptions) listRequests(ctx context.Context, connectHome func() (*cli.Clients, error)) (
	cli.KubeconfigRequests, error,
) {
	namespaces := o.issuerNamespaces
	if len(namespaces) == 0 {
		namespaces = []string{cmp.Or(o.targetNamespace, "*")}
	}
	var requests cli.KubeconfigRequests
	home, err := connectHome()
	if err == nil {
		requests, err = home.ListKubeconfigRequests(ctx, namespaces...)
	}
	if err != nil && len(o.issuerNamespaces) > 0 {
		return nil, fmt.Errorf("listing the requests for kubeconfigs at home: %w", err)
	}
	return requests, nil
}

// judgeKubeconfigs returns the state of each request for a target, or nil if the requests are not known.
func judgeKubeconfigs(
	ctx context.Context, target *cli.Clients, requests cli.KubeconfigRequests, now time.Time,
) []kubeconfigStatus {
	if requests == nil {
		return nil
	}
	byNamespace := map[string]evidence{}
	read := func(namespace string) evidence {
		if _, isRead := byNamespace[namespace]; !isRead {
			byNamespace[namespace] = readEvidence(ctx, target, namespace)
		}
		return byNamespace[namespace]
	}
	kubeconfigs := []kubeconfigStatus{}
	for _, request := range requests[target.FleetTarget] {
		kubeconfigs = append(kubeconfigs, judgeKubeconfig(request, now, read))
	}
	sortByState(kubeconfigs)
	return kubeconfigs
}

// judgeWithoutTargets returns the state of each request for a target of this shard that has given no report.
func judgeWithoutTargets(
	fleet *cli.Fleet, results cli.FleetResults[clusterStatus], requests cli.KubeconfigRequests, now time.Time,
) (kubeconfigs []kubeconfigStatus) {
	reasons := map[string]string{}
	for target := range requests {
		name, err := cache.ParseObjectName(target)
		namespaces := fleet.Selection.Namespaces
		inNamespaces := slices.Contains(namespaces, name.Namespace) || slices.Contains(namespaces, "*")
		if err == nil && name.Namespace != "" && inNamespaces && fleet.Selection.Owns(name) {
			reasons[target] = "its target is not in the fleet"
		}
	}
	for _, result := range results {
		switch {
		case result.Paused:
			reasons[result.Target] = "its target is paused"
		case result.Report == nil:
			reasons[result.Target] = "its target did not answer"
		default:
			delete(reasons, result.Target)
		}
	}
	for target, reason := range reasons {
		unread := func(string) evidence { return evidence{missingBecause: reason} }
		for _, request := range requests[target] {
			kubeconfigs = append(kubeconfigs, judgeKubeconfig(request, now, unread))
		}
	}
	sortByState(kubeconfigs)
	return kubeconfigs
}

func sortByState(kubeconfigs []kubeconfigStatus) {
	slices.SortFunc(kubeconfigs, func(a, b kubeconfigStatus) int {
		byState := slices.Index(kubeconfigStates, a.State) - slices.Index(kubeconfigStates, b.State)
		return cmp.Or(byState, cmp.Compare(a.Request, b.Request))
	})
}

func judgeKubeconfig(request metav1.Object, now time.Time, read func(namespace string) evidence) kubeconfigStatus {
	get := func(name string) string { return tokenrequest.Annotation(request, name, tokenrequest.MaxValue) }
	renewAt, expiresAt := tokenrequest.Times(request)
	status := kubeconfigStatus{
		Request:        cache.MetaObjectToName(request).String(),
		Target:         get(issued.TargetAnnotation),
		ServiceAccount: get(tokenrequest.AccountAnnotation),
		Expires:        expiresAt.UTC(),
	}
	anchor, err := cache.ParseObjectName(get(issued.AnchorAnnotation))
	account, accountErr := cache.ParseObjectName(status.ServiceAccount)
	switch {
	case issued.AwaitsFirstToken(request) && accountErr == nil && account.Namespace != "":
		status.State, status.Reason = read(account.Namespace).judgeWait(cache.MetaObjectToName(request), account.Name)
	case err != nil || anchor.Namespace == "":
		status.State = stateUnfilled
	case !expiresAt.IsZero() && !expiresAt.After(now):
		status.State = stateExpired
	default:
		status.State, status.Reason = read(anchor.Namespace).judge(cache.MetaObjectToName(request), anchor.Name)
	}
	switch {
	case status.State != stateFresh:
	case expiresAt.IsZero():
		status.State, status.Reason = stateUnknown, "no expiry is recorded until the daemon has renewed it"
	case !renewAt.After(now):
		status.State = stateOverdue
	}
	return status
}

// evidence is what one namespace of a target shows of the tokens that were issued there.
type evidence struct {
	// anchors and accounts are by name.
	anchors, accounts map[string]metav1.Object
	// missingBecause is set if the namespace could not be read.
	missingBecause string
}

func readEvidence(ctx context.Context, target *cli.Clients, namespace string) evidence {
	list := func(resource, selector string) (map[string]metav1.Object, error) {
		objects := map[string]metav1.Object{}
		client := target.Metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(namespace)
		_, err := paging.Each(ctx, client.List, metav1.ListOptions{LabelSelector: selector},
			func(object *metav1.PartialObjectMetadata) {
				// The API server rejects the tokens of an object that a finalizer holds back.
				if object.DeletionTimestamp == nil {
					objects[object.Name] = object.DeepCopy()
				}
			})
		return objects, err
	}
	anchors, anchorsErr := list("secrets", issued.AnchorLabel)
	accounts, accountsErr := list("serviceaccounts", "")
	if err := cmp.Or(anchorsErr, accountsErr); err != nil {
		return evidence{missingBecause: fmt.Sprintf("the target's namespace %s cannot be read: %v", namespace, err)}
	}
	return evidence{anchors: anchors, accounts: accounts}
}

// judge returns stateFresh if the target still stands behind a request's token, and otherwise says why not.
func (e evidence) judge(request cache.ObjectName, anchorName string) (state kubeconfigState, reason string) {
	if e.missingBecause != "" {
		return stateUnknown, e.missingBecause
	}
	secret, exists := e.anchors[anchorName]
	if !exists {
		return stateRevoked, "its anchor is gone"
	}
	anchor := issued.AnchorOf(secret)
	if anchor.Request != request {
		return stateUnknown, "its anchor has been edited, or is another request's"
	}
	account, exists := e.accounts[anchor.Account.Name]
	if !exists {
		return stateRevoked, "its account is gone"
	}
	if !issued.Consents(account.GetAnnotations()[issued.ConsentAnnotation], request) {
		return stateRevoked, "its account no longer consents, but its token works until the daemon deletes its anchor"
	}
	return stateFresh, ""
}

// judgeWait says what a request waits for that has never been filled. It is unfilled if nothing stands in its way.
func (e evidence) judgeWait(request cache.ObjectName, accountName string) (state kubeconfigState, reason string) {
	account, exists := e.accounts[accountName]
	switch {
	case e.missingBecause != "":
		return stateWaiting, e.missingBecause
	case !exists:
		return stateWaiting, "its account does not exist"
	case !issued.Consents(account.GetAnnotations()[issued.ConsentAnnotation], request):
		return stateWaiting, "its account has not consented"
	}
	return stateUnfilled, ""
}
