package status

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

type leaderStatus struct {
	Lease string `json:"lease"`
	// Holder is empty if the Lease is absent, released or expired.
	Holder  string    `json:"holder"`
	Renewed time.Time `json:"renewed,omitzero"`
}

func readLeader(ctx context.Context, clients *cli.Clients, namespace, name string) (*leaderStatus, error) {
	now, err := clients.Cluster.Now(ctx)
	if err != nil {
		return nil, err
	}
	leader := &leaderStatus{Lease: namespace + "/" + name}
	lease, err := clients.Leases.Leases(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return leader, nil
	}
	if err != nil {
		return nil, err
	}
	leader.Renewed = ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).UTC()

	// renewTime is by the holder's clock, which may be off. The time in managedFields is by the API server's clock,
	// as now is, so that one decides whether the Lease has expired. It is cut to the second.
	renewed := leader.Renewed
	if written := bundle.LastWrite(lease, "renewTime").Time; written != nil && lease.Spec.RenewTime != nil {
		renewed = written.Add(time.Second)
	}
	if now.Sub(renewed) <= time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second {
		leader.Holder = ptr.Deref(lease.Spec.HolderIdentity, "")
	}
	return leader, nil
}

// readFleetLeaders returns the leader of --fleet-shard. Without that flag it returns the leader of shard 0, and of
// each further shard up to the first that has no Lease. It is no error if the user may not read the Leases.
func (o *statusOptions) readFleetLeaders(ctx context.Context, fleet *cli.Fleet) ([]*leaderStatus, error) {
	leaders := []*leaderStatus{}
	namespace := cmp.Or(o.leaseNamespace, metav1.NamespaceSystem)
	name := o.leaseName
	for {
		leader, err := readLeader(ctx, fleet.Home, namespace, name)
		switch {
		case apierrors.IsForbidden(err):
			return leaders, nil
		case err != nil:
			return leaders, err
		case len(leaders) > 0 && leader.Renewed.IsZero():
			return leaders, nil
		}
		leaders = append(leaders, leader)
		if fleet.Selection.ShardCount > 1 {
			return leaders, nil
		}
		name = fmt.Sprint(o.leaseName, "-", len(leaders))
	}
}

// readLeaderOfTarget returns the leader for --fleet-target.
// It returns nil if there are several shards, since only --fleet-shard can tell which of them serves the target.
func (o *statusOptions) readLeaderOfTarget(ctx context.Context, fleet *cli.Fleet) (*leaderStatus, error) {
	leaders, err := o.readFleetLeaders(ctx, fleet)
	if len(leaders) != 1 {
		return nil, err
	}
	return leaders[0], err
}
