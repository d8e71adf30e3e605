package kind

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
)

// This file finds the credential that is to be replaced, in the control planes' reports.

// Agreed returns the credential that all control planes have. rootOf returns that of one node, or why it will not do.
func Agreed(nodes []*rotation.Node, rootOf func(*nodereport.Report) (pki.Root, error)) (agreed pki.Root, err error) {
	var errs []error
	for _, node := range nodes {
		if !node.ControlPlane {
			continue
		}
		root, err := pki.Root{}, errors.New("it has not reported: bring it back")
		if node.Report != nil {
			root, err = rootOf(node.Report)
		}
		switch {
		case err != nil:
		case agreed.IsZero():
			agreed = root
		case !agreed.SameKey(root):
			err = errors.New("it signs with another key than the other control planes: finish that rotation first")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", node.Name, err))
		}
	}
	if agreed.IsZero() && len(errs) == 0 {
		return agreed, errors.New("no node has the label node-role.kubernetes.io/control-plane")
	}
	return agreed, errors.Join(errs...)
}

// RootIn returns a node's credential of the run's kind, which must not be the cluster's CA.
func (r *Run) RootIn(report *nodereport.Report) (pki.Root, error) {
	publicFile, keyFile := r.Kind.Files()
	held := report.Roots[string(r.Kind)]
	if held.Key == "" {
		return pki.Root{}, fmt.Errorf("it has no RSA or ECDSA key in %s: copy that file from another control plane, "+
			"or have whoever holds the key rotate it", keyFile)
	}
	root, err := pki.ParseRoot(held.Public)
	if err != nil {
		return root, fmt.Errorf("its %s is the key of no CA in %s: restore the right files", keyFile, publicFile)
	}
	for _, other := range nodestep.Kinds() {
		if other != r.Kind && other.KeyIn(report) == held.Key {
			return root, fmt.Errorf("its %s and its %s have one key: give each a key of its own first",
				r.Kind.Title(), other.Title())
		}
	}
	return root, nil
}

// CAIn is RootIn for a CA, which must be in use, and only by flags that begin with one of some prefixes.
// The rotation does not reach the other end of any other use.
func (r *Run) CAIn(report *nodereport.Report, prefixes ...string) (pki.Root, error) {
	root, err := r.RootIn(report)
	if err != nil {
		return root, err
	}
	move := nodestep.Move{Kind: r.Kind, From: root.Certificate, To: root.Certificate}
	isInUse := false
	for _, file := range report.Files {
		if !move.Concerns(file) {
			continue
		}
		for _, flag := range file.Flags {
			if !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(flag, prefix) }) {
				return root, fmt.Errorf("its --%s, %s, depends on the %s too: give that flag a CA of its own first",
					flag, file.Path, r.Kind.Title())
			}
			isInUse = true
		}
	}
	if !isInUse {
		publicFile, _ := r.Kind.Files()
		return root, fmt.Errorf("no flag of its control plane uses the CA in %s, "+
			"so the %s is not kubeadm's: have whoever made that CA rotate it", publicFile, r.Kind.Title())
	}
	return root, nil
}

// CheckNoOtherRotation fails if a control plane has the files of a rotation. Its clean-up would delete the old keys
// that are kept there for an undo.
func CheckNoOtherRotation(nodes []*rotation.Node) error {
	for _, node := range nodes {
		if node.ControlPlane && node.Report != nil && node.Report.Rotation != nil && len(node.Report.Rotation.IDs) > 0 {
			return fmt.Errorf("%s is in the middle of another rotation, whose ID is %s: "+
				"finish or undo that one with its own command and --dir", node.Name, node.Report.Rotation.IDs[0])
		}
	}
	return nil
}
