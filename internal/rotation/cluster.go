package rotation

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/paging"
)

// Cluster is the cluster in which a credential is rotated.
type Cluster struct {
	kubernetes.Interface
	// Now returns the API server's time.
	Now func(context.Context) (time.Time, error)
}

// Node is a node as the driver last saw it.
type Node struct {
	*inventory.Node
	// Fresh is set if the report is recent enough to act on.
	Fresh bool
	// Ready is the node's condition, and OS its operating system.
	Ready bool
	OS    string
}

// Nodes lists the nodes, control planes first. None is Fresh.
func (c Cluster) Nodes(ctx context.Context) (nodes []*Node, err error) {
	err = Persist(ctx, func() error {
		nodes = nil
		_, err := paging.Each(ctx, c.CoreV1().Nodes().List, metav1.ListOptions{}, func(object *corev1.Node) {
			nodes = append(nodes, nodeOf(object))
		})
		return err
	})
	slices.SortFunc(nodes, func(a, b *Node) int {
		if a.ControlPlane != b.ControlPlane {
			return map[bool]int{true: -1, false: 1}[a.ControlPlane]
		}
		return strings.Compare(a.Name, b.Name)
	})
	return nodes, err
}

// node returns one node. A node that has been deleted counts as down.
func (c Cluster) node(ctx context.Context, name string) (*Node, error) {
	object, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &Node{Node: &inventory.Node{Name: name, Down: true}}, nil
	} else if err != nil {
		return nil, err
	}
	return nodeOf(object), nil
}

func nodeOf(object *corev1.Node) *Node {
	return &Node{
		Node: inventory.NodeOf(object),
		OS:   object.Labels[corev1.LabelOSStable],
		Ready: slices.ContainsFunc(object.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
		}),
	}
}

// Names returns the names of some nodes.
func Names(nodes []*Node) (names []string) {
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names
}

const (
	pollInterval = time.Second
	// outageLimit covers the restart of a cluster's only API server.
	outageLimit = 5 * time.Minute
	// refusalLimit covers the moment after its start in which an API server refuses all users of RBAC.
	refusalLimit = 20 * time.Second
)

// Persist repeats requests that fail, since a rotation restarts the very servers that it talks to.
func Persist(ctx context.Context, requests func() error) error {
	began := time.Now()
	// Refusals are timed by themselves, since they may follow a long outage.
	lastOutage := began
	for {
		err := requests()
		switch {
		case err == nil || apierrors.IsInvalid(err) || apierrors.IsNotFound(err) || isFinal(err):
			return err
		case !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) && !apierrors.IsBadRequest(err):
			lastOutage = time.Now()
		}
		if time.Since(began) > outageLimit || time.Since(lastOutage) > refusalLimit {
			return err
		}
		if err := pause(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// persistently is Persist for a request that has a result.
func persistently[Result any](ctx context.Context, request func() (Result, error)) (result Result, err error) {
	err = Persist(ctx, func() (err error) {
		result, err = request()
		return err
	})
	return result, err
}

// systemConfigMap reads a ConfigMap in kube-system.
func (c Cluster) systemConfigMap(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	return persistently(ctx, func() (*corev1.ConfigMap, error) {
		return c.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	})
}

// Refusal is an error that trying again cannot mend.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func isFinal(err error) bool {
	_, isRefusal := errors.AsType[Refusal](err)
	return isRefusal
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(length):
		return nil
	}
}
