package kubeadmnode

import (
	"context"
	"encoding/hex"
	"fmt"
	"path"
	"reflect"
	"regexp"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file plans the steps that change what a node trusts: trust, drop and clean-up.

func (r *stepRun) planTrust(context.Context) error {
	if r.report.CAKey == certfacts.Key(r.From) && !r.root.mayExist(sealingKeyFile) {
		key, err := nodestep.NewSealingKey()
		if err != nil {
			return err
		}
		r.edits.write(sealingKeyFile, []byte(hex.EncodeToString(key)), privateMode)
	}
	addCA := func(bundle []byte) []byte { return pki.With(bundle, r.To) }
	// ca.crt comes last. kube-controller-manager must have its stand-ins before ca.crt is a bundle.
	bundles := slices.DeleteFunc(r.Bundles(r.report), func(file nodereport.File) bool { return file.Path == clusterCAFile })
	if err := r.editBundles(bundles, addCA); err != nil {
		return err
	}
	present, err := r.edits.read(clusterCAFile)
	if err != nil {
		return err
	}
	if err := r.planStandIns(addCA(present)); err != nil {
		return err
	}
	return r.edits.edit(clusterCAFile, addCA)
}

// planStandIns gives kube-controller-manager files of its own, if ca.crt is going to hold both CAs.
func (r *stepRun) planStandIns(clusterCAs []byte) error {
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
func (r *stepRun) inOrderOfAge(bundle []byte) []byte {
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

func (r *stepRun) planDrop(context.Context) error {
	for _, earlier := range []nodestep.Step{nodestep.Trust, nodestep.Serve, nodestep.Sign, nodestep.Renew} {
		if lack := r.UnmetInFiles(earlier, r.report); lack != "" {
			return fmt.Errorf("this node still needs the CA, since %s: run the step %s first", lack, earlier)
		}
	}
	return r.editBundles(r.Bundles(r.report), func(bundle []byte) []byte { return pki.Without(bundle, r.From) })
}

func (r *stepRun) planCleanUp(context.Context) error {
	if lack := r.UnmetInFiles(nodestep.Drop, r.report); lack != "" {
		return fmt.Errorf("the rotation is not over, since %s: run the step %s first", lack, nodestep.Drop)
	}
	if manifest := r.found.manifestOf("kube-system/kube-controller-manager"); manifest != "" {
		err := r.edits.edit(manifest, func(content []byte) []byte {
			return pointFlags(content, func(usual, standIn string) (string, string) { return standIn, usual })
		})
		if err != nil {
			return err
		}
	}
	for _, standIn := range []string{nodestep.SignerFile, nodestep.SignerKeyFile, nodestep.RootCAFile} {
		r.edits.remove(standIn)
	}
	return nil
}

// editBundles applies an edit to files of CAs, and to the CAs that kubeconfigs embed or refer to.
func (r *stepRun) editBundles(bundles []nodereport.File, edit func([]byte) []byte) error {
	for _, file := range bundles {
		var err error
		if file.Role == nodereport.Kubeconfig {
			err = r.editTrustIn(file.Path, edit)
		} else {
			err = r.edits.edit(file.Path, edit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *stepRun) editTrustIn(name string, edit func([]byte) []byte) error {
	return r.edits.editKubeconfig(name, func(cluster *api.Cluster, _ *api.AuthInfo) error {
		if len(cluster.CertificateAuthorityData) == 0 {
			return r.edits.edit(absolute(path.Dir(name), cluster.CertificateAuthority), edit)
		}
		cluster.CertificateAuthorityData = edit(files.Text(cluster.CertificateAuthorityData))
		return nil
	})
}

// editKubeconfig plans a change to the cluster and the user that a kubeconfig uses.
func (e *edits) editKubeconfig(name string, edit func(*api.Cluster, *api.AuthInfo) error) error {
	content, err := e.read(name)
	if err != nil {
		return err
	}
	config, err := kubeconfig.DecodeFile(name, content)
	if err != nil {
		return err
	}
	before := config.DeepCopy()
	cluster, user, err := entriesInUse(config)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := edit(cluster, user); err != nil || reflect.DeepEqual(before, config) {
		return err
	}
	content, err = clientcmd.Write(*config)
	if err == nil {
		e.write(name, content, privateMode)
	}
	return err
}
