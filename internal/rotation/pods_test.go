package rotation

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func stepPod() *corev1.Pod {
	runner := &Runner{Options: Options{Image: "example.com/credkeeper:v1", PullSecrets: []string{"pull"}}}
	return podExecutor{runner}.podFor(job{node: worker(), step: nodestep.Trust, request: nodestep.Request{Node: "w1"}})
}

func TestPodOfAStep(t *testing.T) {
	pod := stepPod()
	spec, container := pod.Spec, pod.Spec.Containers[0]
	expect.Equal(t, "node", spec.NodeName, "w1")
	expect.Equal(t, "has a token", *spec.AutomountServiceAccountToken, false)
	expect.Equal(t, "reaches the node", spec.HostPID && spec.HostNetwork && *container.SecurityContext.Privileged, true)
	expect.Equal(t, "user", *container.SecurityContext.RunAsUser, 0)
	expect.Equal(t, "restarts", spec.RestartPolicy, corev1.RestartPolicyNever)
	expect.Equal(t, "tolerations", spec.Tolerations, []corev1.Toleration{{Operator: corev1.TolerationOpExists}})
	expect.Equal(t, "pull secrets", spec.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "pull"}})
	expect.Equal(t, "result", container.TerminationMessagePolicy, corev1.TerminationMessageFallbackToLogsOnError)
	expect.Equal(t, "arguments", container.Args, []string{
		"node", "step", "trust", "--request=" + nodestep.Request{Node: "w1"}.Encode(),
		"--root=" + container.VolumeMounts[0].MountPath,
	})
	expect.Equal(t, "shares its name", pod.Name == stepPod().Name, false)
}

func TestFailureOf(t *testing.T) {
	in := func(phase corev1.PodPhase, state corev1.ContainerState) corev1.PodStatus {
		return corev1.PodStatus{Phase: phase, ContainerStatuses: []corev1.ContainerStatus{{State: state}}}
	}
	waiting := func(reason string) corev1.PodStatus {
		return in(corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}})
	}
	ended := func(code int32, output string) corev1.PodStatus {
		terminated := &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Error", Message: output}
		return in(corev1.PodRunning, corev1.ContainerState{Terminated: terminated})
	}
	for name, test := range map[string]struct {
		status corev1.PodStatus
		age    time.Duration
		want   []string
	}{
		"new":                {status: corev1.PodStatus{Phase: corev1.PodPending}},
		"a slow pull":        {status: waiting("ContainerCreating"), age: startLimit},
		"a busy registry":    {status: waiting("ErrImagePull"), age: pullLimit},
		"about to succeed":   {status: ended(0, "")},
		"a long step":        {status: corev1.PodStatus{Phase: corev1.PodRunning}, age: stepLimit},
		"no such image":      {waiting("ImagePullBackOff"), time.Minute, []string{"credkeeper:v1", "ImagePullBackOff", "--image"}},
		"another machine's":  {ended(255, "exec format error"), 0, []string{"code 255", "exec format error", "--image"}},
		"never started":      {waiting("ContainerCreating"), 2 * startLimit, []string{"has not started", "--manual"}},
		"evicted":            {corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted"}, 0, []string{"Evicted"}},
		"a kubelet is quiet": {corev1.PodStatus{Phase: corev1.PodRunning}, 2 * stepLimit, []string{"stopped telling"}},
	} {
		t.Run(name, func(t *testing.T) {
			pod := stepPod()
			pod.Status = test.status
			if err := failureOf(pod, test.age); test.want == nil {
				expect.NoError(t, err)
			} else {
				expect.Error(t, err, test.want...)
			}
		})
	}

	pod := stepPod()
	const failure = "restarting the kubelet: systemctl: Error: no such unit\nsecond line"
	pod.Status = ended(1, "changed /etc/kubernetes/kubelet.conf\nError: "+failure+"\n")
	expect.Equal(t, "a step's own error", failureOf(pod, 0).Error(), failure)
}
