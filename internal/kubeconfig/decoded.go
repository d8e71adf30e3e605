package kubeconfig

import (
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd/api"
)

// DecodeFile parses a kubeconfig for a caller that finds files by itself, and reads none that the content refers to.
// Its errors begin with subject, and quote no secret.
func DecodeFile(subject string, content []byte) (*api.Config, error) { return decode(subject, content) }

// ClientConfigOf is like Source.Load for the current context of a decoded kubeconfig, whose paths must be absolute.
func ClientConfigOf(decoded *api.Config) (*rest.Config, error) {
	return new(loader).clientConfig(Source{}, decoded)
}
