package kubeadmnode

import (
	"fmt"
	"path"
	"slices"

	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file plans the steps that change what a node trusts: trust, drop and clean-up.

func (r caRun) planTrust() error {
	if r.Kind.KeyIn(r.report) == certfacts.Key(r.From) {
		if err := r.planSealingKey(); err != nil {
			return err
		}
	}
	addCA := func(bundle []byte) []byte { return pki.With(bundle, r.To) }
	if !r.Kind.IsClusterCA() {
		return r.editBundles(r.Bundles(r.report), addCA)
	}
	// ca.crt comes last. kube-controller-manager must have its stand-ins before ca.crt is a bundle.
	isClusterCA := func(file nodereport.File) bool { return file.Path == clusterCAFile }
	bundles := slices.DeleteFunc(r.Bundles(r.report), isClusterCA)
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

func (r caRun) planDrop() error {
	for _, earlier := range []nodestep.Step{nodestep.Trust, nodestep.Serve, nodestep.Sign, nodestep.Renew} {
		if lack := r.UnmetInFiles(earlier, r.report); lack != "" {
			return fmt.Errorf("this node still needs the CA, since %s: run the step %s first", lack, earlier)
		}
	}
	return r.editBundles(r.Bundles(r.report), func(bundle []byte) []byte { return pki.Without(bundle, r.From) })
}

func (r caRun) planCleanUp() error {
	if lack := r.UnmetInFiles(nodestep.Drop, r.report); lack != "" {
		return fmt.Errorf("the rotation is not over, since %s: run the step %s first", lack, nodestep.Drop)
	}
	if !r.Kind.IsClusterCA() {
		return nil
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
func (r caRun) editBundles(bundles []nodereport.File, edit func([]byte) []byte) error {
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

func (r caRun) editTrustIn(name string, edit func([]byte) []byte) error {
	return r.edits.editKubeconfig(name, func(cluster *api.Cluster, _ *api.AuthInfo) error {
		if len(cluster.CertificateAuthorityData) == 0 {
			return r.edits.edit(absolute(path.Dir(name), cluster.CertificateAuthority), edit)
		}
		cluster.CertificateAuthorityData = edit(files.Text(cluster.CertificateAuthorityData))
		return nil
	})
}
