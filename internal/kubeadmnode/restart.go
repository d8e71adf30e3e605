package kubeadmnode

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"syscall"
	"time"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file restarts what reads its files only at its start. A static pod is restarted by a signal, after which the
// kubelet starts its containers again. Unlike moving or editing its manifest, that leaves nothing to be undone.

const apiServerPod = "kube-system/kube-apiserver"

// restartStale restarts the static pods and the kubelet, if they started before their files changed.
// written is a time before the step's first change.
func (r *stepRun) restartStale(ctx context.Context, written time.Time) error {
	// Each of the control plane's pods needs the one before at its start: etcd, the API server, and then the others.
	if slices.Contains(r.stalePods(), etcdPod) {
		if err := r.restartEtcd(ctx); err != nil {
			return err
		}
	}
	restartsAPIServer := slices.Contains(r.stalePods(), apiServerPod)
	if restartsAPIServer {
		if err := r.restartPods(ctx, apiServerPod); err != nil {
			return err
		}
		if err := r.awaitAPIServer(ctx); err != nil {
			return err
		}
	}
	for _, pod := range r.found.pods {
		if r.edits.indexOf(r.root.target(pod.manifest)) < 0 {
			continue
		}
		r.say("waiting for the kubelet to restart " + pod.fullName())
		if err := r.awaitStart(ctx, pod, written); err != nil {
			return err
		}
	}
	if err := r.restartPods(ctx, r.stalePods()...); err != nil {
		return err
	}
	// Until its own restart, a kubelet doubles its back-off with each restart of a container, up to five minutes.
	// The rotation of the cluster's CA does that often enough, for the kubelet's own files.
	isDue := restartsAPIServer
	if r.request.Kind.IsClusterCA() {
		isDue = len(r.Report(r.request.Node).Kubelet.Stale) > 0
	}
	if !isDue {
		return nil
	}
	// The kubelet goes last, since one that has just started may take minutes to start a static pod.
	r.say("restarting the kubelet")
	return r.restartKubelet(ctx)
}

func (r *stepRun) stalePods() []string { return r.goal.StalePods(r.Report(r.request.Node)) }

func (r *stepRun) restartPods(ctx context.Context, names ...string) error {
	pods := slices.DeleteFunc(slices.Clone(r.found.pods), func(pod staticPod) bool {
		return !slices.Contains(names, pod.fullName())
	})
	signalled := r.now()
	for _, pod := range pods {
		r.say("restarting " + pod.fullName())
		if err := r.stop(ctx, pod.gracePeriod, r.containersOf(pod)...); err != nil {
			return err
		}
	}
	for _, pod := range pods {
		if err := r.awaitStart(ctx, pod, signalled); err != nil {
			return err
		}
	}
	return nil
}

func (r *stepRun) podUIDsOf(pod staticPod) []string {
	return (&survey{root: r.root}).podUIDs(pod, r.found.kubelet.settings.podLogsDir, r.request.Node)
}

// containersOf returns the first process of each of a pod's containers.
// Init containers run again only in a new sandbox, so for a pod that has any, the sandbox is among them.
func (r *stepRun) containersOf(pod staticPod) (leaders []process) {
	running, _ := r.readProcesses() // A process that is missed stays stale, which fails the step.
	uids := r.podUIDsOf(pod)
	seen := map[string]bool{}
	for _, candidate := range running {
		if !slices.Contains(uids, candidate.podUID) || seen[candidate.cgroup] {
			continue
		}
		seen[candidate.cgroup] = true
		if candidate.name != "conmon" && (candidate.name != "pause" || pod.hasInitContainers) {
			leaders = append(leaders, candidate)
		}
	}
	return leaders
}

// stop asks processes to end, and kills those that have not ended after a grace period.
func (n *Node) stop(ctx context.Context, gracePeriod time.Duration, targets ...process) error {
	remaining := func() []process {
		running, _ := n.readProcesses()
		return slices.DeleteFunc(slices.Clone(targets), func(target process) bool { return !running.has(target) })
	}
	send := func(signal syscall.Signal) error {
		for _, target := range remaining() {
			if err := n.host.signal(target, signal); err != nil && slices.ContainsFunc(remaining(), target.is) {
				return err
			}
		}
		return nil
	}
	if err := send(syscall.SIGTERM); err != nil {
		return err
	}
	_ = await(ctx, gracePeriod, func() error {
		if len(remaining()) > 0 {
			return errors.New("still running")
		}
		return nil
	})
	return send(syscall.SIGKILL)
}

// awaitStart waits until all that runs of a static pod has started after a time.
func (r *stepRun) awaitStart(ctx context.Context, pod staticPod, after time.Time) error {
	return await(ctx, patience, func() error {
		running, _ := r.readProcesses()
		if started := running.podStarted(r.podUIDsOf(pod)); started.IsZero() || changedSince(after, started) {
			return fmt.Errorf("%s has not started again: see the kubelet's log, and %s", pod.fullName(),
				path.Join(r.found.kubelet.settings.podLogsDir, pod.namespace+"_"+pod.name+"-*"))
		}
		return nil
	})
}

// awaitAPIServer waits until the node's own API server is ready. The CAs are as for ownAPIServer.
func (r *stepRun) awaitAPIServer(ctx context.Context, cas ...*x509.Certificate) error {
	config, err := r.ownAPIServer(cas...)
	if config == nil {
		return err
	}
	r.say("waiting for the API server at " + config.Host)
	err = await(ctx, patience, func() error { return r.host.get(ctx, config, "/readyz") })
	if err != nil {
		return fmt.Errorf("the API server at %s does not work: %w", config.Host, err)
	}
	return nil
}

// ownAPIServer returns how to call the node's own API server as its kubelet, or nil on a node without that server.
// Any CAs take the place of the kubelet's.
func (r *stepRun) ownAPIServer(cas ...*x509.Certificate) (*rest.Config, error) {
	server, exists := r.found.pod(apiServerPod)
	if !exists {
		return nil, nil
	}
	config, err := r.KubeletClient()
	if err != nil {
		return nil, err
	}
	host := server.flags.value("advertise-address", "127.0.0.1")
	config.Host = "https://" + net.JoinHostPort(host, server.flags.value("secure-port", "6443"))
	// This is the name that pods use. A certificate from another CA may be served for any other name.
	config.ServerName = "kubernetes.default.svc"
	if len(cas) > 0 {
		config.CAFile, config.CAData = "", pki.Encode(cas...)
	}
	config.Proxy = noProxy
	return config, nil
}

func noProxy(*http.Request) (*url.URL, error) { return nil, nil }

// restartKubelet asks systemd, or else ends the kubelet for whatever supervises it to start it again.
func (n *Node) restartKubelet(ctx context.Context) error {
	const gracePeriod = 30 * time.Second
	running, _ := n.readProcesses()
	before := running.kubelet()
	var err error
	if n.root.mayExist("/run/systemd/system") {
		err = n.host.systemctl(ctx, "restart", "kubelet")
	} else if before.args != nil {
		err = n.stop(ctx, gracePeriod, before)
	}
	if err != nil {
		return fmt.Errorf("restarting the kubelet: %w", err)
	}
	return await(ctx, patience, func() error {
		running, _ := n.readProcesses()
		if next := running.kubelet(); next.args == nil || next.is(before) {
			return errors.New("the kubelet has not started again: start it, and see its log")
		}
		return nil
	})
}
