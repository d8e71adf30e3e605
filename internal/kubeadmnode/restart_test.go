package kubeadmnode

import (
	"strings"
	"testing"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

const readyz = "GET https://127.0.0.1:1/readyz"

func TestWhatIsRestartedAndInWhichOrder(t *testing.T) {
	m := controlPlaneLayout(t).boot()
	all := []string{"TERM " + apiServer, readyz, "TERM " + kcm, "TERM " + scheduler, "TERM kube-vip", "TERM kubelet"}
	want := map[nodestep.Step][]string{
		nodestep.Trust:   {"replace " + kcm, "TERM " + apiServer, readyz, "TERM " + scheduler, "TERM kube-vip", "TERM kubelet"},
		nodestep.Serve:   {readyz},
		nodestep.Sign:    all[:len(all)-1],
		nodestep.Renew:   {"TERM kubelet"},
		nodestep.Drop:    append(all, "GET https://127.0.0.1:1/api"),
		nodestep.CleanUp: {"replace " + kcm},
	}
	for _, step := range m.steps() {
		m.run(forward, step)
		expect.Equal(t, string(step), m.events, want[step])
	}
}

func TestAPIServerThatReloadsAllItsFilesIsNeverRestarted(t *testing.T) {
	m := controlPlaneLayout(t)
	m.write(manifestFile(apiServer), strings.Replace(m.read(manifestFile(apiServer)), kubeletCAFlag, "unused", 1))
	before := m.boot().running[apiServer].procDir
	m.drive(forward, nodestep.CleanUp)
	expect.Equal(t, "its process", m.running[apiServer].procDir, before)
}

func TestSystemdRestartsTheKubelet(t *testing.T) {
	m := workerLayout(t)
	m.write("/run/systemd/system/unit", "")
	m.boot().run(forward, nodestep.Trust)
	expect.Equal(t, "events", m.events, []string{"systemctl restart kubelet"})
}

func TestProgramThatIgnoresTERMIsKilled(t *testing.T) {
	m := workerLayout(t)
	m.addKubeadmPod("agent", []string{kubernetesDir}, "--kubeconfig="+kubeletKubeconfig)
	m.ignoresTERM = "agent"
	m.boot().run(forward, nodestep.Trust)
	expect.Equal(t, "events", m.events, []string{"TERM agent", "KILL agent", "TERM kubelet"})
}

func TestStepStopsAtAProgramThatDoesNotComeBack(t *testing.T) {
	for program, want := range map[string]string{
		apiServer: "kube-system/kube-apiserver has not started again",
		kcm:       "kube-system/kube-controller-manager has not started again",
		scheduler: "kube-system/kube-scheduler has not started again",
		"kubelet": "the kubelet has not started again",
	} {
		t.Run(program, func(t *testing.T) {
			m := controlPlaneLayout(t).boot()
			kubelet := m.running["kubelet"].procDir
			m.staysDown = program
			expect.Error(t, m.try(forward, nodestep.Trust), want)
			if program != "kubelet" {
				expect.Equal(t, "the kubelet's process", m.running["kubelet"].procDir, kubelet)
			}
			m.staysDown = ""
			m.run(forward, nodestep.Trust)
		})
	}
}

func TestServeFailsUnlessTheAPIServerAnswers(t *testing.T) {
	m := controlPlaneLayout(t).boot().drive(forward, nodestep.Trust)
	m.staysDown = apiServer
	m.end(apiServer)
	expect.Error(t, m.try(forward, nodestep.Serve), "the API server at https://127.0.0.1:1 does not work")
}

func TestSandboxIsEndedOnlyForInitContainers(t *testing.T) {
	for spec, want := range map[string]int{"": 1, "  initContainers: [{name: first}]\n": 2} {
		m := workerLayout(t)
		m.addKubeadmPod("agent", []string{kubernetesDir}, "--kubeconfig="+kubeletKubeconfig)
		m.write(manifestFile("agent"), m.read(manifestFile("agent"))+spec)
		cgroup := strings.TrimSpace(strings.TrimPrefix(m.read(m.boot().running["agent"].procDir+"/cgroup"), "0::"))
		m.spawn("child", cgroup)
		m.spawn("pause", cgroup+"-sandbox")
		m.spawn("conmon", cgroup+"-monitor")

		run := &stepRun{Node: m.node(), request: nodestep.Request{Node: "w1"}}
		run.found, _ = run.survey("w1")
		var names []string
		for _, leader := range run.containersOf(run.found.pods[0]) {
			names = append(names, leader.name)
		}
		expect.Equal(t, "processes to end", names, []string{"agent", "pause"}[:want])
	}
}
