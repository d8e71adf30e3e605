package kubeadmnode

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// This file tells what is on a machine's disk, without the help of the code under test.

// diskEntry is a file, or a link whose Content is its destination.
type diskEntry struct {
	Mode    fs.FileMode
	Content string
}

// read returns a file's content, or nothing. It follows a link in the file's own place.
func (m *machine) read(name string) string {
	if destination, err := os.Readlink(m.local(name)); err == nil {
		name = destination
	}
	content, _ := os.ReadFile(m.local(name))
	return string(content)
}

// disk returns all files but the processes and their logs.
func (m *machine) disk() map[string]diskEntry {
	entries := map[string]diskEntry{}
	expect.NoError(m.t, filepath.Walk(m.dir, func(local string, info fs.FileInfo, err error) error {
		switch name := strings.TrimPrefix(local, m.dir); {
		case err != nil:
		case name == procDir || name == podLogsDir:
			return filepath.SkipDir
		case info.IsDir() || name == "/clock":
		case info.Mode().IsRegular():
			entries[name] = diskEntry{info.Mode(), m.read(name)}
		default:
			var destination string
			destination, err = os.Readlink(local)
			entries[name] = diskEntry{info.Mode(), destination}
		}
		return err
	}))
	return entries
}

func (m *machine) restore(disk map[string]diskEntry) {
	for name, entry := range disk {
		m.write(name, entry.Content)
		if entry.Mode.IsRegular() {
			m.chmod(name, entry.Mode)
		} else {
			m.link(name, entry.Content)
		}
	}
}

// shape describes each file by its mode and its meaning, in which the CAs are called <old> and <new>.
// Two nodes have the same shape if they differ only in keys and serial numbers.
func (m *machine) shape() map[string]string {
	shape := map[string]string{}
	for name, entry := range m.disk() {
		// The kubelet keeps its earlier certificates too, under names that give their time.
		isStored := strings.Contains(name, kubeletCertDir+"/kubelet-") && !strings.HasSuffix(name, "-current.pem")
		switch {
		case isStored:
		case within(stateDir, name):
			shape[name] = entry.Mode.String()
		default:
			shape[name] = entry.Mode.String() + " " + m.meaningOf(name)
		}
	}
	return shape
}

func (m *machine) meaningOf(name string) string {
	content := m.read(name)
	switch path.Ext(name) {
	case ".conf":
		config, err := clientcmd.Load([]byte(content))
		expect.NoError(m.t, err)
		cluster, user := config.Clusters["here"], config.AuthInfos["me"]
		return fmt.Sprintf("%s trusts %s%s as %s%s", cluster.Server,
			cluster.CertificateAuthority, m.describe(string(cluster.CertificateAuthorityData), ""),
			user.ClientCertificate, m.describe(string(user.ClientCertificateData), string(user.ClientKeyData)))
	case ".crt":
		return m.describe(content, m.read(strings.TrimSuffix(name, ".crt")+".key"))
	case ".pem":
		return m.describe(content, content)
	case ".key", ".pub":
		return m.describeKeys(content)
	}
	return content
}

// describeKeys names the two service-account keys of a rotation, and calls any other private key "a key".
func (m *machine) describeKeys(content string) string {
	if from, to := m.cas(forward); m.kind == nodestep.AccountKey {
		content = strings.NewReplacer(from.KeyPEM, "<old> ", to.KeyPEM, "<new> ",
			string(m.rootOf(from).PEM()), "<old> ", string(m.rootOf(to).PEM()), "<new> ").Replace(content)
	}
	if strings.Contains(content, "PRIVATE KEY") {
		return "a key"
	}
	return content
}

// describe names some certificates, and says whether a key is that of the first.
func (m *machine) describe(certificates, key string) string {
	var names []string
	for block, rest := pem.Decode([]byte(certificates)); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			names = append(names, m.nameOf(certificate))
		}
	}
	if _, err := tls.X509KeyPair([]byte(certificates), []byte(key)); err == nil {
		names = append(names, "with its key")
	}
	return strings.Join(names, " ")
}

func (m *machine) nameOf(certificate *x509.Certificate) string {
	signer := certificate.Issuer.CommonName
	from, to := m.cas(forward)
	if at := slices.IndexFunc([]*testcert.Pair{from, to}, func(ca *testcert.Pair) bool {
		return certificate.CheckSignatureFrom(ca.Certificate) == nil
	}); at >= 0 {
		signer = []string{"<old>", "<new>"}[at]
	}
	if certificate.IsCA {
		return signer
	}
	return fmt.Sprintf("%s %v %v %v from %s",
		certificate.Subject, certificate.DNSNames, certificate.IPAddresses, certificate.ExtKeyUsage, signer)
}

// onNewCA returns a shape in which the new CA has taken the place of the old CA.
func onNewCA(shape map[string]string) map[string]string {
	replaced := map[string]string{}
	for name, meaning := range shape {
		replaced[name] = strings.ReplaceAll(meaning, "<old>", "<new>")
	}
	return replaced
}
