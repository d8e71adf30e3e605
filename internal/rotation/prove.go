package rotation

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/nodereport"
)

// This file proves that a node works after a step. The step has already published its report with the kubelet's
// credential, on a new connection. What is left is what only the cluster can see.

// proofLimit covers the kubelet's longest back-off before it starts a container again.
const proofLimit = 6 * time.Minute

// health is what worked on a node before a step. What did not work then is not held against the step.
type health struct {
	ready, answersAPIServer bool
	readyPods               []string
}

func (c Cluster) healthOf(ctx context.Context, node *Node) health {
	before := health{ready: node.Ready, answersAPIServer: c.callKubelet(ctx, node.Name) == nil}
	for _, pod := range node.Report.StaticPods {
		if c.checkMirror(ctx, node.Name, pod) == nil {
			before.readyPods = append(before.readyPods, pod.Name)
		}
	}
	return before
}

// callKubelet takes the way of exec and logs.
func (c Cluster) callKubelet(ctx context.Context, node string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return c.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy", "healthz").Do(ctx).Error()
}

// checkMirror fails unless the kubelet says that a static pod is ready, and says so of the process in the report.
func (c Cluster) checkMirror(ctx context.Context, node string, pod nodereport.Process) error {
	// A container's recorded start is cut to the second, and is taken a little apart from its process's start.
	const tolerance = 10 * time.Second
	name, _ := cache.ParseObjectName(pod.Name + "-" + node) // A bad name is not found.
	mirror, err := c.CoreV1().Pods(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	isBehind := func(status corev1.ContainerStatus) bool {
		running := status.State.Running
		return !status.Ready || running == nil || running.StartedAt.Add(tolerance).Before(pod.Started)
	}
	if statuses := mirror.Status.ContainerStatuses; len(statuses) == 0 || slices.ContainsFunc(statuses, isBehind) {
		return fmt.Errorf("its static pod %s is not ready", name)
	}
	return nil
}

// prove waits until a node has done a phase and works, and otherwise returns what is wrong with the node.
func (c Cluster) prove(ctx context.Context, phase Phase, node *Node, before health) error {
	began := time.Now()
	for {
		later, err := c.node(ctx, node.Name)
		if err == nil {
			if lack := phase.Lack(later); lack != "" {
				return fmt.Errorf("its step has ended well, and yet %s", lack)
			}
			err = c.checkHealth(ctx, later, before)
		}
		if err == nil {
			return nil
		}
		if time.Since(began) > proofLimit {
			return fmt.Errorf("it does not work after its step (%w): mend it and run this again, or pass --undo", err)
		}
		if err := pause(ctx, pollInterval); err != nil {
			return err
		}
	}
}

func (c Cluster) checkHealth(ctx context.Context, node *Node, before health) error {
	if before.ready && !node.Ready {
		return errors.New("it is not Ready")
	}
	for _, pod := range node.Report.StaticPods {
		isEssential := slices.Contains(nodereport.ControlPlanePods, path.Base(pod.Name))
		if !isEssential && !slices.Contains(before.readyPods, pod.Name) {
			continue
		}
		if err := c.checkMirror(ctx, node.Name, pod); err != nil {
			return err
		}
	}
	if before.answersAPIServer {
		if err := c.callKubelet(ctx, node.Name); err != nil {
			return fmt.Errorf("the API server cannot call its kubelet: %w", err)
		}
	}
	return nil
}

// awaitProof waits until a phase's own proof passes, and shows why it does not.
func (r *Runner) awaitProof(ctx context.Context, phase Phase) error {
	for phase.Proof != nil {
		report := phase.Proof(ctx)
		if report.Safe {
			break
		}
		what, obstacles := r.obstaclesIn(report, nil)
		if err := r.wait(ctx, phase.Name(), what, obstacles); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
