package kubeadmnode

import (
	"cmp"
	"crypto/x509"
	"slices"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// Report reads the node. It changes nothing, and lists in the report whatever it cannot read.
// If nodeName is empty, the name comes from the kubelet's client certificate, and stays empty if that does not tell.
func (n *Node) Report(nodeName string) *nodereport.Report {
	_, report := n.survey(nodeName)
	return report
}

// survey returns a report, and what it was made from.
func (n *Node) survey(nodeName string) (*survey, *nodereport.Report) {
	report := &nodereport.Report{Version: nodereport.Version, Taken: n.now().UTC()}
	s := &survey{root: n.root}
	// Processes are read before files, so that a restart in between cannot hide a change.
	running, err := n.readProcesses()
	s.fail(procDir, err)
	kubeletProcess := running.kubelet()
	settings := s.readKubeletSettings(kubeletProcess)
	pods := s.readStaticPods(settings.staticPodPath)

	kubelet := s.addKubeletFiles(settings)
	s.pods, s.kubelet = pods, kubelet
	if s.root.mayExist(clusterCAFile) {
		s.add(clusterCAFile, nodereport.ClusterCA)
	}
	s.addNamedFiles(pods)
	s.addKubeconfigs()
	if s.root.mayExist(pkiDir) {
		s.addPKI()
	}
	slices.SortStableFunc(s.files, func(a, b *credentialFile) int { return cmp.Compare(a.path, b.path) })

	report.Node = cmp.Or(nodeName, kubelet.nodeName())
	report.Files = s.describeFiles()
	report.Kubelet = nodereport.Process{
		Name:    "kubelet",
		Started: kubeletProcess.started.UTC(),
		Stale:   s.staleKubeletFiles(kubelet, kubeletProcess.started),
	}
	for _, pod := range pods {
		if s.mountsAny(pod) {
			started := running.podStarted(s.podUIDs(pod, settings.podLogsDir, report.Node))
			report.StaticPods = append(report.StaticPods, s.describePod(pod, started))
		}
	}
	report.PodTokens = s.describePodTokens(running, settings.rootDir)
	report.Unreadable = s.failures
	s.describeRoots(report)
	return s, report
}

func (s *survey) describeFiles() []nodereport.File {
	signers := s.allCAs()
	described := make([]nodereport.File, len(s.files))
	for i, file := range s.files {
		described[i] = nodereport.File{
			Path:    file.path,
			Role:    file.role,
			Changed: file.changed.UTC(),
			KeyIDs:  file.keyIDs,
			Flags:   s.flagsNaming(file.path),
		}
		for _, ca := range file.cas {
			described[i].CAs = append(described[i].CAs, certfacts.Of(ca, signers))
		}
		if len(file.chain) > 0 {
			described[i].Certificate = new(certfacts.Of(file.chain[0], signers))
		}
	}
	return described
}

// allCAs returns every CA on the node. The cluster's come first, since the first CA that fits counts as the signer.
func (s *survey) allCAs() []*x509.Certificate {
	var ofCluster, ofKubeconfigs, others []*x509.Certificate
	for _, file := range s.files {
		switch file.role {
		case nodereport.ClusterCA:
			ofCluster = append(ofCluster, file.cas...)
		case nodereport.Kubeconfig:
			ofKubeconfigs = append(ofKubeconfigs, file.cas...)
		default:
			others = append(others, file.cas...)
		}
		for _, certificate := range file.chain {
			if certificate.IsCA {
				others = append(others, certificate)
			}
		}
	}
	return slices.Concat(ofCluster, ofKubeconfigs, others)
}
