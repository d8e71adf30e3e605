package kubeadmnode

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// survey collects the files of one report, and what could not be read.
type survey struct {
	root     rootDir
	files    []*credentialFile
	failures []nodereport.Failure
	pods     []staticPod
	kubelet  kubeletFiles
}

// credentialFile is what one file holds, before signers have been looked for.
type credentialFile struct {
	location
	path    string
	role    nodereport.Role
	changed time.Time
	cas     []*x509.Certificate
	// chain is a certificate that is no CA, followed by any that came with it.
	chain  []*x509.Certificate
	keyIDs []string
}

// fail notes that a path could not be read, unless err is nil. err must quote none of the content.
func (s *survey) fail(name string, err error) {
	if err == nil {
		return
	}
	failure := nodereport.Failure{Path: name, Reason: err.Error()}
	if !slices.Contains(s.failures, failure) {
		s.failures = append(s.failures, failure)
	}
}

// walk visits the files below a directory, and notes each directory that cannot be read.
func (s *survey) walk(dir string, visit func(name string)) {
	s.failures = append(s.failures, s.root.walk(dir, visit)...)
}

// find returns the file that has been added under a path, or nil.
func (s *survey) find(name string) *credentialFile {
	for _, file := range s.files {
		if file.path == name {
			return file
		}
	}
	return nil
}

// add reads a file that must be there, and returns nil if it cannot be read.
// A file that has been added before keeps its role, so the more telling roles must be added first.
func (s *survey) add(name string, role nodereport.Role) *credentialFile {
	known := s.find(name)
	if known != nil && (known.role == role || role == nodereport.OtherPKI) {
		return known
	}
	if role == nodereport.Kubeconfig {
		return s.addKubeconfig(name).credentialFile
	}
	text, err := s.root.read(name)
	if err != nil {
		s.fail(name, err)
		return nil
	}
	return s.addPEM(name, role, text)
}

func (s *survey) addPEM(name string, role nodereport.Role, text textFile) *credentialFile {
	file := &credentialFile{location: text.location, path: name, role: role, changed: text.changed}
	var certificates []*x509.Certificate
	var err error
	if role == nodereport.ServiceAccountKey {
		file.keyIDs, err = parseKeyIDs(text.content)
	} else {
		certificates, err = parseCertificates(text.content)
	}
	s.fail(name, err)
	switch {
	case len(file.keyIDs) > 0:
	case len(certificates) == 0:
		return nil
	case role == nodereport.ClusterCA || (role == nodereport.OtherPKI && certificates[0].IsCA):
		file.cas = certificates
	default:
		file.chain = certificates
	}
	s.files = append(s.files, file)
	return file
}
