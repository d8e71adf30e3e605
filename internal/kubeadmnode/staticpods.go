package kubeadmnode

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// addNamedFiles adds the files that the control plane's flags name, wherever they are.
func (s *survey) addNamedFiles(pods []staticPod) {
	// OtherPKI comes last, since it is the role of a file that has no other.
	for _, other := range []bool{false, true} {
		for _, pod := range pods {
			for _, file := range pod.named {
				if (file.role == nodereport.OtherPKI) == other {
					s.add(file.path, file.role)
				}
			}
		}
	}
}

// flagsNaming returns the flags of the control plane that name a file.
func (s *survey) flagsNaming(name string) (flags []string) {
	for _, pod := range s.pods {
		for _, file := range pod.named {
			if file.path == name && !slices.Contains(flags, file.name) {
				flags = append(flags, file.name)
			}
		}
	}
	return flags
}

// keyFileOf returns the file that the control plane's flags name as a certificate's key.
func (s *survey) keyFileOf(certificateFile string) (string, error) {
	for _, pod := range s.pods {
		for _, file := range pod.named {
			if file.path == certificateFile && file.keyPath != "" {
				return file.keyPath, nil
			}
		}
	}
	if certificateFile == nodestep.EtcdHealthCheckFile {
		return strings.TrimSuffix(certificateFile, ".crt") + ".key", nil
	}
	return "", fmt.Errorf("no flag names the key of %s in a hostPath volume: correct the manifest", certificateFile)
}

// pod returns a static pod by its namespace/name.
func (s *survey) pod(fullName string) (pod staticPod, exists bool) {
	for _, pod := range s.pods {
		if pod.fullName() == fullName {
			return pod, true
		}
	}
	return staticPod{}, false
}

// manifestOf returns the path of a static pod's manifest, or "".
func (s *survey) manifestOf(fullName string) string {
	pod, _ := s.pod(fullName)
	return pod.manifest
}

// mountsOf returns the mounts through which a pod can read a file.
func (s *survey) mountsOf(pod staticPod, file *credentialFile) (mounts []hostMount) {
	for _, mount := range pod.mounts {
		if within(mount.onNode, file.path) || within(s.root.target(mount.onNode), file.target) {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

func (s *survey) mountsAny(pod staticPod) bool {
	return slices.ContainsFunc(s.files, func(file *credentialFile) bool { return len(s.mountsOf(pod, file)) > 0 })
}

// describePod says which files a static pod mounts, and which of them it may hold in an older state.
func (s *survey) describePod(pod staticPod, started time.Time) nodereport.Process {
	described := nodereport.Process{Name: pod.fullName(), Started: started.UTC()}
	for _, file := range s.files {
		mounts := s.mountsOf(pod, file)
		if len(mounts) == 0 || slices.Contains(described.Mounts, file.path) {
			continue
		}
		described.Mounts = append(described.Mounts, file.path)
		if changedSince(file.changed, started) && pod.mayReadOnce(file.path, mounts) {
			described.Stale = append(described.Stale, file.path)
		}
	}
	for _, file := range pod.named {
		if file.name == kubeletCAFlag {
			described.KubeletCA = file.path
		}
	}
	return described
}

// mayReadOnce reports whether a pod may miss a change to a file that it has through these mounts.
func (p staticPod) mayReadOnce(name string, mounts []hostMount) bool {
	if slices.ContainsFunc(mounts, func(mount hostMount) bool { return !mount.knownProgram }) {
		return true
	}
	// A file that is mounted by itself stays the old one when a new file is renamed into its place.
	mountedAlone := slices.ContainsFunc(mounts, func(mount hostMount) bool { return mount.onNode == name })
	return slices.ContainsFunc(p.named, func(file namedFile) bool {
		return file.path == name && (file.readOnce || mountedAlone)
	})
}

// podUIDs returns the UIDs under which the kubelet has run a static pod. Each edit of the manifest gives a new one.
// Only the names of the log directories tie a pod's name to a UID.
func (s *survey) podUIDs(pod staticPod, logsDir, nodeName string) (uids []string) {
	if nodeName == "" {
		s.fail(pod.manifest, errors.New("its pod cannot be found without the node's name: pass --node-name"))
		return nil
	}
	names, err := s.root.list(logsDir)
	s.fail(logsDir, err)
	prefix := fmt.Sprintf("%s_%s-%s_", pod.namespace, pod.name, strings.ToLower(nodeName))
	for _, name := range names {
		uid, matches := strings.CutPrefix(name, prefix)
		if matches && uid != "" {
			uids = append(uids, uid)
		}
	}
	if len(uids) == 0 && err == nil {
		s.fail(pod.manifest, fmt.Errorf("whether its pod runs is unknown, since %s has no %s*", logsDir, prefix))
	}
	return uids
}
