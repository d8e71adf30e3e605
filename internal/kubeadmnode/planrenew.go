package kubeadmnode

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file renews the kubelet's certificates. It asks the cluster for them as the kubelet does, so that a worker
// needs no CA's key.

func (r caRun) planRenew(ctx context.Context) error {
	outgoing := r.Outgoing(nodestep.Renew, r.report)
	if len(outgoing) == 0 {
		return nil
	}
	if lack := r.UnmetInFiles(nodestep.Trust, r.report); lack != "" {
		return fmt.Errorf("this node is not ready, since %s: run the step %s first", lack, nodestep.Trust)
	}
	if err := r.checkNoCopies(outgoing); err != nil {
		return err
	}
	config, err := r.KubeletClient()
	if err != nil {
		return err
	}
	kubelet := r.found.kubelet
	requester := requester{Node: r.Node, config: config, rotation: r.request.Rotation, signer: r.To, say: r.say}
	for _, file := range outgoing {
		switch {
		case file.Role == nodereport.KubeletClient:
			err = r.renewClient(ctx, requester, r.certificateIn(file))
		case file.Role == nodereport.KubeletServing:
			var certificate, key []byte
			earlier := r.certificateIn(file)
			certificate, key, err = requester.request(ctx, certificatesv1.KubeletServingSignerName, earlier)
			r.storeAsCurrent("server", certificate, key)
		case kubelet.usesStore() && file.Path == kubelet.settings.kubeconfig:
			err = r.referToStore()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkNoCopies fails if another kubeconfig has a kubelet's certificate that renewing the kubelet would not replace.
func (r caRun) checkNoCopies(outgoing []nodereport.File) error {
	kubelet := r.found.kubelet
	for _, file := range outgoing {
		if file.Role != nodereport.Kubeconfig || file.Path == kubelet.settings.kubeconfig {
			continue
		}
		referred := (&survey{root: r.root}).addKubeconfig(file.Path).clientFile
		if kubelet.client == nil || referred != kubelet.client.path {
			return fmt.Errorf("%s has a kubelet's certificate, and is not the kubelet's kubeconfig: "+
				"remove it, or have it refer to %s", file.Path, kubelet.settings.currentClientFile())
		}
	}
	return nil
}

// usesStore reports whether the kubelet takes its client certificate from the files that its own rotation writes.
func (k kubeletFiles) usesStore() bool {
	return k.client != nil && k.client.path == k.settings.currentClientFile()
}

func (r caRun) renewClient(ctx context.Context, requester requester, earlier *x509.Certificate) error {
	certificate, key, err := requester.request(ctx, certificatesv1.KubeAPIServerClientKubeletSignerName, earlier)
	if err != nil {
		return err
	}
	if !r.found.kubelet.usesStore() {
		return r.putCredential(r.found.kubelet.settings.kubeconfig, certificate, key)
	}
	r.storeAsCurrent("client", certificate, key)
	return r.referToStore()
}

// storeAsCurrent adds a certificate to the kubelet's store. Its name is unlike those that the kubelet gives, which is
// how a report tells that the kubelet does not have it until a restart.
func (r caRun) storeAsCurrent(use string, certificate, key []byte) {
	dir := r.found.kubelet.settings.certDir
	name := path.Join(dir, "kubelet-"+use+"-rotated-"+r.now().UTC().Format("2006-01-02-15-04-05.000")+".pem")
	r.edits.write(name, slices.Concat(certificate, key), privateMode)
	r.edits.link(path.Join(dir, "kubelet-"+use+"-current.pem"), name)
}

// referToStore takes the kubelet's first certificate out of its kubeconfig, where an old kubeadm has left it.
func (r caRun) referToStore() error {
	settings := r.found.kubelet.settings
	return r.edits.editKubeconfig(settings.kubeconfig, func(_ *api.Cluster, user *api.AuthInfo) error {
		user.ClientCertificate, user.ClientCertificateData = settings.currentClientFile(), nil
		user.ClientKey, user.ClientKeyData = settings.currentClientFile(), nil
		return nil
	})
}

// requester gets certificates from the cluster.
type requester struct {
	*Node
	config *rest.Config
	// rotation, if set, labels the CSRs, so that the driver approves them.
	rotation string
	// signer, if set, is the CA that must have signed.
	signer *x509.Certificate
	say    func(string)
}

// request returns a certificate with the names of an earlier certificate, and its new key, both in PEM.
func (q requester) request(
	ctx context.Context, signerName string, earlier *x509.Certificate,
) (certificate, key []byte, err error) {
	csrs, err := q.host.csrs(q.config)
	if err != nil {
		return nil, nil, err
	}
	wanted, key, err := q.newCSR(signerName, earlier)
	if err != nil {
		return nil, nil, err
	}
	var name string
	var refusal error
	err = await(ctx, patience, func() error {
		if name == "" {
			created, err := csrs.Create(ctx, wanted, metav1.CreateOptions{})
			if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
				refusal = fmt.Errorf("the cluster refuses to take a CSR: %w", err)
				return nil
			} else if err != nil {
				return err
			}
			name = created.Name
			q.say("waiting for the certificate of the CSR " + name)
		}
		csr, err := csrs.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if refusal = refusalOf(csr); refusal != nil {
			return nil
		}
		certificate = csr.Status.Certificate
		chain, err := parseCertificates(certificate)
		if err != nil {
			return fmt.Errorf("the CSR %s has no certificate: see that it is approved, "+
				"and that kube-controller-manager runs", name)
		}
		if q.signer != nil && !certfacts.Signed(q.signer, chain[0]) {
			refusal = fmt.Errorf("the CSR %s was signed by another CA than %s: "+
				"run the step %s on every control plane first", name, q.signer.Subject, nodestep.Sign)
		}
		return nil
	})
	return certificate, key, errors.Join(err, refusal)
}

func (q requester) newCSR(
	signerName string, earlier *x509.Certificate,
) (csr *certificatesv1.CertificateSigningRequest, key []byte, err error) {
	private, key, err := pki.NewKeyLike(earlier.PublicKey)
	if err != nil {
		return nil, nil, err
	}
	request, err := cert.MakeCSR(private, &earlier.Subject, earlier.DNSNames, earlier.IPAddresses)
	if err != nil {
		return nil, nil, err
	}
	use := certificatesv1.UsageClientAuth
	if signerName == certificatesv1.KubeletServingSignerName {
		use = certificatesv1.UsageServerAuth
	}
	csr = &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "credkeeper-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    request,
			SignerName: signerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, use},
		},
	}
	if q.rotation != "" {
		csr.Labels = map[string]string{nodestep.CSRLabel: q.rotation}
	}
	return csr, key, nil
}

func refusalOf(csr *certificatesv1.CertificateSigningRequest) error {
	for _, condition := range csr.Status.Conditions {
		if condition.Type == certificatesv1.CertificateDenied || condition.Type == certificatesv1.CertificateFailed {
			return fmt.Errorf("the CSR %s is %s: %s", csr.Name, condition.Type, condition.Message)
		}
	}
	return nil
}
