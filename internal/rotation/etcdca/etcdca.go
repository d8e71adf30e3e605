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

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// The record names the node that takes the snapshot, and the Unix time after which its file is named. It also has the
// number of members that the operator was last told of.
const (
	notedNode    = "snapshot-node"
	notedTime    = "snapshot-time"
	notedMembers = "members"
)

// Rotation implements kind.Rotation.
type Rotation struct{ *kind.Run }

// Forward implements kind.Rotation.
func (r Rotation) Forward() rotation.Plan {
	return rotation.Plan{
		r.snapshotPhase(),
		r.phase(nodestep.Trust, rotation.Phase{
			Help:              "have etcd and the API servers trust both CAs",
			ControlPlanesOnly: true,
		}),
		r.phase(nodestep.Sign, rotation.Phase{
			Help:              "renew the server, peer, health-check and API server's certificates from the new CA",
			ControlPlanesOnly: true,
			Gate: r.Gate(check.Switch, "A client of etcd that lacks the new CA will be locked out. "+
				"Switch etcd?"),
		}),
		r.phase(nodestep.Drop, rotation.Phase{
			Help:              "stop trusting the old CA",
			ControlPlanesOnly: true,
			Gate: r.Gate(check.Drop, "etcd will refuse every certificate from the old CA. "+
				"Drop the old CA?"),
		}),
		r.CleanUp(),
	}
}

// noted returns one value of the record, which is empty before Begin.
func (r Rotation) noted(name string) string { return cmp.Or(r.Record, &rotation.Record{}).Noted[name] }

// notedNumber is noted for a number. It is zero before Begin.
func (r Rotation) notedNumber(name string) int64 {
	number, _ := strconv.ParseInt(r.noted(name), 10, 64)
	return number
}

// phase adds what a node must know of etcd to each request.
func (r Rotation) phase(step nodestep.Step, phase rotation.Phase) rotation.Phase {
	phase = r.Phase(step, phase)
	requestFor := phase.Request
	phase.Request = func(node *rotation.Node) (nodestep.Request, error) {
		request, err := requestFor(node)
		request.Members, request.Snapshot = int(r.notedNumber(notedMembers)), r.notedNumber(notedTime)
		return request, err
	}
	return phase
}

func (r Rotation) snapshotPhase() rotation.Phase {
	phase := r.phase(nodestep.Snapshot, rotation.Phase{
		Help:              "save a snapshot of etcd in " + nodestep.SnapshotDir + ", on one control plane",
		ControlPlanesOnly: true,
		Only:              r.noted(notedNode),
		Cluster:           &rotation.ClusterWork{Unmet: r.checkSnapshotNode},
	})
	file := nodestep.Request{Snapshot: r.notedNumber(notedTime)}.SnapshotFile()
	phase.Unmet = func(report *nodereport.Report) string {
		// The operator may move the file elsewhere while the rotation goes on.
		if kind.HasChangedNodes(r.Record) || slices.Contains(report.EtcdSnapshots, file) {
			return ""
		}
		return "to write: " + file
	}
	return phase
}

// checkSnapshotNode keeps the snapshot from being skipped because its node was deleted. It never has work to do.
func (r Rotation) checkSnapshotNode(ctx context.Context) (string, error) {
	if kind.HasChangedNodes(r.Record) {
		return "", nil
	}
	_, err := r.Cluster.CoreV1().Nodes().Get(ctx, r.noted(notedNode), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = rotation.Refusal(r.noted(notedNode) + " was to keep the snapshot, and is gone: run this again")
	}
	return "", err
}

// Check implements kind.Rotation.
func (r Rotation) Check(_ context.Context, kubeadm *rotation.Kubeadm) ([]string, error) {
	if len(kubeadm.ExternalEtcd) > 0 {
		return nil, fmt.Errorf("etcd is external, at %s: rotate its CA with the tools that run it, "+
			"and give `rotate all` --skip=%s", strings.Join(kubeadm.ExternalEtcd, ", "), nodestep.EtcdCA)
	}
	if len(kubeadm.Component("etcd")) < nodestep.FewestWithoutOutage {
		return []string{outageWarning}, nil
	}
	return nil, nil
}

const outageWarning = "etcd has fewer than three members, so the API will be away for a moment at each restart."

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

// Begin implements kind.Rotation.
func (r Rotation) Begin(ctx context.Context, nodes []*rotation.Node) (question string, err error) {
	members := slices.DeleteFunc(slices.Clone(nodes), func(node *rotation.Node) bool { return !node.ControlPlane })
	if len(members) == 0 {
		return "", errors.New("no node has the label node-role.kubernetes.io/control-plane")
	}
	r.Record.Note(notedMembers, strconv.Itoa(len(members)))
	if !kind.HasChangedNodes(r.Record) {
		now, err := r.Cluster.Now(ctx)
		if err != nil {
			return "", err
		}
		r.Record.Note(notedNode, members[0].Name)
		r.Record.Note(notedTime, strconv.FormatInt(now.Unix(), 10))
	}
	if len(members) < nodestep.FewestWithoutOutage && kind.CanUndo(r.Record) {
		question = "Without a third member, the API is away at each of etcd's restarts. Go on?"
	}
	return question, nil
}

// Conclude implements kind.Rotation. It also names the snapshots of earlier tries.
func (r Rotation) Conclude(ctx context.Context) (notes []string, err error) {
	nodes, err := r.Cluster.Nodes(ctx)
	for _, node := range nodes {
		for _, file := range cmp.Or(node.Report, &nodereport.Report{}).EtcdSnapshots {
			notes = append(notes, node.Name+" keeps the snapshot "+file+". It has all Secrets: delete it when you can.")
		}
	}
	return notes, err
}
