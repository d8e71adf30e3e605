// Package kubeadmnode reads a kubeadm node, and takes it through the steps of a rotation: its files, its static pods
// and its kubelet. All paths are as the node sees them, and are looked up below a root directory, /proc included.
// The daemon must not import this package.
package kubeadmnode

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Where kubeadm puts things.
const (
	kubernetesDir     = "/etc/kubernetes"
	pkiDir            = kubernetesDir + "/pki"
	clusterCAFile     = pkiDir + "/ca.crt"
	manifestsDir      = kubernetesDir + "/manifests"
	kubeletKubeconfig = kubernetesDir + "/kubelet.conf"
	kubeletConfigFile = "/var/lib/kubelet/config.yaml"
	kubeadmFlagsFile  = "/var/lib/kubelet/kubeadm-flags.env"
	kubeletRootDir    = "/var/lib/kubelet"
	kubeletCertDir    = "/var/lib/kubelet/pki"
	podLogsDir        = "/var/log/pods"
)

// Node is one machine on which kubeadm has run.
type Node struct {
	root rootDir
	now  func() time.Time
	host host
}

// Open returns the node whose file system is at root. It fails if that is no kubeadm node, or may not be read.
func Open(root string) (*Node, error) {
	absolute, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	node := &Node{root: rootDir(absolute), now: time.Now, host: realHost{rootDir(absolute)}}
	if !slices.ContainsFunc([]string{kubeletKubeconfig, kubeadmFlagsFile}, node.root.mayExist) {
		return nil, fmt.Errorf("%s is not the root of a kubeadm node, since it has neither %s nor %s: "+
			"run this on a node, or give the node's file system as --root", root, kubeletKubeconfig, kubeadmFlagsFile)
	}
	_, err = node.root.read(kubeletKubeconfig)
	if errors.Is(err, fs.ErrPermission) || (absolute == "/" && os.Geteuid() > 0) {
		return nil, errors.New("only root may read a node's credentials: run this as root, such as with sudo")
	}
	return node, nil
}
