package clusterca

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/clusterinfo"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// This file has what the phases change in the cluster's API.

func (r *Rotation) addition() []kind.ValueEdit {
	edits := r.bundleEdits(func(bundle []byte) []byte { return pki.With(bundle, r.To.Certificate) })
	if r.Record.Passed != string(nodestep.CleanUp) {
		edits = append(edits, kubeadmEdit(withStandIns))
	}
	return edits
}

func (r *Rotation) removal() []kind.ValueEdit {
	remove := func(bundle []byte) []byte { return pki.Without(bundle, r.From.Certificate) }
	return append(r.bundleEdits(remove), r.DropFromAuthentication(inventory.ClientCAKey))
}

func (r *Rotation) tidying() []kind.ValueEdit { return []kind.ValueEdit{kubeadmEdit(withoutStandIns)} }

func kubeadmEdit(edit func(string) (string, error)) kind.ValueEdit {
	name := cache.NewObjectName(metav1.NamespaceSystem, rotation.KubeadmConfigMap)
	return kind.ValueEdit{Name: name, Key: rotation.KubeadmConfigKey, Edit: edit}
}

// bundleEdits edits the CAs in the source of a credkeeper that publishes the root CA, and in cluster-info.
func (r *Rotation) bundleEdits(edit func([]byte) []byte) (edits []kind.ValueEdit) {
	if r.source != nil {
		editValue := func(value string) (string, error) { return string(edit([]byte(value))), nil }
		edits = append(edits, kind.ValueEdit{Name: r.source.name, Key: r.source.key, Edit: editValue})
		if r.source.feedsClusterInfo {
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
	return append(edits, kind.ValueEdit{Name: clusterinfo.ObjectName(), Key: clusterinfo.Key, Edit: editKubeconfig})
}
