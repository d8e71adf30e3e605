package kubeadmnode

import (
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/nodereport"
)

var (
	// kubeadmKubeconfigs are the names in /etc/kubernetes that can only be kubeconfigs.
	kubeadmKubeconfigs = []string{
		"admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf",
		"kubelet.conf", "bootstrap-kubelet.conf",
	}
	// kubeconfigKey matches a key that tells a kubeconfig, even a broken one, from other configuration.
	kubeconfigKey = regexp.MustCompile(
		`(?m)^(current-context|contexts):|"(current-context|contexts)"\s*:|certificate-authority(-data)?"?\s*:`)
)

// kubeconfigFile is a kubeconfig that has been added. It is the zero value if the file could not be read.
type kubeconfigFile struct {
	*credentialFile
	// context is the name of the context in use, and clientFile the certificate file that its user refers to.
	context, clientFile string
	// caChanged is when the CA file that it refers to last changed.
	caChanged time.Time
}

// addKubeconfigs adds the kubeconfigs in /etc/kubernetes, and passes over any other *.conf.
func (s *survey) addKubeconfigs() {
	names, err := s.root.list(kubernetesDir)
	s.fail(kubernetesDir, err)
	for _, base := range names {
		name := path.Join(kubernetesDir, base)
		if path.Ext(base) != ".conf" {
			continue
		}
		if slices.Contains(kubeadmKubeconfigs, base) || s.mayBeKubeconfig(name) {
			s.add(name, nodereport.Kubeconfig)
		}
	}
}

func (s *survey) mayBeKubeconfig(name string) bool {
	text, err := s.root.read(name)
	if err != nil {
		return !errors.Is(err, errNotRegular)
	}
	return kubeconfigKey.Match(text.content)
}

func (s *survey) addKubeconfig(name string) kubeconfigFile {
	text, err := s.root.read(name)
	if err != nil {
		s.fail(name, err)
		return kubeconfigFile{}
	}
	config, err := kubeconfig.DecodeFile("it", text.content)
	if err != nil {
		s.fail(name, err)
		return kubeconfigFile{}
	}
	cluster, user, err := entriesInUse(config)
	if err != nil {
		s.fail(name, err)
		return kubeconfigFile{}
	}
	file := kubeconfigFile{
		credentialFile: &credentialFile{location: text.location, path: name, role: nodereport.Kubeconfig},
		context:        config.CurrentContext,
	}
	caFile := absolute(path.Dir(name), cluster.CertificateAuthority)
	file.cas, file.caChanged = s.readEntry(name, "CA", cluster.CertificateAuthorityData, caFile)
	file.changed = later(text.changed, file.caChanged)
	if len(user.ClientCertificateData) == 0 {
		file.clientFile = absolute(path.Dir(name), user.ClientCertificate)
	}
	file.chain, _ = s.readEntry(name, "client certificate", user.ClientCertificateData, file.clientFile)
	s.files = append(s.files, file.credentialFile)
	return file
}

// entriesInUse returns the cluster and the user of the current context, or the only ones if there is no such context.
func entriesInUse(config *api.Config) (*api.Cluster, *api.AuthInfo, error) {
	clusters := slices.Collect(maps.Values(config.Clusters))
	users := slices.Collect(maps.Values(config.AuthInfos))
	context := config.Contexts[config.CurrentContext]
	if context != nil {
		clusters = []*api.Cluster{config.Clusters[context.Cluster]}
		users = []*api.AuthInfo{config.AuthInfos[context.AuthInfo]}
	}
	switch {
	case len(config.Clusters) == 0:
		return nil, nil, errors.New("it is empty or has no cluster")
	case len(clusters) > 1 || len(users) > 1:
		return nil, nil, errors.New("it has several clusters or users, and no current-context")
	case clusters[0] == nil:
		return nil, nil, errors.New("it lacks the cluster of its current-context")
	case len(users) > 0 && users[0] != nil:
		return clusters[0], users[0], nil
	case context != nil && context.AuthInfo != "":
		return nil, nil, errors.New("it lacks the user of its current-context")
	}
	return clusters[0], &api.AuthInfo{}, nil
}

// readEntry returns the certificates that a kubeconfig embeds or refers to, and when the file referred to changed.
func (s *survey) readEntry(owner, what string, embedded []byte, referred string) ([]*x509.Certificate, time.Time) {
	text := textFile{content: files.Text(embedded)}
	var err error
	switch {
	case len(embedded) > 0:
	case referred == "":
		return nil, time.Time{}
	default:
		text, err = s.root.read(referred)
		// Only a path that exists is named, since a key may have been pasted in its place.
		if err == nil {
			what += " " + referred
		}
	}
	var certificates []*x509.Certificate
	if err == nil {
		certificates, err = parseCertificates(text.content)
	}
	if err != nil {
		s.fail(owner, fmt.Errorf("its %s: %w", what, err))
	}
	return certificates, text.changed
}
