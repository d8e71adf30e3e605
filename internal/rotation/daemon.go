package rotation

import (
	"context"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/internal/paging"
)

// Daemon is an installed credkeeper.
type Daemon struct {
	// Name is its Deployment, as namespace/name.
	Name      string
	Container corev1.Container
}

// Daemons finds the Deployments that run credkeeper.
func (c Cluster) Daemons(ctx context.Context) ([]Daemon, error) {
	return persistently(ctx, func() ([]Daemon, error) { return c.listDaemons(ctx) })
}

func (c Cluster) listDaemons(ctx context.Context) (daemons []Daemon, err error) {
	_, err = paging.Each(ctx, c.AppsV1().Deployments("").List, metav1.ListOptions{}, func(found *appsv1.Deployment) {
		for _, container := range found.Spec.Template.Spec.Containers {
			isDaemon := container.Name == "credkeeper" || strings.HasPrefix(path.Base(container.Image), "credkeeper")
			if isDaemon && ptr.Deref(found.Spec.Replicas, 1) > 0 {
				daemons = append(daemons, Daemon{Name: found.Namespace + "/" + found.Name, Container: container})
			}
		}
	})
	return daemons, err
}

// Flag returns the last value that a container's command line gives a flag, or "".
func Flag(container corev1.Container, name string) (value string) {
	args := slices.Concat(container.Command, container.Args)
	for at, arg := range args {
		if given, isFlag := strings.CutPrefix(arg, "--"+name+"="); isFlag {
			value = given
		} else if arg == "--"+name && at+1 < len(args) {
			value = args[at+1]
		}
	}
	return value
}
