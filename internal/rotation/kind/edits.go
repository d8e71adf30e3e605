package kind

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
)

// This file has what the phases change in the cluster's API. Each change is an edit of one value of a ConfigMap.

// ValueEdit is such a change. It is done when Edit leaves the value as it is.
type ValueEdit struct {
	Name cache.ObjectName
	Key  string
	Edit func(value string) (string, error)
}

// Editing returns work that makes some edits. A ConfigMap or a key that does not exist needs none.
func (r *Run) Editing(edits func() []ValueEdit) *rotation.ClusterWork {
	// each returns the names of the ConfigMaps that need their edit.
	each := func(ctx context.Context, write bool) (pending []string, err error) {
		for _, e := range edits() {
			configMaps := r.Cluster.CoreV1().ConfigMaps(e.Name.Namespace)
			configMap, err := configMaps.Get(ctx, e.Name.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) || (err == nil && configMap.Data[e.Key] == "") {
				continue
			} else if err != nil {
				return nil, err
			}
			edited, err := e.Edit(configMap.Data[e.Key])
			if err != nil {
				return nil, rotation.Refusal(fmt.Sprintf("%s, %s: %v: correct it", e.Name, e.Key, err))
			}
			if edited == configMap.Data[e.Key] {
				continue
			}
			pending = append(pending, e.Name.String())
			if write {
				configMap.Data[e.Key] = edited
				_, err = configMaps.Update(ctx, configMap, metav1.UpdateOptions{FieldManager: cluster.FieldManager})
			}
			if err != nil {
				return nil, err
			}
		}
		return pending, nil
	}
	return &rotation.ClusterWork{
		Unmet: func(ctx context.Context) (string, error) {
			pending, err := each(ctx, false)
			if len(pending) == 0 {
				return "", err
			}
			return "to edit: " + strings.Join(pending, ", "), err
		},
		Do: func(ctx context.Context) error {
			_, err := each(ctx, true)
			return err
		},
	}
}

// DropFromAuthentication removes the outgoing CA from one key of the ConfigMap by which aggregated API servers verify
// their clients. The API servers only ever add to that ConfigMap.
func (r *Run) DropFromAuthentication(key string) ValueEdit {
	return ValueEdit{
		Name: cache.NewObjectName(metav1.NamespaceSystem, inventory.AuthenticationConfigMap),
		Key:  key,
		Edit: func(value string) (string, error) { return string(pki.Without([]byte(value), r.From.Certificate)), nil },
	}
}
