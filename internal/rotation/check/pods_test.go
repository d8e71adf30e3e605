package check

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func runningPod(name string, change func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "main", VolumeMounts: []corev1.VolumeMount{{Name: "access"}}}},
			Volumes: []corev1.Volume{{Name: "access", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
				{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: bundle.ConfigMapName}}},
			}}}}},
		},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}},
		}},
	}
	change(pod)
	return pod
}

func ownedBy(kind, name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Labels = map[string]string{"pod-template-hash": "abc"}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, Controller: new(true)}}
	}
}

func TestPodsThatStartedTooEarlyAreGroupedByOwner(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		plain := func(*corev1.Pod) {}
		f.Put(
			runningPod("web-1", ownedBy("ReplicaSet", "web-abc")), runningPod("web-2", ownedBy("ReplicaSet", "web-abc")),
			runningPod("db-0", ownedBy("StatefulSet", "db")), runningPod("odd-owner", ownedBy("DaemonSet", "x; echo")),
			runningPod("job-1", ownedBy("Job", "job")), runningPod("job-2", ownedBy("Job", "job")),
			runningPod("annotated", func(p *corev1.Pod) { p.Annotations[reloadsCA] = "True" }),
			runningPod("sub-path", func(p *corev1.Pod) {
				p.Annotations[reloadsCA], p.Spec.Containers[0].VolumeMounts[0].SubPath = "true", "ca.crt"
			}),
			runningPod("no-mount", func(p *corev1.Pod) { p.Spec.Containers[0].VolumeMounts = nil }),
			runningPod("waiting", func(p *corev1.Pod) { p.Status.ContainerStatuses[0].State.Running = nil }),
			runningPod("restarted-early", plain), runningPod("restarted-late", plain),
		)
		f.publish(f.both(), "kube-system", "a")
		time.Sleep(5 * time.Second)
		f.Put(runningPod("created-after", plain), runningPod("restarted-early", plain))
		time.Sleep(2 * time.Minute)
		f.Put(runningPod("restarted-late", plain))

		pods := f.expect("pods blocked: a/deployment/web a/job/job a/pod/odd-owner a/pod/restarted-early a/pod/sub-path a/statefulset/db").Checks[2]
		expect.Equal(t, "fix", pods.Items[0].Fix, "kubectl --namespace a rollout restart deployment/web")
		expect.Equal(t, "fix", pods.Items[1].Fix, "kubectl --namespace a delete pod job-1 job-2")
		expect.Equal(t, "count", strings.HasPrefix(pods.Items[0].Problem, "2 of its pods"), true)
	})
}

func mounting(source corev1.VolumeSource) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.Volumes[0].VolumeSource = source }
}

func onNode(name string) func(*corev1.Pod) { return func(pod *corev1.Pod) { pod.Spec.NodeName = name } }

func TestAPodMayHaveReadTheCAFromASecret(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		whole := mounting(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "legacy"}})
		onlyToken := &corev1.SecretVolumeSource{SecretName: "legacy", Items: []corev1.KeyToPath{{Key: "token"}}}
		f.Put(
			legacySecret(f.old.PEM),
			runningPod("mount", whole),
			runningPod("only-token", mounting(corev1.VolumeSource{Secret: onlyToken})),
			runningPod("reloads", func(pod *corev1.Pod) {
				whole(pod)
				pod.Annotations[reloadsCA] = "true"
			}),
			runningPod("variable", func(pod *corev1.Pod) {
				from := &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "tool"}}
				pod.Spec.Containers[0] = corev1.Container{Name: "main", EnvFrom: []corev1.EnvFromSource{{SecretRef: from}}}
			}),
		)
		f.publishBoth()
		f.Put(legacySecret(f.both()), secret("tool", "config", kubeconfigWith(f.both())))
		report := f.expect("settle blocked: a/legacy", "pods blocked: a/pod/mount a/pod/variable")
		f.expectText(report, "pods", "through a/legacy", "delete pod mount")

		time.Sleep(time.Hour)
		f.Put(runningPod("mount", whole))
		f.expect("pods blocked: a/pod/variable")
	})
}

func TestAnInitContainersCopyOutlivesARestart(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		ran := metav1.Now()
		withInit := func(shares bool) func(*corev1.Pod) {
			return func(pod *corev1.Pod) {
				mounts := []corev1.VolumeMount{{Name: "access"}, {Name: "work", ReadOnly: !shares}}
				pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "work"})
				pod.Spec.InitContainers = []corev1.Container{{Name: "init", VolumeMounts: mounts}}
				pod.Spec.Containers[0].VolumeMounts = mounts
				state := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{StartedAt: ran}}
				pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "init", State: state}}
			}
		}
		f.publishBoth()
		f.Put(runningPod("copies", withInit(true)), runningPod("cannot-copy", withInit(false)))
		f.expect("pods blocked: a/pod/copies")
		ran = metav1.Now()
		f.Put(runningPod("copies", withInit(true)))
		f.expect()
	})
}

func TestANodesClockThatIsAheadHidesNoPod(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		ahead := func(pod *corev1.Pod) {
			onNode := metav1.NewTime(time.Now().Add(6 * time.Hour))
			pod.Status.StartTime = &onNode
			pod.Status.ContainerStatuses[0].State.Running.StartedAt = onNode
		}
		f.Put(runningPod("ahead", ahead), runningPod("jumped", func(pod *corev1.Pod) {
			ahead(pod)
			pod.Status.StartTime = new(metav1.Now())
			pod.ManagedFields = []metav1.ManagedFieldsEntry{{Subresource: "status", Time: new(metav1.Now())}}
		}))
		f.publishBoth()
		f.Put(runningPod("later", ahead))
		f.expect("pods blocked: a/pod/ahead a/pod/jumped")
	})
}

// recreate deletes a namespace's ConfigMap, and has a field manager create it with both CAs.
func (f *fixture) recreate(namespace, manager string) {
	configMap := written(namespace, bundle.ConfigMapName, map[string]string{"ca.crt": f.both()})
	configMap.ManagedFields[0].Manager = manager
	f.Remove(configMap)
	f.Put(configMap)
}

func TestAPodInANewNamespaceMayPredateItsConfigMap(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		f.publish(f.old.PEM, "restored")
		f.Put(runningPod("early", func(pod *corev1.Pod) { pod.Namespace = "restored" }))
		time.Sleep(time.Minute)
		f.recreate("restored", bundle.RestorerFieldManager)
		time.Sleep(time.Hour)
		f.expect("pods blocked: restored/pod/early")
	})
}

func TestAKubeletMayServeADeletedImmutableConfigMap(t *testing.T) {
	for _, manager := range []string{bundle.ReplacerFieldManager, "kube-controller-manager"} {
		run(t, func(t *testing.T, f *fixture) {
			f.Put(f.reporting(f.report("w1", f.both(), f.old)), f.reporting(f.report("idle", f.both(), f.old)))
			f.publish(f.both(), "kube-system")
			f.recreate("a", manager)
			time.Sleep(time.Hour)
			f.Put(runningPod("rolled", onNode("w1")))
			f.expectText(f.expect("settle unknown: a"), "settle", "immutable", "restart the kubelet of w1,")

			time.Sleep(time.Minute)
			f.Put(f.reporting(f.report("w1", f.both(), f.old)))
			f.expect("pods blocked: a/pod/rolled")
			time.Sleep(time.Hour)
			f.Put(runningPod("rolled", onNode("w1")))
			f.expect()
		})
	}
}

func TestAMutableConfigMapThatWasRestoredNeedsNoKubeletRestart(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.Put(f.reporting(f.report("w1", f.both(), f.old)))
		f.publishBoth()
		f.recreate("a", bundle.RestorerFieldManager)
		time.Sleep(time.Hour)
		f.Put(runningPod("rolled", onNode("w1")))
		f.expect()
	})
}

func TestAPodOnANodeThatIsDownGetsNoRestartCommand(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.Put(down(f.reporting(f.report("w1", f.both(), f.old))), runningPod("agent-1", func(pod *corev1.Pod) {
			ownedBy("DaemonSet", "agent")(pod)
			onNode("w1")(pod)
		}))
		f.publishBoth()
		pods := f.expect("pods blocked: a/daemonset/agent")
		f.expectText(pods, "pods", "on a node that is down (w1)", "bring back or delete w1")
	})
}

func TestARestartIsOfferedOnlyWhereItWouldHelp(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		stranded := runningPod("db-0", ownedBy("StatefulSet", "db"))
		stranded.Spec.NodeName = "w1"
		f.Put(down(node("w1", "")), stranded, runningPod("job-1", ownedBy("Job", "job")),
			runningPod("web-1", ownedBy("ReplicaSet", "web-abc")))
		restarts := func() (offered []Restart) {
			for _, result := range Check(t.Context(), f.clients, f.question).Checks {
				for _, item := range result.Items {
					if item.Restart != nil {
						offered = append(offered, *item.Restart)
					}
				}
			}
			return offered
		}
		expect.Equal(t, "before the CA is published", restarts(), nil)
		published := time.Now().Add(time.Second) // A change is known only to the second.
		f.publishBoth()
		expect.Equal(t, "afterwards", restarts(), []Restart{{Namespace: "a", Kind: "deployment", Name: "web", After: published}})
	})
}
