package kubeadmnode

import (
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// fileFlag is a flag by which a program of the control plane names a file.
type fileFlag struct {
	name string
	role nodereport.Role
	// readOnce is set if the program reads the file only at its start.
	readOnce bool
	// keyFlag names the key of a certificate that a rotation replaces.
	keyFlag string
}

const kubeletCAFlag = "kubelet-certificate-authority"

// controlPlaneFlags has the flags of kubeadm's own static pods, by the name of the pod and of its container.
var controlPlaneFlags = map[string][]fileFlag{
	"kube-apiserver": {
		{name: "client-ca-file", role: nodereport.ClusterCA},
		{name: "requestheader-client-ca-file", role: nodereport.OtherPKI},
		{name: "tls-cert-file", role: nodereport.OtherPKI, keyFlag: "tls-private-key-file"},
		{name: "tls-sni-cert-key", role: nodereport.OtherPKI},
		{name: "kubelet-client-certificate", role: nodereport.OtherPKI, keyFlag: "kubelet-client-key"},
		{name: "proxy-client-cert-file", role: nodereport.OtherPKI, keyFlag: "proxy-client-key-file"},
		{name: "etcd-certfile", role: nodereport.OtherPKI, keyFlag: "etcd-keyfile"},
		{name: "etcd-cafile", role: nodereport.OtherPKI, readOnce: true},
		{name: kubeletCAFlag, role: nodereport.OtherPKI, readOnce: true},
		{name: nodestep.VerifyingKeyFlag, role: nodereport.ServiceAccountKey, readOnce: true},
		{name: nodestep.SigningKeyFlag, role: nodereport.ServiceAccountKey, readOnce: true},
	},
	"kube-controller-manager": append([]fileFlag{
		signerFlag("cluster-signing-"),
		signerFlag("cluster-signing-kubelet-client-"),
		signerFlag("cluster-signing-kubelet-serving-"),
		signerFlag("cluster-signing-kube-apiserver-client-"),
		signerFlag("cluster-signing-legacy-unknown-"),
		{name: "root-ca-file", role: nodereport.OtherPKI, readOnce: true},
		{name: nodestep.LegacySigningKeyFlag, role: nodereport.ServiceAccountKey, readOnce: true},
	}, apiClientFlags...),
	"kube-scheduler": apiClientFlags,
	"etcd": {
		{name: "cert-file", role: nodereport.OtherPKI, keyFlag: "key-file"},
		{name: "peer-cert-file", role: nodereport.OtherPKI, keyFlag: "peer-key-file"},
		{name: "client-cert-file", role: nodereport.OtherPKI, keyFlag: "client-key-file"},
		{name: "peer-client-cert-file", role: nodereport.OtherPKI, keyFlag: "peer-client-key-file"},
		{name: "trusted-ca-file", role: nodereport.OtherPKI, readOnce: true},
		{name: "peer-trusted-ca-file", role: nodereport.OtherPKI, readOnce: true},
	},
}

// apiClientFlags are those that kube-controller-manager and kube-scheduler share.
var apiClientFlags = []fileFlag{
	{name: "kubeconfig", role: nodereport.Kubeconfig, readOnce: true},
	{name: "authentication-kubeconfig", role: nodereport.Kubeconfig, readOnce: true},
	{name: "authorization-kubeconfig", role: nodereport.Kubeconfig, readOnce: true},
	{name: "client-ca-file", role: nodereport.OtherPKI},
	{name: "requestheader-client-ca-file", role: nodereport.OtherPKI},
	{name: "tls-cert-file", role: nodereport.OtherPKI, keyFlag: "tls-private-key-file"},
}

// signerFlag returns the flag for one of kube-controller-manager's signing certificates.
func signerFlag(prefix string) fileFlag {
	return fileFlag{name: prefix + "cert-file", role: nodereport.OtherPKI, keyFlag: prefix + "key-file"}
}
