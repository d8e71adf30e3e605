package election

import (
	"context"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/internal/events"
)

// The holder of the Lease lists its controllers in one annotation, and names itself in another. The name shows whether
// the list is current, since a holder of an older release leaves both annotations as they are.
const (
	controllersAnnotation   = "credkeeper.dev/controllers"
	controllersOfAnnotation = "credkeeper.dev/controllers-of"
)

const controllersDiffer = "ControllersDiffer"

// controllersOfHolder returns the controllers of the Lease's current holder, or "" if that holder has not listed them.
func controllersOfHolder(lease *coordinationv1.Lease) string {
	if lease.Annotations[controllersOfAnnotation] != ptr.Deref(lease.Spec.HolderIdentity, "") {
		return ""
	}
	return lease.Annotations[controllersAnnotation]
}

// compareControllers warns if the leader runs other controllers than this standby would. That happens when two
// installations share a Lease by mistake, and then only one of them does its work.
func (e *Elector) compareControllers(ctx context.Context, lease leaseSummary) {
	if lease.controllers == "" || lease.controllers == e.controllers {
		e.problems.Resolve(controllersDiffer)
		return
	}
	e.problems.Report(ctx, controllersDiffer, events.Problem{
		About: corev1.ObjectReference{
			APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease",
			Namespace: e.config.ResourceNamespace, Name: e.config.ResourceName, UID: lease.uid,
		},
		Reason: controllersDiffer,
		Message: fmt.Sprintf("A standby has the controllers %q, and is idle while the leader runs %.400q. "+
			"Unless an upgrade is under way, give both the same --controllers, "+
			"or each its own --leader-elect-resource-name.", e.controllers, lease.controllers),
	})
}

// advertising is a client that lists the controllers on each Lease that it writes.
type advertising struct {
	client      coordinationv1client.LeasesGetter
	controllers string
}

func (a advertising) Leases(namespace string) coordinationv1client.LeaseInterface {
	return advertisingLeases{a.client.Leases(namespace), a.controllers}
}

type advertisingLeases struct {
	coordinationv1client.LeaseInterface
	controllers string
}

func (a advertisingLeases) Create(
	ctx context.Context, lease *coordinationv1.Lease, options metav1.CreateOptions,
) (*coordinationv1.Lease, error) {
	return a.LeaseInterface.Create(ctx, a.annotated(lease), options)
}

func (a advertisingLeases) Update(
	ctx context.Context, lease *coordinationv1.Lease, options metav1.UpdateOptions,
) (*coordinationv1.Lease, error) {
	return a.LeaseInterface.Update(ctx, a.annotated(lease), options)
}

func (a advertisingLeases) annotated(lease *coordinationv1.Lease) *coordinationv1.Lease {
	lease = lease.DeepCopy()
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, controllersAnnotation, a.controllers)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, controllersOfAnnotation, ptr.Deref(lease.Spec.HolderIdentity, ""))
	return lease
}
