package node

import "fmt"

// This file makes what holds the old CA, or a certificate from it. Each helper also serves to mend what it has made.

// The callers of testdata/pods.yaml, testdata/immutable.yaml and testdata/virtual-ip.yaml, besides rereads.
const (
	legacyToken = "legacy-token"
	initCopy    = "init-copy"
	onW4        = "on-w4"
	rolled      = "rolled"
	notRolled   = "not-rolled"
	virtualIP   = "virtual-ip"
)

func (r *rotation) createHolders() {
	r.cp1.run(`kubectl apply -f test/node/testdata/pods.yaml
		cp test/node/testdata/virtual-ip.yaml /etc/kubernetes/manifests
		kubectl -n kube-public get configmap cluster-info -o jsonpath={.data.kubeconfig} > ~/discovery.conf`)
	r.copyAdminConf()
	r.storeToolKubeconfig()
	r.storeForeignKubeconfig()
	r.setCABundles("/etc/kubernetes/pki/ca.crt")
	r.issueRobotCertificate()
	r.approveServingCertificates(r.cp1, r.cp2, r.w3, r.w4)

	r.w3.awaitCalls(rereads, legacyToken, initCopy)
	r.w4.awaitCalls(onW4)
	r.cp1.awaitCalls(virtualIP)
}

// copyAdminConf copies admin.conf, as it is now, to the operator's ~/laptop.conf and to the Secret deployer.
func (r *rotation) copyAdminConf() {
	r.t.Helper()
	r.cp1.run(`cp /etc/kubernetes/admin.conf ~/laptop.conf
		kubectl create secret generic deployer --from-file=config=$HOME/laptop.conf --dry-run=client -o yaml | kubectl apply -f -`)
}

// storeToolKubeconfig puts in the ConfigMap tool a kubeconfig with no credential, and the CAs that cp1 trusts now.
func (r *rotation) storeToolKubeconfig() {
	r.t.Helper()
	r.cp1.run(`tool() { kubectl --kubeconfig ~/tool.conf config "$@"; }
		tool set-cluster here --server https://192.0.2.254:6443 --certificate-authority /etc/kubernetes/pki/ca.crt --embed-certs
		tool set-credentials tool
		tool set-context here --cluster here --user tool
		tool use-context here
		kubectl create configmap tool --from-file=config=$HOME/tool.conf --dry-run=client -o yaml | kubectl apply -f -`)
}

// storeForeignKubeconfig puts in the Secret other-cluster the admin.conf of a kubeadm cluster that does not exist.
// Its CA and its user have the same names as ours.
func (r *rotation) storeForeignKubeconfig() {
	r.t.Helper()
	r.cp1.run(`flags=(--cert-dir ~/other --kubernetes-version "$(kubeadm version -o short)")
		kubeadm init phase certs ca "${flags[@]}"
		kubeadm init phase kubeconfig admin "${flags[@]}" --kubeconfig-dir ~/other --control-plane-endpoint 192.0.2.200:6443
		kubectl create secret generic other-cluster --from-file=config=$HOME/other/admin.conf`)
}

// setCABundles gives a webhook, a CRD and an APIService the CAs of a file on cp1.
func (r *rotation) setCABundles(path string) {
	r.t.Helper()
	r.cp1.run(fmt.Sprintf(`sed "s,: CA_BUNDLE,: $(base64 -w0 %s)," test/node/testdata/ca-bundles.yaml | kubectl apply -f -`, path))
}

// callAsRobot calls the API server with the certificate that issueRobotCertificate got last.
const callAsRobot = "curl -fsS --cacert /etc/kubernetes/pki/ca.crt --cert ~/robot.crt --key ~/robot.key https://192.0.2.254:6443/api"

// issueRobotCertificate gets a client certificate for the user robot by the CSR of that name, and uses it.
func (r *rotation) issueRobotCertificate() {
	r.t.Helper()
	r.cp1.run(`request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ~/robot.key -subj /CN=robot | base64 -w0)
		jq -n --arg request "$request" '{apiVersion: "certificates.k8s.io/v1", kind: "CertificateSigningRequest", metadata: {name: "robot"},
			spec: {$request, signerName: "kubernetes.io/kube-apiserver-client", usages: ["client auth"]}}' | kubectl create -f -
		kubectl certificate approve robot`)
	r.cp1.await("kubectl get csr robot -o jsonpath={.status.certificate} | base64 -d > ~/robot.crt && test -s ~/robot.crt")
	r.cp1.run(callAsRobot)
}

// approveServingCertificates approves kubelets' requests for serving certificates, until these nodes have theirs.
func (r *rotation) approveServingCertificates(nodes ...*node) {
	r.t.Helper()
	for _, n := range nodes {
		r.cp1.await(`kubectl get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving -o json |
				jq -r '.items[] | select(.status.conditions == null).metadata.name' | xargs -r kubectl certificate approve
			test -L ` + n.home() + "/var/lib/kubelet/pki/kubelet-server-current.pem")
	}
}
