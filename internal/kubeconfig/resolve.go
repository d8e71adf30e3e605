// Package kubeconfig decides where credentials for a cluster come from, and reads them.
package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/internal/files"
)

// The files of a pod's service account.
const (
	PodTokenFile     = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	PodCAFile        = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
	podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
	// podPublishedCAFile is where the chart projects kube-root-ca.crt when PodCAFile is the bundle to publish.
	podPublishedCAFile = "/var/run/secrets/kubernetes.io/serviceaccount/published-ca.crt"
)

// Source is a place to find credentials: kubeconfig files, or else the pod's own.
type Source struct {
	// Origin names the flag or variable that chose it.
	Origin  string
	Files   []string
	Context string
	// PodServer is the API server's address as a pod knows it, when there are no Files.
	PodServer string
}

// Choice holds the flags that select the home and the target cluster.
type Choice struct {
	Kubeconfig, Context             string
	TargetKubeconfig, TargetContext string
}

// Resolve returns the sources for the home cluster, in which the daemon lives,
// and for the target cluster, on which it acts.
func (c Choice) Resolve() (home, target Source, err error) {
	if c.TargetKubeconfig != "" {
		target = Source{Origin: "--target-kubeconfig", Files: []string{c.TargetKubeconfig}, Context: c.TargetContext}
		if c.Kubeconfig == "" && !InPod() {
			// Use the target as home too, so that the operator's own current context is not touched by surprise.
			home = target
			home.Context = cmp.Or(c.Context, c.TargetContext)
			return home, target, nil
		}
	}
	home, err = c.home()
	if err != nil {
		return Source{}, Source{}, err
	}
	if c.TargetKubeconfig == "" {
		target = home
		target.Context = cmp.Or(c.TargetContext, c.Context)
	}
	return home, target, nil
}

// PossibleHome returns $KUBECONFIG where Resolve has passed it over, and has taken the target as home.
func (c Choice) PossibleHome() (home Source, exists bool) {
	if c.TargetKubeconfig == "" || c.Kubeconfig != "" || InPod() || os.Getenv("KUBECONFIG") == "" {
		return Source{}, false
	}
	home, err := c.home()
	return home, err == nil
}

func (c Choice) home() (Source, error) {
	if c.Kubeconfig != "" {
		return Source{Origin: "--kubeconfig", Files: []string{c.Kubeconfig}, Context: c.Context}, nil
	}
	list := os.Getenv("KUBECONFIG")
	// The null device is how people say that there is no file.
	if paths := slices.DeleteFunc(filepath.SplitList(list), files.IsNull); len(paths) > 0 {
		// As with kubectl, a list may name files that do not exist, as long as one file does.
		paths = slices.DeleteFunc(paths, isAbsent)
		if len(paths) == 0 {
			return Source{}, fmt.Errorf(
				"$KUBECONFIG names no file that exists (%s): correct it, or pass --kubeconfig", list)
		}
		return Source{Origin: "$KUBECONFIG", Files: paths, Context: c.Context}, nil
	}
	if InPod() {
		host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
		server := "https://" + net.JoinHostPort(host, port)
		return Source{Origin: "the pod's service account", PodServer: server, Context: c.Context}, nil
	}
	dir, err := os.UserHomeDir()
	path := filepath.Join(dir, ".kube", "config")
	if err != nil || list != "" || isAbsent(path) {
		return Source{}, errors.New("no cluster to talk to: pass --kubeconfig, set $KUBECONFIG, or run in a pod")
	}
	return Source{Origin: "~/.kube/config", Files: []string{path}, Context: c.Context}, nil
}

// IsPod reports whether the source is the pod's own service account.
func (s Source) IsPod() bool { return s.PodServer != "" }

// LacksToken reports whether the source is a pod that has no token mounted.
func (s Source) LacksToken() bool { return s.IsPod() && isAbsent(PodTokenFile) }

// InPod reports whether the process runs in a Kubernetes pod.
func InPod() bool {
	return os.Getenv("KUBERNETES_SERVICE_HOST") != "" && os.Getenv("KUBERNETES_SERVICE_PORT") != ""
}

func isAbsent(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// String names the source in a message.
func (s Source) String() string {
	if len(s.Files) == 0 {
		return s.Origin
	}
	return fmt.Sprintf("%s (%s)", s.Origin, strings.Join(s.Files, ", "))
}
