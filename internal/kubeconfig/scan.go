package kubeconfig

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/internal/files"
)

// Access is one way in which a kubeconfig reaches a cluster: a context, or a cluster or user that no context names.
// It has no private key.
type Access struct {
	// Current is set for the current context, or for the cluster of a kubeconfig that has only one.
	Current bool
	Server  string
	// CA and Certificate are PEM.
	CA, Certificate []byte
	Token           string
}

// Accesses reads a kubeconfig that someone other than the operator wrote. It opens no file.
func Accesses(content []byte) ([]Access, error) {
	if err := checkSize(content); err != nil {
		return nil, err
	}
	config, err := decode("it", content)
	if err != nil {
		return nil, err
	}
	return accessesOf(config), nil
}

// FileAccesses reads one of the operator's kubeconfigs, with the CAs, certificates and tokens in the files that it
// refers to. If such a file cannot be read, it returns the rest with an error.
func FileAccesses(path string) ([]Access, error) {
	config, err := parse(path)
	if err != nil {
		return nil, err
	}
	if len(config.Clusters) == 0 {
		return nil, fmt.Errorf("%s is empty or has no cluster: name a complete kubeconfig", path)
	}
	var errs []error
	l := &loader{}
	for _, cluster := range config.Clusters {
		errs = append(errs, l.inline(&cluster.CertificateAuthority, &cluster.CertificateAuthorityData))
	}
	for _, user := range config.AuthInfos {
		user.ClientKey = "" // The key is not needed, and may be readable only by its owner.
		errs = append(errs, l.inlineUser(user))
	}
	return accessesOf(config), errors.Join(errs...)
}

func accessesOf(config *api.Config) (accesses []Access) {
	add := func(current bool, cluster *api.Cluster, user *api.AuthInfo) {
		var access Access
		if cluster != nil {
			access.Current = current || len(config.Clusters) == 1
			access.Server = cluster.Server
			access.CA = files.Text(cluster.CertificateAuthorityData)
		}
		if user != nil {
			access.Certificate = files.Text(user.ClientCertificateData)
			access.Token = user.Token
		}
		accesses = append(accesses, access)
	}
	clusters, users := maps.Clone(config.Clusters), maps.Clone(config.AuthInfos)
	for _, name := range slices.Sorted(maps.Keys(config.Contexts)) {
		context := config.Contexts[name]
		add(name == config.CurrentContext, config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo])
		delete(clusters, context.Cluster)
		delete(users, context.AuthInfo)
	}
	for _, name := range slices.Sorted(maps.Keys(clusters)) {
		add(false, clusters[name], nil)
	}
	for _, name := range slices.Sorted(maps.Keys(users)) {
		add(false, nil, users[name])
	}
	return accesses
}
