package kubeadmnode

import (
	"context"
	"crypto/x509"
	"errors"
	"path"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// Admission is how a node that has missed a rotation gets back into its cluster.
type Admission struct {
	// Config calls the API server with a bootstrap token.
	Config *rest.Config
	// CAs are those that the cluster publishes now.
	CAs []*x509.Certificate
}

// Readmit gives a worker the cluster's present CAs and a new client certificate, and restarts its kubelet.
// It returns whether the kubelet will now ask for a serving certificate, which someone has to approve.
func (n *Node) Readmit(ctx context.Context, admission Admission, say func(string)) (asksToServe bool, err error) {
	unlock, err := n.lock()
	if err != nil {
		return false, err
	}
	defer unlock()
	if _, err := n.finishJournal(); err != nil {
		return false, err
	}
	run := caRun{stepRun: &stepRun{Node: n, say: say, edits: &edits{root: n.root}}}
	run.found, run.report = n.survey("")
	kubelet := run.found.kubelet
	switch {
	case run.found.manifestOf(apiServerPod) != "":
		return false, errors.New("this is a control plane, which also needs the CA's key: " +
			"run kubeadm reset, and join it again")
	case run.report.Node == "" || kubelet.kubeconfig.credentialFile == nil || len(kubelet.kubeconfig.cas) == 0:
		return false, errors.New("the kubelet has no kubeconfig with a CA and a client certificate: run kubeadm join")
	}
	run.request = nodestep.Request{Node: run.report.Node, Rotation: "readmit"}
	// What the kubelet has trusted so far tells which of the node's files are for this cluster.
	run.Move = nodestep.Move{From: kubelet.kubeconfig.cas[0], To: admission.CAs[0]}
	run.goal = run.Move
	replace := func(bundle []byte) []byte {
		for _, ca := range kubelet.kubeconfig.cas {
			if !slices.ContainsFunc(admission.CAs, ca.Equal) {
				bundle = pki.Without(bundle, ca)
			}
		}
		for _, ca := range admission.CAs {
			bundle = pki.With(bundle, ca)
		}
		return bundle
	}
	if err := run.editBundles(run.Bundles(run.report), replace); err != nil {
		return false, err
	}
	requester := requester{Node: n, config: admission.Config, say: say}
	if err := run.renewClient(ctx, requester, kubelet.client.chain[0]); err != nil {
		return false, err
	}
	// An earlier run may have removed the serving certificate.
	asksToServe = kubelet.settings.requestsServing && kubelet.serving == nil
	if serving := kubelet.serving; serving != nil && path.Base(serving.path) == "kubelet-server-current.pem" {
		asksToServe = len(certfacts.Of(serving.chain[0], admission.CAs).SignedBy) == 0
		if asksToServe {
			run.edits.remove(serving.path)
		}
	}
	if err := run.commitAndRestart(ctx); err != nil {
		return false, err
	}
	return asksToServe, n.apply(change{Path: stateDir})
}
