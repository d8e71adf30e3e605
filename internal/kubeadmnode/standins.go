package kubeadmnode

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file gives kube-controller-manager its stand-ins for ca.crt and ca.key.

// planStandIns gives kube-controller-manager files of its own, if ca.crt is going to hold both CAs.
func (r caRun) planStandIns(clusterCAs []byte) error {
	manifest := r.found.manifestOf("kube-system/kube-controller-manager")
	if manifest == "" {
		return nil
	}
	content, err := r.edits.read(manifest)
	if err != nil {
		return err
	}
	if pki.HasKeyOf(clusterCAs, r.From) {
		content = pointFlags(content, func(usual, standIn string) (string, string) { return usual, standIn })
	}
	pod, _ := parseManifest(content) // The report names what is wrong with it.
	names := func(name string) bool {
		return slices.ContainsFunc(pod.named, func(file namedFile) bool { return file.path == name })
	}
	if names(nodestep.RootCAFile) && !r.root.mayExist(nodestep.RootCAFile) {
		r.edits.write(nodestep.RootCAFile, r.inOrderOfAge(clusterCAs), publicMode)
	}
	if names(nodestep.SignerFile) && !r.root.mayExist(nodestep.SignerFile) {
		signer := r.From
		if r.report.CAKey == certfacts.Key(r.To) {
			signer = r.To
		}
		key, err := r.edits.read(nodestep.CAKeyFile)
		if err != nil {
			return err
		}
		r.edits.write(nodestep.SignerKeyFile, key, privateMode)
		r.edits.write(nodestep.SignerFile, pki.Encode(signer), publicMode)
	}
	signsWithBundle := func(file namedFile) bool {
		_, standIn := nodestep.StandIn(file.name)
		return file.path == clusterCAFile && standIn == nodestep.SignerFile
	}
	if pki.HasKeyOf(clusterCAs, r.From) && slices.ContainsFunc(pod.named, signsWithBundle) {
		return fmt.Errorf("%s names its signing certificate in a form that cannot be edited: "+
			"write it as --cluster-signing-cert-file=%s", manifest, clusterCAFile)
	}
	r.edits.write(manifest, content, privateMode)
	return nil
}

// inOrderOfAge returns a bundle as the other control planes publish it, also on a node whose ca.crt begins with the
// new CA, as after a join.
func (r caRun) inOrderOfAge(bundle []byte) []byte {
	if !pki.HasKeyOf(bundle, r.From) {
		return bundle
	}
	return pki.With(pki.Without(bundle, r.To), r.To)
}

var flagWithPath = regexp.MustCompile(`--([a-z-]+)=(/[^\s"',\]]+)`)

// pointFlags changes the flags that have a stand-in from one file to the other, and leaves the rest of a manifest as
// it is. direction returns the path to replace, and its replacement.
func pointFlags(manifest []byte, direction func(usual, standIn string) (from, to string)) []byte {
	return flagWithPath.ReplaceAllFunc(manifest, func(argument []byte) []byte {
		parts := flagWithPath.FindStringSubmatch(string(argument))
		if from, to := direction(nodestep.StandIn(parts[1])); from == parts[2] {
			return []byte("--" + parts[1] + "=" + to)
		}
		return argument
	})
}
