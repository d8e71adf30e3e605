package rotation

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// approveRequests approves the CSRs that a node's step makes, for as long as that step runs.
// The label only finds them. Since a node can label any request, each must also ask for no more than the node's own
// name and addresses.
func (r *Runner) approveRequests(ctx context.Context, node *Node) {
	csrs := r.cluster.CertificatesV1().CertificateSigningRequests()
	labelled := metav1.ListOptions{LabelSelector: nodestep.CSRLabel + "=" + r.record.ID}
	passedOver := sets.New[string]()
	for pause(ctx, pollInterval) == nil {
		list, err := csrs.List(ctx, labelled)
		if err != nil {
			continue // The step gives up after a while, and names its request.
		}
		for _, csr := range list.Items {
			isOpen := len(csr.Status.Conditions) == 0 && !passedOver.Has(csr.Name)
			if !isOpen || csr.Spec.Username != "system:node:"+node.Name {
				continue
			}
			err := checkRequest(&csr, node)
			if err == nil {
				csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{
					Type:    certificatesv1.CertificateApproved,
					Status:  corev1.ConditionTrue,
					Reason:  "CredkeeperRotation",
					Message: "The rotation of the cluster's CA has asked the node for this request.",
				}}
				_, err = csrs.UpdateApproval(ctx, csr.Name, &csr, metav1.UpdateOptions{})
				if !apierrors.IsForbidden(err) {
					continue
				}
			}
			passedOver.Insert(csr.Name)
			r.line(string(nodestep.Renew), node.Name, fmt.Sprintf(
				"its CSR was not approved (%v). If it is right, run: kubectl certificate approve %s", err, csr.Name))
		}
	}
}

// checkRequest fails unless a CSR asks for a certificate that a node's kubelet may have.
func checkRequest(csr *certificatesv1.CertificateSigningRequest, node *Node) error {
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil {
		return errors.New("it holds no request")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return err
	}
	subject := request.Subject
	if subject.CommonName != "system:node:"+node.Name || !slices.Equal(subject.Organization, []string{"system:nodes"}) {
		return fmt.Errorf("it is for %s", subject)
	}
	names := slices.Concat(request.DNSNames, request.EmailAddresses)
	for _, address := range request.IPAddresses {
		names = append(names, address.String())
	}
	for _, uri := range request.URIs {
		names = append(names, uri.String())
	}
	var allowed []string
	switch csr.Spec.SignerName {
	case certificatesv1.KubeAPIServerClientKubeletSignerName:
	case certificatesv1.KubeletServingSignerName:
		allowed = node.Addresses
	default:
		return fmt.Errorf("it is for the signer %s", csr.Spec.SignerName)
	}
	for _, name := range names {
		if !slices.Contains(allowed, name) {
			return fmt.Errorf("it names %s, which is not an address of the Node", name)
		}
	}
	return nil
}
