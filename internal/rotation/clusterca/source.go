package clusterca

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/internal/rotation"
)

// source is the ConfigMap from which credkeeper publishes the root CA.
type source struct {
	name cache.ObjectName
	key  string
	// feedsClusterInfo is set if the daemon also keeps cluster-info equal to the source.
	feedsClusterInfo bool
}

// String says who publishes the root CA. It works on nil.
func (s *source) String() string {
	if s == nil {
		return "kube-controller-manager"
	}
	return "credkeeper, from the ConfigMap " + s.name.String()
}

// findSource returns nil if kube-controller-manager publishes the root CA, and fails if the driver could not have a
// new bundle published.
func findSource(kubeadm *rotation.Kubeadm, daemons []rotation.Daemon) (*source, error) {
	for _, daemon := range daemons {
		flag := func(name string) string { return rotation.Flag(daemon.Container, name) }
		switch {
		case flag("target-kubeconfig") != "" || flag("fleet-namespaces") != "": // It publishes elsewhere.
		case flag("root-ca-file") != "":
			return nil, fmt.Errorf("%s publishes the root CA from a file, which the driver cannot edit: "+
				"have it publish from a ConfigMap, with rootCA.configMap", daemon.Name)
		case flag("root-ca-configmap") != "":
			name, err := cache.ParseObjectName(flag("root-ca-configmap"))
			return &source{
				name: name,
				key:  cmp.Or(flag("root-ca-configmap-key"), "ca.crt"),
				feedsClusterInfo: slices.ContainsFunc(daemon.Container.Args, func(arg string) bool {
					return arg == "--root-ca-cluster-info" || arg == "--root-ca-cluster-info=true"
				}),
			}, err
		}
	}
	for _, pod := range kubeadm.Component("kube-controller-manager") {
		controllers := strings.Split(cmp.Or(rotation.Flag(pod.Spec.Containers[0], "controllers"), "*"), ",")
		has := func(prefix string) bool {
			return slices.Contains(controllers, prefix+"root-ca-cert-publisher") ||
				slices.Contains(controllers, prefix+"root-ca-certificate-publisher-controller")
		}
		if has("-") || (!has("") && !slices.Contains(controllers, "*")) {
			return nil, errors.New(pod.Name + " does not publish the root CA, and no credkeeper in this cluster " +
				"has a source: turn on the controller root-ca-cert-publisher, or install with rootCA.configMap")
		}
	}
	return nil, nil
}
