package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

// checkRotation measures the worst case, in which every namespace and every pod is an offender of its own.
func (b *bench) checkRotation() {
	b.growTo(b.many, b.newBundle(0))
	core, pods := b.client.CoreV1(), 2*b.many
	b.load(pods, func(ctx context.Context, i int) error {
		namespace := b.namespaces[i%len(b.namespaces)]
		pod, err := core.Pods(namespace).Create(ctx, podWithCA(fmt.Sprint("pod-", i)), metav1.CreateOptions{})
		if err != nil {
			return err
		}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
		_, err = core.Pods(namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		return err
	})
	b.inTurns([]contestant{credkeeper}, func(who contestant) {
		check := exec.CommandContext(b.t.Context(), b.copyOf(harness.Binary(b.t)), "check-rotation", "--before=switch", "--output=json",
			"--kubeconfig="+harness.Kubeconfig(b.t, b.cluster.Admin(b.t)), "--new-ca="+b.settledFile(harness.NewCA(b.t, "new").PEM))
		// The process stays until its output is read, if that is more than a pipe holds. Its rusage would include ours.
		check.Args = append(check.Args, paddingFlags()...)
		stdout, err := check.StdoutPipe()
		harness.Check(b.t, errors.Join(err, check.Start()))
		reader := bufio.NewReaderSize(stdout, 16)
		_, err = reader.Peek(1)
		harness.Check(b.t, err)
		b.record(checkMemory, who, peakMiB(b.t, check.Process.Pid))
		output, err := io.ReadAll(reader)
		_ = check.Wait() // It exits with 1.
		harness.Check(b.t, errors.Join(err, harness.Equal(strings.Count(string(output), "delete pod "), pods)))
	})
}

// paddingFlags name files that do not exist, which makes the output of even a tiny run fill a pipe.
func paddingFlags() []string {
	return slices.Repeat([]string{"--kubeconfig-file=/nonexistent"}, 500)
}

func podWithCA(name string) *corev1.Pod {
	ca := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: harness.RootCAConfigMap}}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "main", Image: "none", VolumeMounts: []corev1.VolumeMount{{Name: "ca", MountPath: "/ca"}}}},
		Volumes:    []corev1.Volume{{Name: "ca", VolumeSource: corev1.VolumeSource{ConfigMap: ca}}},
	}}
}
