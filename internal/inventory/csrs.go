package inventory

import (
	"context"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certificatesv1client "k8s.io/client-go/kubernetes/typed/certificates/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// readCSRs lists the certificates that the cluster has issued in the last hour. Kubernetes deletes older CSRs.
func (inv *Inventory) readCSRs(ctx context.Context) error {
	client, err := certificatesv1client.NewForConfig(inv.clients.Config)
	if err != nil {
		return err
	}
	list := client.CertificateSigningRequests().List
	_, err = paging.Each(ctx, list, metav1.ListOptions{}, func(csr *certificatesv1.CertificateSigningRequest) {
		chain := bundle.Read(string(csr.Status.Certificate))
		if chain == nil {
			return
		}
		if certificate, isOwn := inv.judgeChain(chain.Certificates); isOwn {
			certificate.Stored = csr.CreationTimestamp.Time
			inv.add(CSRs, "csr/"+csr.Name, certificateCredential(certificate))
		}
	})
	return err
}
