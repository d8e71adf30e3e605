package clusterca

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
)

// This file has what the phases change in the cluster's API. Each change is an edit of one value of a ConfigMap.

// valueEdit is such a change. It is done when edit leaves the value as it is.
type valueEdit struct {
	name cache.ObjectName
	key  string
	edit func(value string) (string, error)
}

// publishing returns work that makes some edits. A ConfigMap or a key that does not exist needs none.
func (r *Rotation) publishing(edits func() []valueEdit) *rotation.ClusterWork {
	// each returns the names of the ConfigMaps that need their edit.
	each := func(ctx context.Context, write bool) (pending []string, err error) {
		for _, e := range edits() {
			configMaps := r.Cluster.CoreV1().ConfigMaps(e.name.Namespace)
			configMap, err := configMaps.Get(ctx, e.name.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) || (err == nil && configMap.Data[e.key] == "") {
				continue
			} else if err != nil {
				return nil, err
			}
			edited, err := e.edit(configMap.Data[e.key])
			if err != nil {
				return nil, rotation.Refusal(fmt.Sprintf("%s, %s: %v: correct it", e.name, e.key, err))
			}
			if edited == configMap.Data[e.key] {
				continue
			}
			pending = append(pending, e.name.String())
			if write {
				configMap.Data[e.key] = edited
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

func (r *Rotation) addition() []valueEdit {
	edits := r.bundleEdits(func(bundle []byte) []byte { return pki.With(bundle, r.move.To) })
	if r.Record.Passed != string(nodestep.CleanUp) {
		edits = append(edits, kubeadmEdit(withStandIns))
	}
	return edits
}

func (r *Rotation) removal() []valueEdit {
	remove := func(bundle []byte) []byte { return pki.Without(bundle, r.move.From) }
	// The API servers only ever add to this ConfigMap, by which aggregated API servers verify their clients.
	return append(r.bundleEdits(remove), valueEdit{
		name: cache.NewObjectName(metav1.NamespaceSystem, inventory.AuthenticationConfigMap),
		key:  inventory.ClientCAKey,
		edit: func(value string) (string, error) { return string(remove([]byte(value))), nil },
	})
}

func (r *Rotation) tidying() []valueEdit { return []valueEdit{kubeadmEdit(withoutStandIns)} }

func kubeadmEdit(edit func(string) (string, error)) valueEdit {
	name := cache.NewObjectName(metav1.NamespaceSystem, rotation.KubeadmConfigMap)
	return valueEdit{name: name, key: rotation.KubeadmConfigKey, edit: edit}
}

// bundleEdits edits the CAs in the source of a credkeeper that publishes the root CA, and in cluster-info.
func (r *Rotation) bundleEdits(edit func([]byte) []byte) (edits []valueEdit) {
	if r.Source != nil {
		editValue := func(value string) (string, error) { return string(edit([]byte(value))), nil }
		edits = append(edits, valueEdit{name: r.Source.name, key: r.Source.key, edit: editValue})
		if r.Source.feedsClusterInfo {
			return edits // The daemon would take an edit back until its canary has passed. The gates wait for it.
		}
	}
	editKubeconfig := func(kubeconfig string) (string, error) {
		cas, err := clusterinfo.CAs(kubeconfig)
		// With no CA, a node that joins trusts the system's roots.
		if err != nil || len(cas) == 0 || cas[0] == "" {
			return kubeconfig, err
		}
		edited := string(edit([]byte(cas[0])))
		if edited == cas[0] {
			return kubeconfig, nil
		}
		return clusterinfo.WithCA(kubeconfig, edited)
	}
	return append(edits, valueEdit{name: clusterinfo.ObjectName(), key: clusterinfo.Key, edit: editKubeconfig})
}
