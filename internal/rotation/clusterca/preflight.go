package clusterca

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// Present implements kind.Rotation.
func (r *Rotation) Present(ctx context.Context, nodes []*rotation.Node) (pki.Root, error) {
	configMaps := r.Cluster.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	published, err := configMaps.Get(ctx, bundle.ConfigMapName, metav1.GetOptions{})
	if err != nil {
		return pki.Root{}, fmt.Errorf("reading the root CA: %w", err)
	}
	cas := cmp.Or(bundle.Read(published.Data[bundle.ConfigMapKey]), &bundle.Bundle{}).Certificates
	present, err := kind.Agreed(nodes, func(report *nodereport.Report) (pki.Root, error) {
		ca, err := caOf(report, cas)
		if err != nil {
			return pki.Root{}, err
		}
		return pki.RootOfCA(ca), nil
	})
	errs := []error{err}
	for _, node := range nodes {
		if !node.ControlPlane {
			errs = append(errs, checkWorker(node))
		}
	}
	return present, errors.Join(errs...)
}

// checkWorker fails for a worker with a CA's key. It would refuse the drop, since no worker gets the new key.
func checkWorker(node *rotation.Node) error {
	if node.Report == nil || node.Report.CAKey == "" {
		return nil
	}
	return fmt.Errorf("%s: it is a worker, and has %s: remove that file, or label the node as a control plane",
		node.Name, nodestep.CAKeyFile)
}

func caOf(report *nodereport.Report, published []*x509.Certificate) (*x509.Certificate, error) {
	if report.CAKey == "" {
		return nil, fmt.Errorf("it has no key in %s, as with an external CA: "+
			"put the key there, or have whoever runs that CA rotate it", nodestep.CAKeyFile)
	}
	at := slices.IndexFunc(published, func(ca *x509.Certificate) bool { return certfacts.Key(ca) == report.CAKey })
	if at < 0 {
		return nil, fmt.Errorf("its %s is the key of no CA in kube-system/%s: restore the right key",
			nodestep.CAKeyFile, bundle.ConfigMapName)
	}
	if nodestep.AccountKey.KeyIn(report) == report.CAKey {
		return nil, errors.New("it signs service-account tokens with the CA's key: give them a key of their own first")
	}
	move := nodestep.Move{From: published[at], To: published[at]}
	if len(move.Signers(report)) == 0 {
		return nil, errors.New("its kube-controller-manager does not sign with " + nodestep.CAFile +
			", so the kubelets could not be renewed: give it --cluster-signing-cert-file")
	}
	return published[at], checkUses(move, report)
}

// checkUses fails if the CA also serves etcd or the front proxy, whose other ends the rotation does not reach.
func checkUses(move nodestep.Move, report *nodereport.Report) error {
	otherUses := []string{"etcd-", "proxy-client-", "requestheader-", "cert-file", "peer-", "trusted-ca-file"}
	for _, file := range report.Files {
		for _, flag := range file.Flags {
			isOtherUse := slices.ContainsFunc(otherUses, func(use string) bool { return strings.HasPrefix(flag, use) })
			if isOtherUse && move.Concerns(file) {
				return fmt.Errorf("its --%s, %s, depends on the cluster's CA too: "+
					"give etcd and the front proxy CAs of their own first", flag, file.Path)
			}
		}
	}
	return nil
}
