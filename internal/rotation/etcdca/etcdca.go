// Package etcdca is the rotation of the CA of a kubeadm cluster's stacked etcd.
package etcdca

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// The record names the node that takes the snapshot, and the Unix time after which its file is named.
const (
	notedNode = "snapshot-node"
	notedTime = "snapshot-time"
)

// Rotation implements kind.Rotation.
type Rotation struct{ *kind.Run }

// Forward implements kind.Rotation.
func (r Rotation) Forward() rotation.Plan {
	return rotation.Plan{
		r.snapshotPhase(),
		r.Phase(nodestep.Trust, rotation.Phase{
			Help:              "have etcd and the API servers trust both CAs",
			ControlPlanesOnly: true,
		}),
		r.Phase(nodestep.Sign, rotation.Phase{
			Help:              "renew the server, peer, health-check and API server's certificates from the new CA",
			ControlPlanesOnly: true,
			Gate:              r.Gate(check.Switch, "A client of etcd that lacks the new CA will be locked out. Switch etcd?"),
		}),
		r.Phase(nodestep.Drop, rotation.Phase{
			Help:              "stop trusting the old CA",
			ControlPlanesOnly: true,
			Gate:              r.Gate(check.Drop, "etcd will refuse every certificate from the old CA. Drop the old CA?"),
		}),
		r.CleanUp(),
	}
}

// snapshot returns the node and the request for the snapshot. The node is empty before Begin.
func (r Rotation) snapshot() (node string, request nodestep.Request) {
	noted := cmp.Or(r.Record, &rotation.Record{}).Noted
	request.Snapshot, _ = strconv.ParseInt(noted[notedTime], 10, 64) // Any name will do for the file.
	return noted[notedNode], request
}

func (r Rotation) snapshotPhase() rotation.Phase {
	node, wanted := r.snapshot()
	phase := r.Phase(nodestep.Snapshot, rotation.Phase{
		Help:              "save a snapshot of etcd in " + nodestep.SnapshotDir + ", on one control plane",
		ControlPlanesOnly: true,
		Only:              node,
	})
	phase.Unmet = func(report *nodereport.Report) string {
		// The operator may move the file elsewhere while the rotation goes on.
		if kind.HasChangedNodes(r.Record) || slices.Contains(report.EtcdSnapshots, wanted.SnapshotFile()) {
			return ""
		}
		return "to write: " + wanted.SnapshotFile()
	}
	requestFor := phase.Request
	phase.Request = func(node *rotation.Node) (nodestep.Request, error) {
		request, err := requestFor(node)
		request.Snapshot = wanted.Snapshot
		return request, err
	}
	return phase
}

// Check implements kind.Rotation.
func (r Rotation) Check(_ context.Context, kubeadm *rotation.Kubeadm) ([]string, error) {
	if len(kubeadm.ExternalEtcd) > 0 {
		return nil, fmt.Errorf("etcd is external, at %s: rotate its CA with the tools that run it, "+
			"and give `rotate all` --skip=%s", strings.Join(kubeadm.ExternalEtcd, ", "), nodestep.EtcdCA)
	}
	if warning := outageWarning(len(kubeadm.Component("etcd"))); warning != "" {
		return []string{warning}, nil
	}
	return nil, nil
}

// outageWarning is empty if the other members have a quorum while one restarts.
func outageWarning(members int) string {
	const fewestWithoutOutage = 3
	if members >= fewestWithoutOutage {
		return ""
	}
	return fmt.Sprintf("etcd has fewer than %d members, so the API will be away for a moment at each of their restarts.",
		fewestWithoutOutage)
}

// Present implements kind.Rotation.
func (r Rotation) Present(_ context.Context, nodes []*rotation.Node) (pki.Root, error) {
	return kind.Agreed(nodes, func(report *nodereport.Report) (pki.Root, error) {
		isEtcd := func(pod nodereport.Process) bool { return pod.Name == "kube-system/etcd" }
		if !slices.ContainsFunc(report.StaticPods, isEtcd) {
			return pki.Root{}, errors.New("it has no static pod etcd, so its etcd is not kubeadm's: " +
				"rotate that CA with the tools that run it")
		}
		return r.CAIn(report, "etcd-", "cert-file", "client-cert-file", "peer-", "trusted-ca-file")
	})
}

// Begin implements kind.Rotation. It names a new snapshot, since one from an earlier try may be old.
func (r Rotation) Begin(ctx context.Context, nodes []*rotation.Node) (question string, err error) {
	if kind.HasChangedNodes(r.Record) {
		return "", nil
	}
	now, err := r.Cluster.Now(ctx)
	if err != nil {
		return "", err
	}
	members := slices.DeleteFunc(slices.Clone(nodes), func(node *rotation.Node) bool { return !node.ControlPlane })
	if len(members) == 0 {
		return "", errors.New("no node has the label node-role.kubernetes.io/control-plane")
	}
	r.Record.Note(notedNode, members[0].Name)
	r.Record.Note(notedTime, strconv.FormatInt(now.Unix(), 10))
	if outageWarning(len(members)) != "" {
		return "Restart each member three times, with the API away meanwhile?", nil
	}
	return "", nil
}

// Conclude implements kind.Rotation.
func (r Rotation) Conclude() ([]string, error) {
	node, request := r.snapshot()
	if node == "" {
		return nil, nil
	}
	return []string{fmt.Sprintf("The snapshot from before is %s on %s. It has all Secrets: delete it when you can.",
		request.SnapshotFile(), node)}, nil
}
