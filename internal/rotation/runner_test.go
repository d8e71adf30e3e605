package rotation_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
	"github.com/credkeeper/credkeeper/internal/rotation/clusterca"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

// stage runs the real Runner on a fake API server, whose nodes are models that do a step as soon as it has a pod.
type stage struct {
	*fakeapi.Server
	*authorities
	t       *testing.T
	options rotation.Options
	record  *rotation.Record
	// check answers for each gate.
	check    func(gate string) check.Report
	editPlan func(rotation.Plan)

	mu    sync.Mutex
	disks map[string]disk
	// done has each step but a report as "STEP NODE", and fails has those that fail.
	done, fails, said []string
	// breaks is a step after which its node is not Ready.
	breaks string
	// failsProof is a step that changes the files, and then fails.
	failsProof string
}

func onStage(t *testing.T, test func(*testing.T, *stage)) {
	synctest.Test(t, func(t *testing.T) {
		s := &stage{Server: fakeapi.New(), authorities: newAuthorities(t), t: t, disks: map[string]disk{
			"cp1": controlPlaneDisk(), "cp2": controlPlaneDisk(), "w1": workerDisk(), "w2": workerDisk(),
		}}
		s.record = &rotation.Record{ID: "abc", Old: s.old.PEM, New: s.new.PEM}
		s.check = func(string) check.Report { return check.Report{Safe: true} }
		s.options = rotation.Options{Identity: "driver", Parallel: 1, Say: func(line string) { s.said = append(s.said, line) }}
		for name := range s.disks {
			s.putNode(name, "", corev1.ConditionTrue)
		}
		s.Intercept(s.runPod)
		test(t, s)
	})
}

func (s *stage) putNode(name, report string, ready corev1.ConditionStatus) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	node.Annotations = map[string]string{nodereport.Annotation: report}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}
	if strings.HasPrefix(name, "cp") {
		node.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
	}
	s.Put(node)
}

func (s *stage) setReady(name string, ready corev1.ConditionStatus) {
	node := fakeapi.Get(s.Server, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
	s.putNode(name, node.Annotations[nodereport.Annotation], ready)
}

func (s *stage) runPod(request fakeapi.Request) (runtime.Object, error) {
	if pod, isPod := request.Object.(*corev1.Pod); isPod {
		pod.Status.Phase = corev1.PodSucceeded
		if err := s.step(pod.Spec.NodeName, nodestep.Step(pod.Spec.Containers[0].Args[2])); err != nil {
			pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Message: err.Error()}
		}
	}
	return nil, nil
}

func (s *stage) step(name string, step nodestep.Step) error {
	time.Sleep(time.Second)
	s.mu.Lock()
	defer s.mu.Unlock()
	line := string(step) + " " + name
	if slices.Contains(s.fails, line) {
		return errors.New("it is out of order")
	}
	if step != nodestep.Report {
		begun, err := s.disks[name].begun(step, targetOf(s.record))
		if err != nil {
			return err
		}
		s.disks[name], s.done = begun.finished(), append(s.done, line)
	}
	report := *s.reportOf(s.disks[name])
	report.Node, report.Taken, report.Published = name, time.Now(), time.Now()
	report.Step = &nodereport.Step{Name: string(step), Failed: line == s.failsProof}
	encoded, err := report.Encode()
	ready := fakeapi.Get(s.Server, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}).Status.Conditions[0].Status
	if line == s.breaks {
		ready = corev1.ConditionFalse
	}
	s.putNode(name, encoded, ready)
	return err
}

var errStillWaiting = errors.New("still waiting")

// drive is one run of the command, some time after the last.
func (s *stage) drive() error {
	time.Sleep(time.Hour)
	ctx, cancel := context.WithTimeoutCause(s.t.Context(), 5*time.Minute, errStillWaiting)
	defer cancel()
	cluster := rotation.ClusterOn(s.Server)
	plan, err := kind.Plan(&clusterca.Rotation{Run: &kind.Run{Record: s.record, Cluster: cluster}})
	expect.NoError(s.t, err)
	if s.editPlan != nil {
		s.editPlan(plan)
	}
	for at, phase := range plan {
		plan[at].Request = func(*rotation.Node) (nodestep.Request, error) { return nodestep.Request{}, nil }
		if gate := phase.Gate; gate != nil {
			gate.Check = func(context.Context) (check.Report, error) { return s.check(gate.Name), nil }
		}
	}
	s.options.ReportsSince, s.done, s.said = time.Now(), nil, nil
	return rotation.Drive(ctx, cluster, s.options, func(ctx context.Context, runner *rotation.Runner) error {
		return runner.Run(ctx, s.record, plan)
	})
}

// driveUntil has the driver stop at a step that fails, and takes the record from the cluster, as the next run does.
func (s *stage) driveUntil(failing string) {
	s.t.Helper()
	s.fails = []string{failing}
	expect.Error(s.t, s.drive(), strings.Fields(failing)[1]+": ", "out of order")
	s.fails = nil
	var err error
	s.record, err = rotation.ClusterOn(s.Server).Record(s.t.Context())
	expect.NoError(s.t, err)
}

func (s *stage) timesSaid(part string) int { return strings.Count(strings.Join(s.said, "\n"), part) }

func wholeRotation() (steps []string) {
	for _, step := range []nodestep.Step{"trust", "serve", "sign", "renew", "drop", "clean-up"} {
		for _, node := range []string{"cp1", "cp2", "w1", "w2"} {
			if node[0] == 'c' || (step != nodestep.Serve && step != nodestep.Sign) {
				steps = append(steps, fmt.Sprint(step, " ", node))
			}
		}
	}
	return steps
}

func TestRunnerLeavesNothingBehind(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		var askedAfter []string
		s.options.Confirm = func(context.Context, string) error {
			askedAfter = append(askedAfter, s.done[len(s.done)-1])
			return nil
		}
		expect.NoError(t, s.drive())
		expect.Equal(t, "steps", s.done, wholeRotation())
		expect.Equal(t, "asked after", askedAfter, []string{"trust w2", "renew w2"})
		for _, resource := range []string{"pods", "leases", "configmaps"} {
			expect.Equal(t, "deleted "+resource, len(s.Requests(resource, "delete")), len(s.Requests(resource, "create")))
		}
	})
}

func TestWorkersStepInParallelAndControlPlanesOneAtATime(t *testing.T) {
	for _, parallel := range []int{1, 2} {
		onStage(t, func(t *testing.T, s *stage) {
			s.options.Parallel = parallel
			running, most := map[string]int{}, map[string]int{}
			count := func(role string, change int) {
				s.mu.Lock()
				defer s.mu.Unlock()
				running[role] += change
				most[role] = max(most[role], running[role])
			}
			s.Intercept(func(request fakeapi.Request) (runtime.Object, error) {
				pod, isPod := request.Object.(*corev1.Pod)
				if isPod && pod.Spec.Containers[0].Args[2] != string(nodestep.Report) {
					role := strings.TrimRight(pod.Spec.NodeName, "12")
					count(role, 1)
					defer count(role, -1)
				}
				return s.runPod(request)
			})
			expect.NoError(t, s.drive())
			expect.Equal(t, "most nodes at once", most, map[string]int{"cp": 1, "w": parallel})
		})
	}
}

func TestRunnerStopsAtAFailureAndGoesOnFromThere(t *testing.T) {
	for at, failing := range wholeRotation() {
		onStage(t, func(t *testing.T, s *stage) {
			s.driveUntil(failing)
			expect.Equal(t, "before "+failing, s.done, wholeRotation()[:at])
			expect.Equal(t, "reached", s.record.Reached, strings.Fields(failing)[0])
			expect.NoError(t, s.drive())
			expect.Equal(t, "from "+failing, s.done, wholeRotation()[at:])
		})
	}
}

func TestANodeThatFailedItsProofStopsTheNextRunToo(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.breaks = "trust w1"
		expect.Error(t, s.drive(), errStillWaiting.Error())
		var err error
		s.record, err = rotation.ClusterOn(s.Server).Record(t.Context())
		expect.NoError(t, err)

		s.breaks = ""
		expect.Error(t, s.drive(), errStillWaiting.Error())
		expect.Equal(t, "steps while it is not Ready", s.done, []string{"trust w1"})
		s.setReady("w1", corev1.ConditionTrue)
		expect.NoError(t, s.drive())
		expect.Equal(t, "steps once it is mended", s.done, wholeRotation()[2:])
	})
}

func TestAGateWithAWaivedCheckIsNotCalledSafe(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.check = func(string) check.Report {
			return check.Report{Safe: true, Checks: []check.Result{{Name: "pods", Status: check.Ignored}}}
		}
		expect.NoError(t, s.drive())
		expect.Equal(t, "times that the check is named", s.timesSaid("passed without checking pods"), 3)
		expect.Equal(t, "times that it says safe", s.timesSaid("safe"), 0)
	})
}

func TestManualRunTakesNoReportFromBeforeItsStart(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		time.AfterFunc(time.Hour-2*time.Minute, func() { _ = s.step("cp1", nodestep.Report) })
		s.options.Manual = true
		expect.Error(t, s.drive(), errStillWaiting.Error())
		expect.Equal(t, "reports asked for", s.timesSaid("node step report"), 2)
	})
}

func TestRunnerStaysAtAGate(t *testing.T) {
	blocked := check.Report{Checks: []check.Result{
		{Name: "pods", Items: []check.Item{{Name: "a/web", Problem: "is stale", Fix: "restart it"}}},
	}}
	onStage(t, func(t *testing.T, s *stage) {
		s.options.Confirm = func(context.Context, string) error { return errors.New("no") }
		expect.Error(t, s.drive(), "no")
		expect.Equal(t, "steps", s.done, wholeRotation()[:4])

		// The gate shuts while the operator thinks.
		s.options.Confirm = func(context.Context, string) error {
			s.check = func(string) check.Report { return blocked }
			return nil
		}
		expect.Error(t, s.drive(), errStillWaiting.Error())
		expect.Equal(t, "steps", s.done, nil)
		expect.Equal(t, "times that the reason is shown", s.timesSaid("a/web: is stale"), 1)
	})
}

func TestRunnerWaitsForANodeAndBringsItAlong(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.setReady("w1", corev1.ConditionUnknown)
		time.AfterFunc(time.Hour+2*time.Minute, func() { s.setReady("w1", corev1.ConditionTrue) })
		expect.NoError(t, s.drive())
		expect.Equal(t, "steps", s.done[:5], []string{"trust cp1", "trust cp2", "trust w2", "trust w1", "serve cp1"})
		expect.Equal(t, "times that the wait is shown", s.timesSaid("w1: is down"), 1)
	})
}

func TestRunnerNamesANodeThatItLeavesBehind(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.setReady("w1", corev1.ConditionUnknown)
		s.options.WithoutAbsentNodes = true
		expect.NoError(t, s.drive())
		expect.Equal(t, "times that it is named", s.timesSaid("node readmit"), 1)
	})
}

func TestUndoGoesPastAWorkerThatMayBeLockedOut(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.driveUntil("drop cp2")
		s.record.Undoing, s.record.Passed, s.fails = true, "", []string{"report w1"}
		expect.Error(t, s.drive(), "w1: ", "out of order")
		expect.Equal(t, "what is served", s.disks["cp1"].serving|s.disks["cp2"].serving, oldCA)
	})
}

func TestUndoStopsAtAWorkerThatItWouldLockOut(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.driveUntil("drop w2")
		s.record.Undoing, s.record.Passed, s.fails = true, "", []string{"trust w1"}
		expect.Error(t, s.drive(), "w1: ", "out of order")
		expect.Equal(t, "what is served", s.disks["cp1"].serving|s.disks["cp2"].serving, newCA)
	})
}

// obey has each command run that a manual run prints.
func (s *stage) obey() {
	s.options.Manual = true
	s.options.Say = func(line string) {
		if _, command, isCommand := strings.Cut(line, "credkeeper node step "); isCommand {
			step, encoded, _ := strings.Cut(command, " --request=")
			request, _ := nodestep.Decode(encoded)
			go func() { _ = s.step(request.Node, nodestep.Step(step)) }()
		}
	}
}

func TestManualStepThatFailsAfterItsChangesIsNotDone(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.obey()
		s.failsProof = "drop cp1"
		for range 2 {
			expect.Error(t, s.drive(), "cp1: its step has failed")
		}
		s.failsProof = ""
		expect.NoError(t, s.drive())
	})
}

func TestAControlPlaneMayFallSilentDuringItsStep(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.Intercept(func(request fakeapi.Request) (runtime.Object, error) {
			pod, isPod := request.Object.(*corev1.Pod)
			if !isPod || pod.Spec.NodeName != "cp1" || pod.Spec.Containers[0].Args[2] != "trust" {
				return s.runPod(request)
			}
			pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(metav1.Now())}
			s.setReady("cp1", corev1.ConditionUnknown)
			ended := pod.DeepCopy()
			time.AfterFunc(90*time.Second, func() {
				s.setReady("cp1", corev1.ConditionTrue)
				_, _ = s.runPod(fakeapi.Request{Object: ended})
				ended.Namespace = metav1.NamespaceSystem
				s.Put(ended)
			})
			return nil, nil
		})
		expect.NoError(t, s.drive())
	})
}

func TestManualRunPrintsEachCommandAndStartsNoPod(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.obey()
		expect.NoError(t, s.drive())
		s.mu.Lock()
		defer s.mu.Unlock()
		expect.Equal(t, "steps", slices.Sorted(slices.Values(s.done)), slices.Sorted(slices.Values(wholeRotation())))
		expect.Equal(t, "pods", len(s.Requests("pods", "create")), 0)
	})
}

func TestNoFurtherNodeIsChangedUntilAPhasesProofPasses(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		proof := check.Report{Checks: []check.Result{{Name: "api-services", Items: []check.Item{{Name: "metrics", Problem: "fails"}}}}}
		s.editPlan = func(plan rotation.Plan) { plan[0].Proof = func(context.Context) check.Report { return proof } }
		for range 2 {
			expect.Error(t, s.drive(), errStillWaiting.Error())
			expect.Equal(t, "steps", s.done, []string{"trust cp1"})
			expect.Equal(t, "times that the reason is shown", s.timesSaid("metrics: fails"), 1)
		}
		proof.Safe = true
		expect.NoError(t, s.drive())
	})
}

func TestAWorkerWithNoPartIsNeitherAskedNorAwaited(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.editPlan = func(plan rotation.Plan) {
			for at := range plan {
				plan[at].ControlPlanesOnly = true
			}
		}
		s.fails = []string{"report w1"}
		s.setReady("w2", corev1.ConditionUnknown)
		expect.NoError(t, s.drive())
	})
}

func TestAGateThatNeedsNewReportsSeesWhatHasChangedSinceTheLast(t *testing.T) {
	onStage(t, func(t *testing.T, s *stage) {
		s.editPlan = func(plan rotation.Plan) {
			plan[plan.Index("drop")].Gate.NeedsNewReports = true
			unmet := plan[plan.Index("renew")].Unmet
			plan[plan.Index("renew")].Unmet = func(report *nodereport.Report) string {
				s.mu.Lock()
				defer s.mu.Unlock()
				if s.done != nil && s.done[len(s.done)-1] == "renew w2" && !slices.Contains(s.done[:len(s.done)-1], "renew w2") {
					spoiled := s.disks["w1"]
					spoiled.kubelet = oldCA
					s.disks["w1"] = spoiled
				}
				return unmet(report)
			}
		}
		expect.NoError(t, s.drive())
		expect.Equal(t, "steps", s.done[10:14], []string{"renew w1", "renew w2", "renew w1", "drop cp1"})
	})
}
