// Package membership is what the subcommands join and leave share: the objects that make a cluster a target of one
// home's fleet, and how to find, write and delete them.
//
// At home there is a Secret. In the target there are a namespace, a ServiceAccount, and its roles and bindings.
// All of those carry a label that is unique to the membership, and no object without it is changed or deleted.
// The target also has an anchor for each issued kubeconfig, which names its home and its target by itself.
package membership

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/rbac"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
)

// joinedLabel marks the objects of one membership. It is in users' clusters, so its name and value must never change.
const joinedLabel = targets.JoinedLabel

// SecretKind is what the output calls the Secret at home. Every other object is in the target.
const SecretKind = "Secret at home"

// Membership is one cluster's place in one home's fleet.
type Membership struct {
	Home, Target *cli.Clients
	// HomeID is the UID of home's namespace kube-system, which tells this home from others.
	HomeID types.UID
	// Secret is at home, and Account is in the target.
	Secret, Account cache.ObjectName
	Changes         cli.Changes
	// Adopt has the objects of another home's join under this name count as the membership's own.
	Adopt bool

	// labelValue is the value of joinedLabel.
	labelValue string
}

// AccountOf returns the ServiceAccount of the cluster that joins under a name.
// It has a namespace of its own, since it may issue tokens for every account in its namespace.
func AccountOf(name string) cache.ObjectName {
	return cache.NewObjectName("credkeeper-"+name, "credkeeper")
}

func newMembership(ctx context.Context, home, target *cli.Clients, secret cache.ObjectName, changes cli.Changes) (
	*Membership, error,
) {
	system, err := home.Core.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("reading home's namespace kube-system, whose UID identifies this home: %w", err)
	}
	return &Membership{
		Home:       home,
		Target:     target,
		HomeID:     system.UID,
		Secret:     secret,
		Account:    AccountOf(secret.Name),
		Changes:    changes,
		labelValue: labelValueOf(system.UID, secret.String()),
	}, nil
}

// labelValueOf returns the value of joinedLabel for a home, and the name of the target's Secret there.
func labelValueOf(home types.UID, secret string) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%s %s", home, secret))
	return fmt.Sprintf("%x", digest[:16])
}

// IsOwn reports whether an object is from a join under this name and home.
func (m *Membership) IsOwn(object metav1.Object) bool {
	return object.GetLabels()[joinedLabel] == m.labelValue
}

// Claim labels an object as the membership's own. It writes nothing.
func (m *Membership) Claim(object metav1.Object) {
	object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{joinedLabel: m.labelValue}))
}

// AnchorFor returns the anchor to which the next token in the Secret at home must be bound.
// The daemon arrives at the same anchor, so that all tokens of the Secret are revoked together.
func (m *Membership) AnchorFor(secret *corev1.Secret) issued.Anchor {
	return issued.Anchor{
		Home:       m.HomeID,
		Request:    m.Secret,
		RequestUID: secret.UID,
		Target:     m.Secret.String(),
		Account:    m.Account,
		Generation: issued.GenerationFor(secret),
	}
}

// RoleName returns the name of both the role and the binding of a grant.
func (m *Membership) RoleName(grant rbac.Grant) cache.ObjectName {
	return cache.NewObjectName(grant.Namespace, m.Account.Namespace+":"+grant.Purpose)
}

// FindSecretAndNamespace returns the Secret at home and the account's namespace in the target, each nil if it does
// not exist. join makes the namespace first and leave deletes it last, so a Secret without the namespace is an error,
// unless Adopt is set: the Secret may be for another cluster.
func (m *Membership) FindSecretAndNamespace(ctx context.Context) (*corev1.Secret, *corev1.Namespace, error) {
	secret, hasSecret, secretErr := Find(ctx, m, m.Home.Core.Secrets(m.Secret.Namespace), SecretKind, m.Secret)
	namespaceName := cache.ObjectName{Name: m.Account.Namespace}
	namespace, hasNamespace, namespaceErr := Find(ctx, m, m.Target.Core.Namespaces(), "Namespace", namespaceName)
	if err := errors.Join(secretErr, namespaceErr); err != nil {
		return nil, nil, err
	}
	if hasSecret && !hasNamespace && !m.Adopt {
		return nil, nil, fmt.Errorf("the target has no namespace %s, so it may be another cluster: check "+
			"--target-kubeconfig, or if the cluster has been rebuilt, run join with --adopt first", namespaceName)
	}
	return secret, namespace, nil
}
