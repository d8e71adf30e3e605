package membership

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
)

const notOurs = "exists, and is not from a join under this name and home"

// Client is the part of a typed client that Find and Ensure use.
type Client[O cluster.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (O, error)
	Create(context.Context, O, metav1.CreateOptions) (O, error)
	Update(context.Context, O, metav1.UpdateOptions) (O, error)
}

// ObjectMeta returns the metadata for a new object.
func ObjectMeta(name cache.ObjectName) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}
}

// Find returns one of the membership's objects, or nil if it does not exist.
// It fails if an object of that name exists and is not the membership's.
func Find[O cluster.Object](ctx context.Context, m *Membership, client Client[O], kind string, name cache.ObjectName) (
	object O, exists bool, err error,
) {
	var none O
	object, err = client.Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return none, false, nil
	case err != nil:
		return none, false, fmt.Errorf("reading the %s %s: %w", kind, name, err)
	case object.GetLabels()[joinedLabel] == "":
		return none, false, fmt.Errorf("the %s %s %s, nor from any other: choose another name", kind, name, notOurs)
	case !m.IsOwn(object) && !m.Adopt:
		return none, false, fmt.Errorf("the %s %s %s: if this home replaces the home that joined the cluster, "+
			"run join with --adopt first, and otherwise choose another name", kind, name, notOurs)
	}
	return object, true, nil
}

// Ensure applies set to the object that has blank's name, and writes it if that changes anything.
// If there is no such object, it applies set to blank and creates that.
func Ensure[O cluster.Object](
	ctx context.Context, m *Membership, client Client[O], kind string, blank O, set func(O),
) error {
	name := cache.MetaObjectToName(blank)
	object, exists, err := Find(ctx, m, client, kind, name)
	if err != nil {
		return err
	}
	wrap := func(_ O, err error) error {
		if err != nil {
			return fmt.Errorf("writing the %s %s: %w", kind, name, err)
		}
		return nil
	}
	if !exists {
		m.Claim(blank)
		set(blank)
		return m.Changes.Make("created", kind, name, func() error {
			return wrap(client.Create(ctx, blank, metav1.CreateOptions{FieldManager: cluster.FieldManager}))
		})
	}
	before := object.DeepCopyObject()
	m.Claim(object)
	set(object)
	if equality.Semantic.DeepEqual(before, object) {
		m.Changes.Print("unchanged", kind, name)
		return nil
	}
	return m.Changes.Make("updated", kind, name, func() error {
		return wrap(client.Update(ctx, object, metav1.UpdateOptions{FieldManager: cluster.FieldManager}))
	})
}
