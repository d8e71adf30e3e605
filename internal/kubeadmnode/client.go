package kubeadmnode

import (
	"fmt"
	"path"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/kubeconfig"
)

// KubeletClient returns the configuration of a client that calls the API server as the node's kubelet does.
func (n *Node) KubeletClient() (*rest.Config, error) {
	running, _ := n.readProcesses() // Without them, the kubelet's flags come from its files.
	settings := (&survey{root: n.root}).readKubeletSettings(running.kubelet())
	config, err := n.loadKubeletClient(settings)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", settings.kubeconfig, err)
	}
	return config, nil
}

func (n *Node) loadKubeletClient(settings kubeletSettings) (*rest.Config, error) {
	text, err := n.root.read(settings.kubeconfig)
	if err != nil {
		return nil, err
	}
	config, err := kubeconfig.DecodeFile("it", text.content)
	if err != nil {
		return nil, err
	}
	cluster, user, err := entriesInUse(config)
	if err != nil {
		return nil, err
	}
	// On an old cluster the kubeconfig embeds the first certificate, which may have expired long ago.
	if settings.rotatesClient && n.root.mayExist(settings.currentClientFile()) {
		user.ClientCertificate = settings.currentClientFile()
		user.ClientKey = settings.currentClientFile()
		user.ClientCertificateData = nil
		user.ClientKeyData = nil
	}
	for _, reference := range []struct {
		what string
		path *string
		data *[]byte
	}{
		{"CA", &cluster.CertificateAuthority, &cluster.CertificateAuthorityData},
		{"client certificate", &user.ClientCertificate, &user.ClientCertificateData},
		{"client key", &user.ClientKey, &user.ClientKeyData},
	} {
		if *reference.path == "" || len(*reference.data) > 0 {
			continue
		}
		referred, err := n.root.read(absolute(path.Dir(settings.kubeconfig), *reference.path))
		if err != nil {
			return nil, fmt.Errorf("its %s: %w", reference.what, err)
		}
		// The local path is handed on, so that the file is read and checked like any kubeconfig's.
		*reference.path = n.root.local(referred.target)
	}
	if user.TokenFile != "" {
		user.TokenFile = n.root.local(n.root.target(absolute(path.Dir(settings.kubeconfig), user.TokenFile)))
	}
	return kubeconfig.ClientConfigOf(config)
}
