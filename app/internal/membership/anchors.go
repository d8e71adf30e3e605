package membership

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/issued"
)

const anchorKind = "anchor"

var secretsResource = corev1.SchemeGroupVersion.WithResource("secrets")

// issuerOf identifies the membership under which an anchor was made, by its value of joinedLabel.
func issuerOf(anchor metav1.Object) string {
	a := issued.AnchorOf(anchor)
	return labelValueOf(a.Home, a.Target)
}

// anchorsAccount reports whether an anchor is for a credential by which some home reaches the target as m.Account.
func (m *Membership) anchorsAccount(anchor metav1.Object) bool {
	a := issued.AnchorOf(anchor)
	return a.IsOwn() && a.Account == m.Account
}

// RemoveAnchorsOutside revokes the kubeconfigs that this home has issued for the target's accounts, except in the
// given namespaces, where "*" stands for all. The daemon cannot revoke in a namespace in which it has lost its role.
func (m *Membership) RemoveAnchorsOutside(ctx context.Context, namespaces []string) error {
	keep := func(anchor metav1.Object) bool {
		isAllowed := slices.Contains(namespaces, "*") || slices.Contains(namespaces, anchor.GetNamespace())
		return issuerOf(anchor) != m.labelValue || isAllowed
	}
	return m.removeMatching(ctx, secretsResource, anchorKind, issued.AnchorLabel, keep)
}

// RemoveSupersededAnchors revokes the account's tokens from an earlier Secret at home, or from before a reissue.
// Call it once the Secret holds a token that works.
func (m *Membership) RemoveSupersededAnchors(ctx context.Context) error {
	// The Secret is read after the anchors, so it accounts for any anchor that the daemon has just made.
	anchors, err := m.list(ctx, secretsResource, m.Account.Namespace, issued.AnchorLabel)
	if err != nil {
		return err
	}
	secret, exists, err := Find(ctx, m, m.Home.Core.Secrets(m.Secret.Namespace), SecretKind, m.Secret)
	if err != nil {
		return err
	}
	needed := sets.New[string]()
	if exists {
		needed.Insert(m.AnchorFor(secret).Name().String())
		// A dry run has not replaced the token, as the run that it describes would have.
		if !m.Changes.DryRun {
			needed.Insert(secret.Annotations[issued.AnchorAnnotation])
		}
	}
	superseded := slices.DeleteFunc(anchors, func(anchor metav1.Object) bool {
		isOurs := m.anchorsAccount(anchor) && issuerOf(anchor) == m.labelValue
		return !isOurs || needed.Has(issued.AnchorOf(anchor).Name().String())
	})
	return m.removeAll(ctx, secretsResource, anchorKind, superseded)
}

// RemoveAnchorsOfFormerHomes revokes all that was issued by the home that made the account's namespace, and by any
// other home that has held a token of the account. A home that reaches the cluster in another way keeps its anchors.
//
// It looks again after a pause, since a daemon that still runs at a former home makes its anchors again at once.
// It can, because the API server accepts a token for some seconds after the deletion of its anchor.
func (m *Membership) RemoveAnchorsOfFormerHomes(
	ctx context.Context, namespace *corev1.Namespace, pause time.Duration,
) error {
	anchors, err := m.list(ctx, secretsResource, metav1.NamespaceAll, issued.AnchorLabel)
	if err != nil {
		return err
	}
	former := sets.New(namespace.Labels[joinedLabel])
	for _, anchor := range anchors {
		if m.anchorsAccount(anchor) {
			former.Insert(issuerOf(anchor))
		}
	}
	former.Delete(m.labelValue)

	var ofAccount, ofOthers []metav1.Object
	for _, anchor := range anchors {
		switch {
		case !former.Has(issuerOf(anchor)):
		case m.anchorsAccount(anchor):
			ofAccount = append(ofAccount, anchor)
		default:
			ofOthers = append(ofOthers, anchor)
		}
	}
	// The account's anchors go last, since they tell a later run which homes are former.
	if err := m.removeAll(ctx, secretsResource, anchorKind, ofOthers); err != nil {
		return err
	}
	err = m.removeAll(ctx, secretsResource, anchorKind, ofAccount)
	if err != nil || m.Changes.DryRun || len(ofAccount)+len(ofOthers) == 0 {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
	}
	return m.checkNoAnchorsOf(ctx, former)
}

// checkNoAnchorsOf fails if the target has a valid anchor from one of some memberships. See issuerOf.
func (m *Membership) checkNoAnchorsOf(ctx context.Context, issuers sets.Set[string]) error {
	anchors, err := m.list(ctx, secretsResource, metav1.NamespaceAll, issued.AnchorLabel)
	if err != nil {
		return err
	}
	for _, anchor := range anchors {
		if issuers.Has(issuerOf(anchor)) && anchor.GetDeletionTimestamp() == nil {
			return fmt.Errorf("the anchor %s is back, so the former home's daemon still runs and is not revoked: "+
				"stop that daemon or delete the target's Secret there, and run join with --adopt again",
				cache.MetaObjectToName(anchor))
		}
	}
	return nil
}
