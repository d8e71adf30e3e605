package rotation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// This file runs a step in a privileged pod on its node. The result comes back in the pod's status, since exec and
// logs go from the API server to the kubelet, and that path may be broken in mid-rotation.

const (
	// startLimit is how long a node may take to pull the image and start the pod.
	startLimit = 5 * time.Minute
	// stepLimit is when the kubelet ends a step, so that none outlives a driver that was killed by much.
	stepLimit = 30 * time.Minute
	// pullLimit is how long a pull may keep failing, as when a registry is busy.
	pullLimit = 20 * time.Second

	hostRoot = "/host"
)

type podExecutor struct{ *Runner }

func (r *Runner) pods() corev1client.PodInterface {
	return r.cluster.CoreV1().Pods(metav1.NamespaceSystem)
}

func (p podExecutor) podFor(j job) *corev1.Pod {
	pod := &corev1.Pod{
		// The name is chosen here, so that creating the pod can be tried again.
		ObjectMeta: metav1.ObjectMeta{
			Name:   "credkeeper-" + string(j.step) + "-" + utilrand.String(8),
			Labels: ownLabels(),
		},
		Spec: corev1.PodSpec{
			NodeName:                     j.node.Name,
			HostPID:                      true,
			HostNetwork:                  true,
			DNSPolicy:                    corev1.DNSDefault,
			AutomountServiceAccountToken: new(false),
			EnableServiceLinks:           new(false),
			RestartPolicy:                corev1.RestartPolicyNever,
			ActiveDeadlineSeconds:        new(int64(stepLimit / time.Second)),
			PriorityClassName:            "system-node-critical",
			Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Volumes: []corev1.Volume{{
				Name:         "host",
				VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}},
			}},
			Containers: []corev1.Container{{
				Name:            "step",
				Image:           p.Image,
				ImagePullPolicy: corev1.PullIfNotPresent,
				Args:            append(j.command(), "--root="+hostRoot),
				VolumeMounts:    []corev1.VolumeMount{{Name: "host", MountPath: hostRoot}},
				// A step that fails prints its error last, and so does an image that has no such command.
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				SecurityContext: &corev1.SecurityContext{
					Privileged: new(true), RunAsUser: new(int64(0)), RunAsGroup: new(int64(0)),
				},
			}},
		},
	}
	for _, name := range p.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return pod
}

func (p podExecutor) run(ctx context.Context, j job) error {
	pod := p.podFor(j)
	err := Persist(ctx, func() error {
		_, err := p.pods().Create(ctx, pod, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("its pod was refused (%w): allow privileged pods in kube-system, or pass --manual", err)
	}
	err = p.awaitPod(ctx, pod)
	if ctx.Err() != nil {
		return err // A step should not be cut short. The next driver waits for this pod, and removes it.
	}
	if removeErr := p.removePod(ctx, pod.Name); err != nil || removeErr != nil {
		return cmp.Or(err, removeErr)
	}
	later, err := persistently(ctx, func() (*Node, error) { return p.cluster.node(ctx, j.node.Name) })
	if err == nil && !hasReportedSince(j.node, later) {
		err = errors.New("its step has ended well, and yet the Node has no new report: " +
			"see that --image is credkeeper's, and that no other tool removes the Node's annotations")
	}
	return err
}

// awaitPod waits for a step's pod to end, and returns the step's error.
func (r *Runner) awaitPod(ctx context.Context, pod *corev1.Pod) error {
	began := time.Now()
	lastUp := began
	for {
		var node *Node
		var current *corev1.Pod
		err := Persist(ctx, func() (err error) {
			if node, err = r.cluster.node(ctx, pod.Spec.NodeName); err == nil {
				current, err = r.pods().Get(ctx, pod.Name, metav1.GetOptions{})
			}
			return err
		})
		switch {
		case err == nil && current.Status.Phase == corev1.PodSucceeded:
			return nil
		case err == nil && !node.Down:
			lastUp = time.Now()
		// A control plane's kubelet may call only its own API server, and is silent while the step restarts that.
		case err == nil && node.ControlPlane && hasBegunChange(current) && time.Since(lastUp) < proofLimit:
		case node != nil && node.Down:
			return r.nodeWentDown(current)
		case err != nil:
			return fmt.Errorf("its pod: %w", err)
		}
		if err := failureOf(current, time.Since(began)); err != nil {
			return err
		}
		if err := pause(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// hasBegunChange reports whether a step that changes its node has started. pod may be nil.
func hasBegunChange(pod *corev1.Pod) bool {
	return pod != nil && pod.Status.StartTime != nil &&
		!slices.Contains(pod.Spec.Containers[0].Args, string(nodestep.Report))
}

// nodeWentDown tells a node that was already gone from one that its step may have broken.
func (r *Runner) nodeWentDown(pod *corev1.Pod) error {
	if !hasBegunChange(pod) {
		return errNodeDown
	}
	return errors.New("the node went down during its step: see its kubelet's log. " +
		"If the node has only lost power, run this again, which goes on without it and brings it along later")
}

// failureOf returns why a pod has failed or cannot start, or nil if it may still succeed.
func failureOf(pod *corev1.Pod, age time.Duration) error {
	const fixImage = "pass an --image that the node can pull and run, or --manual"
	image := pod.Spec.Containers[0].Image
	var state corev1.ContainerState
	if statuses := pod.Status.ContainerStatuses; len(statuses) > 0 {
		state = statuses[0].State
	}
	switch {
	case state.Terminated != nil && state.Terminated.ExitCode != 0:
		output := strings.TrimSpace(state.Terminated.Message)
		if at := strings.LastIndex("\n"+output, "\nError: "); at >= 0 {
			return errors.New(strings.TrimPrefix(output[at:], "Error: "))
		}
		return fmt.Errorf("%s ended with %s, code %d (%s): %s",
			image, state.Terminated.Reason, state.Terminated.ExitCode, output, fixImage)
	case pod.Status.Phase == corev1.PodFailed:
		return fmt.Errorf("its pod has failed: %s %s", pod.Status.Reason, pod.Status.Message)
	case state.Waiting != nil && state.Waiting.Reason != "ContainerCreating" && age > pullLimit:
		return fmt.Errorf("it cannot run %s (%s: %s): %s", image, state.Waiting.Reason, state.Waiting.Message, fixImage)
	case pod.Status.Phase == corev1.PodPending && age > startLimit:
		return fmt.Errorf("its pod has not started in %v: see the kubelet's log, or pass --manual", startLimit)
	case age > stepLimit+startLimit:
		return errors.New("its kubelet has stopped telling the pod's status: see the kubelet's log")
	}
	return nil
}

// removePod does not wait for the kubelet, so that a node which is down cannot run an outdated step on its return.
func (r *Runner) removePod(ctx context.Context, name string) error {
	return Persist(ctx, func() error {
		return ignoreNotFound(r.pods().Delete(ctx, name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	})
}

// awaitEarlierPods lets the steps of an earlier driver end, and removes their pods.
// Their results do not matter, since the nodes' reports show what they have done.
func (r *Runner) awaitEarlierPods(ctx context.Context) (hadPods bool, err error) {
	earlier, err := persistently(ctx, func() (*corev1.PodList, error) {
		return r.pods().List(ctx, metav1.ListOptions{LabelSelector: ownLabels().String()})
	})
	if err != nil {
		return false, err
	}
	for _, pod := range earlier.Items {
		// Nobody approves the requests of that step any more, and it is safe to stop while it waits for them.
		if !slices.Contains(pod.Spec.Containers[0].Args, string(nodestep.Renew)) {
			r.line("prepare", pod.Spec.NodeName, "waiting for an earlier driver's pod "+pod.Name)
			_ = r.awaitPod(ctx, &pod)
		}
		if err := r.removePod(ctx, pod.Name); err != nil {
			return true, err
		}
	}
	return len(earlier.Items) > 0, nil
}
