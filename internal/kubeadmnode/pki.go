package kubeadmnode

import (
	"errors"
	"path"
	"regexp"
	"slices"

	"github.com/credkeeper/credkeeper/internal/nodereport"
)

var (
	// serviceAccountKeyName matches kubeadm's sa.key and sa.pub, and names such as sa-new.key from a rotation.
	serviceAccountKeyName = regexp.MustCompile(`^sa([._-].*)?\.(key|pub)$`)
	certificateExtensions = []string{".crt", ".cert", ".cer", ".pem"}
)

// addPKI adds whatever in kubeadm's pki holds certificates or service-account keys, and has not been added yet.
func (s *survey) addPKI() {
	s.walk(pkiDir, func(name string) {
		switch {
		case s.find(name) != nil:
		case serviceAccountKeyName.MatchString(path.Base(name)):
			s.add(name, nodereport.ServiceAccountKey)
		default:
			s.addIfCertificates(name)
		}
	})
}

// addIfCertificates adds a file that holds certificates, or whose name says that it should.
// pki also has private keys, and people keep such things as serial numbers and encryption configurations there.
func (s *survey) addIfCertificates(name string) {
	text, err := s.root.read(name)
	namedAsCertificate := slices.Contains(certificateExtensions, path.Ext(name))
	if err != nil {
		if namedAsCertificate || !errors.Is(err, errNotRegular) {
			s.fail(name, err)
		}
		return
	}
	holdsOtherPEM := path.Ext(name) == ".pem" && countBlocks(text.content, "") > 0
	if countBlocks(text.content, "CERTIFICATE-----") > 0 || (namedAsCertificate && !holdsOtherPEM) {
		s.addPEM(name, nodereport.OtherPKI, text)
	}
}
