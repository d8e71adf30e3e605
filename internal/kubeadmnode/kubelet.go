package kubeadmnode

import (
	"errors"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// kubeletFiles are the credentials that the kubelet uses. Those that could not be read are nil.
type kubeletFiles struct {
	settings        kubeletSettings
	kubeconfig      kubeconfigFile
	client, serving *credentialFile
}

func (s *survey) addKubeletFiles(settings kubeletSettings) kubeletFiles {
	found := kubeletFiles{settings: settings, kubeconfig: s.addKubeconfig(settings.kubeconfig)}
	found.client = s.addKubeletClient(settings, found.kubeconfig)
	found.serving = s.addKubeletServing(settings)
	if settings.clientCAFile != "" {
		s.add(settings.clientCAFile, nodereport.ClusterCA)
	}
	return found
}

// addKubeletClient adds the certificate by which the kubelet authenticates.
// A kubelet that rotates prefers its own current certificate to whatever its kubeconfig has.
func (s *survey) addKubeletClient(settings kubeletSettings, config kubeconfigFile) *credentialFile {
	current := settings.currentClientFile()
	switch {
	case settings.rotatesClient && s.root.mayExist(current):
		return s.add(current, nodereport.KubeletClient)
	case config.credentialFile == nil:
		return nil
	case len(config.chain) == 0:
		s.fail(config.path, errors.New("it gives the kubelet no client certificate"))
		return nil
	case config.clientFile != "":
		return s.add(config.clientFile, nodereport.KubeletClient)
	}
	embedded := *config.credentialFile
	embedded.role = nodereport.KubeletClient
	embedded.cas = nil
	s.files = append(s.files, &embedded)
	return &embedded
}

func (s *survey) addKubeletServing(settings kubeletSettings) *credentialFile {
	current := path.Join(settings.certDir, "kubelet-server-current.pem")
	switch {
	case settings.requestsServing && s.root.mayExist(current):
		return s.add(current, nodereport.KubeletServing)
	case settings.tlsCertFile != "":
		return s.add(settings.tlsCertFile, nodereport.KubeletServing)
	case settings.requestsServing:
		s.fail(current, errors.New("the kubelet has no serving certificate yet: approve its request, "+
			"which `kubectl get csr` lists"))
		return nil
	}
	return s.add(path.Join(settings.certDir, "kubelet.crt"), nodereport.KubeletServing)
}

// nodeName returns the name under which the kubelet authenticates, or "" if its certificate does not tell.
func (k kubeletFiles) nodeName() string {
	if k.client == nil {
		return ""
	}
	name, isNode := strings.CutPrefix(k.client.chain[0].Subject.CommonName, "system:node:")
	if !isNode {
		return ""
	}
	return name
}

// staleKubeletFiles returns the files that something other than the kubelet has changed since the kubelet started.
func (s *survey) staleKubeletFiles(k kubeletFiles, started time.Time) (stale []string) {
	config := k.kubeconfig
	if config.credentialFile != nil && changedSince(config.changed, started) && !s.writtenAtBootstrap(k, started) {
		stale = append(stale, config.path)
	}
	for _, file := range []*credentialFile{k.client, k.serving} {
		if file == nil || file.path == k.settings.kubeconfig {
			continue
		}
		if changedSince(file.changed, started) && !storedByKubelet(file) && !selfSignedByKubelet(file) {
			stale = append(stale, file.path)
		}
	}
	return stale
}

const (
	// bootstrapContext is the name of the context in a kubeconfig that the kubelet has written.
	bootstrapContext = "default-context"
	// bootstrapWithin is how long after its start a kubelet on a busy machine may take to write its kubeconfig.
	bootstrapWithin = time.Minute
	// storeWithin is how long the kubelet may take over two writes that directly follow one another.
	storeWithin = 5 * time.Second
)

// writtenAtBootstrap reports whether the running kubelet has itself made the last change to its kubeconfig.
// Being soon after the start is not enough, since a script may restart the kubelet and then edit the file. A kubelet
// that rotates writes the file before it gets its first certificate, and any other kubelet does so right after.
func (s *survey) writtenAtBootstrap(k kubeletFiles, started time.Time) bool {
	config := k.kubeconfig
	if config.context != bootstrapContext || changedSince(config.caChanged, started) {
		return false
	}
	first := s.firstCertificateSince(k.settings.certDir, started)
	switch {
	case first.IsZero():
		return false
	case k.settings.rotatesClient:
		return !config.changed.After(first) && config.changed.Sub(started) < bootstrapWithin
	}
	return config.changed.Sub(first).Abs() < storeWithin
}

// firstCertificateSince returns when the kubelet first stored a client certificate after its start, or zero.
func (s *survey) firstCertificateSince(certDir string, started time.Time) (first time.Time) {
	names, _ := s.root.list(certDir) // What cannot be read is no evidence, so the kubeconfig counts as stale.
	for _, base := range names {
		if !strings.HasPrefix(base, "kubelet-client-") {
			continue
		}
		text, err := s.root.read(path.Join(certDir, base))
		if err != nil || !text.changed.After(started) || !namedAfter(base, text.changed) {
			continue
		}
		if first.IsZero() || text.changed.Before(first) {
			first = text.changed
		}
	}
	return first
}

// storedByKubelet reports whether a certificate is as the kubelet's rotation leaves it: a link to a file that is
// named after the moment at which both were written. Overwriting the file or moving the link breaks that.
func storedByKubelet(file *credentialFile) bool {
	return !file.linksChanged.IsZero() && namedAfter(path.Base(file.target), file.changed)
}

var storedName = regexp.MustCompile(`^kubelet-(?:client|server)-([\d-]{19})\.pem$`)

// namedAfter reports whether the name of a file in the kubelet's store gives the moment of a write.
// The name is in the kubelet's time zone, which may be any whole number of quarter hours away from UTC.
func namedAfter(base string, written time.Time) bool {
	const zoneStep, farthestZone = 15 * time.Minute, 14 * time.Hour
	match := storedName.FindStringSubmatch(base)
	if match == nil {
		return false
	}
	named, err := time.Parse("2006-01-02-15-04-05", match[1])
	if err != nil {
		return false
	}
	difference := written.Sub(named)
	zone := difference.Round(zoneStep)
	return zone.Abs() <= farthestZone && (difference-zone).Abs() < storeWithin
}

// throwawayCA matches the name of the CA that a kubelet makes up at its start, when it has no serving certificate.
var throwawayCA = regexp.MustCompile(`-ca@\d+$`)

func selfSignedByKubelet(file *credentialFile) bool {
	return path.Base(file.path) == "kubelet.crt" && throwawayCA.MatchString(file.chain[0].Issuer.CommonName)
}
