package kubeadmnode

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"
)

// staticPod is what a manifest says about a pod's use of the node's files.
type staticPod struct {
	manifest, namespace, name string
	mounts                    []hostMount
	// named are the files in the flags of one of kubeadm's own pods.
	named []namedFile
	// flags are those of the container that has the pod's name.
	flags             commandFlags
	gracePeriod       time.Duration
	hasInitContainers bool
}

func (p staticPod) fullName() string { return p.namespace + "/" + p.name }

// fileIn returns the file that a flag names, which is zero if the flag is absent.
func (p staticPod) fileIn(flag string) (last namedFile) {
	for _, file := range p.named {
		if file.name == flag {
			last = file
		}
	}
	return last
}

// hostMount is a file or a directory of the node, as one container sees it.
type hostMount struct {
	onNode, inContainer string
	// knownProgram is set if the container's flags tell which files it reads, and when.
	knownProgram bool
}

// namedFile is a file of the node that a flag names.
type namedFile struct {
	fileFlag
	path string
	// keyPath is set for a certificate whose key another flag names.
	keyPath string
}

// readStaticPods reads the manifests in the kubelet's staticPodPath, which is a directory or one file.
func (s *survey) readStaticPods(staticPodPath string) (pods []staticPod) {
	if staticPodPath == "" || !s.root.mayExist(staticPodPath) {
		return nil
	}
	manifests := []string{staticPodPath}
	if s.root.isDir(staticPodPath) {
		names, err := s.root.list(staticPodPath)
		s.fail(staticPodPath, err)
		manifests = nil
		for _, base := range names {
			name := path.Join(staticPodPath, base)
			if !strings.HasPrefix(base, ".") && !s.root.isDir(name) {
				manifests = append(manifests, name)
			}
		}
	}
	for _, manifest := range manifests {
		text, err := s.root.read(manifest)
		if err != nil {
			s.fail(manifest, err)
			continue
		}
		pod, err := parseManifest(text.content)
		s.fail(manifest, err)
		pod.manifest = manifest
		pods = append(pods, pod)
	}
	return pods
}

// parseManifest reads a static pod. With an error it returns as much as it could tell. No error quotes the content.
func parseManifest(content []byte) (staticPod, error) {
	var manifest corev1.Pod
	err := yaml.Unmarshal(content, &manifest)
	if err != nil || manifest.Kind != "Pod" || manifest.Name == "" {
		return staticPod{}, errors.New("it is not a valid manifest of a pod")
	}
	pod := staticPod{namespace: cmp.Or(manifest.Namespace, metav1.NamespaceDefault), name: manifest.Name}
	graceSeconds := ptr.Deref(manifest.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	pod.gracePeriod = time.Duration(graceSeconds) * time.Second
	pod.hasInitContainers = len(manifest.Spec.InitContainers) > 0
	for _, container := range slices.Concat(manifest.Spec.InitContainers, manifest.Spec.Containers) {
		var fileFlags []fileFlag
		if pod.namespace == metav1.NamespaceSystem && container.Name == pod.name {
			fileFlags = controlPlaneFlags[pod.name]
		}
		mounts := hostMounts(container, manifest.Spec.Volumes)
		flags := parseFlags(slices.Concat(container.Command, container.Args))
		if container.Name == pod.name {
			pod.flags = flags
		}
		named, flagErr := namedFiles(flags, fileFlags, mounts)
		err = cmp.Or(err, flagErr)
		// A container that names no file, as when a shell starts the program, may read any that it mounts.
		for i := range mounts {
			mounts[i].knownProgram = len(named) > 0
		}
		pod.mounts = append(pod.mounts, mounts...)
		pod.named = append(pod.named, named...)
	}
	return pod, err
}

func hostMounts(container corev1.Container, volumes []corev1.Volume) (mounts []hostMount) {
	for _, mount := range container.VolumeMounts {
		for _, volume := range volumes {
			if volume.Name == mount.Name && volume.HostPath != nil {
				mounts = append(mounts, hostMount{
					onNode:      path.Join("/", volume.HostPath.Path, mount.SubPath),
					inContainer: path.Join("/", mount.MountPath),
				})
			}
		}
	}
	return mounts
}

// namedFiles returns the files of the node that a container's flags name.
func namedFiles(flags commandFlags, fileFlags []fileFlag, mounts []hostMount) (named []namedFile, err error) {
	for _, flag := range fileFlags {
		for _, value := range flags[flag.name] {
			key := flags.value(flag.keyFlag, "")
			if flag.name == "tls-sni-cert-key" {
				value, key, _ = strings.Cut(value, ",")
				key, _, _ = strings.Cut(key, ":") // The domains follow.
			}
			if value == "" {
				continue
			}
			onNode := pathOnNode(mounts, path.Join("/", value))
			if onNode == "" {
				err = fmt.Errorf("its --%s names a file that is in no hostPath volume", flag.name)
				continue
			}
			file := namedFile{fileFlag: flag, path: onNode}
			if key != "" {
				file.keyPath = pathOnNode(mounts, path.Join("/", key))
			}
			named = append(named, file)
		}
	}
	return named, err
}

// pathOnNode translates a container's path by the innermost mount that covers it. It returns "" if there is none.
func pathOnNode(mounts []hostMount, inContainer string) string {
	var innermost hostMount
	for _, mount := range mounts {
		if within(mount.inContainer, inContainer) && len(mount.inContainer) > len(innermost.inContainer) {
			innermost = mount
		}
	}
	if innermost.onNode == "" {
		return ""
	}
	return path.Join(innermost.onNode, strings.TrimPrefix(inContainer, innermost.inContainer))
}
