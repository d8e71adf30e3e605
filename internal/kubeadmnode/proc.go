package kubeadmnode

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	procDir = "/proc"
	// tick is the unit of a process's start time. It is the same on every architecture that Kubernetes runs on.
	tick = 10 * time.Millisecond
	// startError is how much too early a start may be computed, since both it and the uptime are cut to a tick.
	// No program reads its configuration that soon after its start.
	startError = 2 * tick
)

// process is a running process of the node.
type process struct {
	// name is the program's name, as the kernel keeps it.
	name    string
	started time.Time
	// pid and sinceBoot together identify the process.
	pid       int
	sinceBoot time.Duration
	// args is set only for the node's own kubelet.
	args []string
	// podUID and cgroup are set only for a process in a pod. Each container has a cgroup of its own.
	podUID, cgroup string
}

// processes are sorted by their start, oldest first.
type processes []process

func (p process) is(other process) bool { return p.pid == other.pid && p.sinceBoot == other.sinceBoot }

func (all processes) has(wanted process) bool { return slices.ContainsFunc(all, wanted.is) }

// readProcesses lists the node's processes. If it fails for some, it also returns the others.
func (n *Node) readProcesses() (processes, error) {
	dir := n.root.local(n.root.target(procDir))
	booted, err := n.bootTime(dir)
	if err != nil {
		return nil, fmt.Errorf("its uptime cannot be read (%w): mount the node's own /proc there", err)
	}
	names, failure := n.root.list(procDir)
	var found processes
	for _, pid := range names {
		if strings.Trim(pid, "0123456789") != "" {
			continue
		}
		running, err := readProcess(os.DirFS(dir), pid, booted)
		switch {
		case err == nil:
			found = append(found, running)
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESRCH): // Either means that it has ended.
			failure = fmt.Errorf("process %s: %w", pid, withoutPath(err))
		}
	}
	slices.SortStableFunc(found, func(a, b process) int { return a.started.Compare(b.started) })
	return found, failure
}

// bootTime returns when the node booted. It goes by the uptime, because btime in /proc/stat is cut to a second.
func (n *Node) bootTime(localProcDir string) (time.Time, error) {
	// The clock is read first, so that a delay in between makes processes look older, and never fresher.
	now := n.now()
	content, err := fs.ReadFile(os.DirFS(localProcDir), "uptime")
	if err != nil {
		return time.Time{}, withoutPath(err)
	}
	seconds, _, _ := strings.Cut(string(content), " ")
	uptime, err := time.ParseDuration(seconds + "s")
	if err != nil {
		return time.Time{}, errors.New("it is no number")
	}
	return now.Add(-uptime), nil
}

func readProcess(proc fs.FS, pid string, booted time.Time) (process, error) {
	stat, err := fs.ReadFile(proc, path.Join(pid, "stat"))
	if err != nil {
		return process{}, err
	}
	name, sinceBoot, err := parseStat(string(stat))
	if err != nil {
		return process{}, err
	}
	cgroups, err := fs.ReadFile(proc, path.Join(pid, "cgroup"))
	if err != nil {
		return process{}, err
	}
	found := process{name: name, started: booted.Add(sinceBoot), sinceBoot: sinceBoot}
	found.pid, _ = strconv.Atoi(pid) // The caller has passed over all other names.
	found.podUID, found.cgroup = parseCgroups(string(cgroups))
	if name == "kubelet" && !inNestedNamespace(proc, pid) {
		commandLine, err := fs.ReadFile(proc, path.Join(pid, "cmdline"))
		if err != nil {
			return process{}, err
		}
		found.args = strings.Split(strings.TrimSuffix(string(commandLine), "\x00"), "\x00")
	}
	return found, nil
}

// parseStat reads /proc/PID/stat. A process that has ended, and was not yet waited for, gives fs.ErrNotExist.
func parseStat(stat string) (name string, sinceBoot time.Duration, err error) {
	// The fields are counted from the end of the name, which may itself hold spaces and parentheses.
	const stateField, startField = 0, 19
	opening := strings.Index(stat, "(")
	closing := strings.LastIndex(stat, ")")
	fields := strings.Fields(stat[closing+1:])
	if opening < 0 || closing < opening || len(fields) <= startField {
		return "", 0, errors.New("its stat file is not as Linux writes it")
	}
	if fields[stateField] == "Z" || fields[stateField] == "X" {
		return "", 0, fs.ErrNotExist
	}
	ticks, err := strconv.ParseUint(fields[startField], 10, 39) // More bits would not fit in a Duration.
	if err != nil {
		return "", 0, errors.New("its start time is no number")
	}
	return stat[opening+1 : closing], time.Duration(ticks) * tick, nil
}

// containerCgroup matches a pod's cgroup and the container's below it, as cgroupfs names them (/podUID/ID) and as
// systemd does (-podUID.slice/ID.scope, or -podUID.slice:runtime:ID).
var containerCgroup = regexp.MustCompile(`[/-]pod([0-9a-f_-]{32,36})(?:\.slice)?[/:]([^/\n]+)`)

// parseCgroups reads /proc/PID/cgroup of either version. It returns nothing for a process outside any pod.
func parseCgroups(cgroups string) (podUID, container string) {
	for line := range strings.Lines(cgroups) {
		// The last match counts, since the node may itself be a pod of another cluster.
		matches := containerCgroup.FindAllStringSubmatch(line, -1)
		if len(matches) > 0 {
			last := matches[len(matches)-1]
			return strings.ReplaceAll(last[1], "_", "-"), last[2]
		}
	}
	return "", ""
}

// inNestedNamespace reports whether a process has PIDs of its own, as the kubelet of a cluster inside a pod has.
func inNestedNamespace(proc fs.FS, pid string) bool {
	status, _ := fs.ReadFile(proc, path.Join(pid, "status")) // Without it the process counts as the node's own.
	for line := range bytes.Lines(status) {
		pids, found := bytes.CutPrefix(line, []byte("NSpid:"))
		if found {
			return len(bytes.Fields(pids)) > 1
		}
	}
	return false
}

// kubelet returns the node's kubelet, or the zero process if none runs.
func (all processes) kubelet() process {
	for _, candidate := range all {
		if candidate.args != nil {
			return candidate
		}
	}
	return process{}
}

// podStarted returns when the oldest running container of any of these pods started, or zero if none runs.
// It leaves out the sandbox and CRI-O's monitors, which read no credential and may outlive a container.
func (all processes) podStarted(podUIDs []string) time.Time {
	sandboxes := map[string]bool{}
	for _, candidate := range all {
		switch {
		case !slices.Contains(podUIDs, candidate.podUID):
		case candidate.name == "pause" || candidate.name == "conmon":
			sandboxes[candidate.cgroup] = true
		case !sandboxes[candidate.cgroup]:
			return candidate.started
		}
	}
	return time.Time{}
}

// changedSince reports whether a file has changed since a process started. A process that does not run holds nothing.
func changedSince(changed, started time.Time) bool {
	return !started.IsZero() && changed.After(started.Add(startError))
}
