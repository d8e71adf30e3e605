package deploy

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/credkeeper/credkeeper/test/harness"
)

// replica is the daemon, run as the installed Deployment describes it.
type replica struct {
	*harness.Daemon
	secureAddress string
}

func (s site) podSpec(t *testing.T, deploymentName string) corev1.PodSpec {
	t.Helper()
	deployment, err := s.Client.AppsV1().Deployments(s.namespace).Get(t.Context(), deploymentName, metav1.GetOptions{})
	require.NoError(t, err)
	return deployment.Spec.Template.Spec
}

func (s site) startReplica(t *testing.T) replica {
	t.Helper()
	return s.startReplicaOf(t, name)
}

// startReplicaOf stands in for the kubelet. It keeps the Deployment's arguments and the
// ServiceAccount's token, but moves volumes to temporary directories and ports to loopback.
func (s site) startReplicaOf(t *testing.T, deployment string) replica {
	t.Helper()
	pod := s.podSpec(t, deployment)
	container := pod.Containers[0]
	var moves []string
	for i, mount := range container.VolumeMounts {
		require.Equal(t, pod.Volumes[i].Name, mount.Name)
		moves = append(moves, mount.MountPath+"/", s.project(t, pod.Volumes[i].Projected)+"/")
	}

	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace" {
			moves = append(moves, "$("+variable.Name+")", s.namespace)
		}
	}

	var r replica
	args := []string{"--kubeconfig=" + harness.Kubeconfig(t, s.WithToken(s.Token(t, s.namespace, pod.ServiceAccountName)))}
	for _, arg := range container.Args {
		switch flag, value, _ := strings.Cut(arg, "="); {
		case flag == "--metrics-bind-address": // The harness chooses one.
		case flag == "--secure-port" && value != "0":
			r.secureAddress = harness.FreeAddress(t)
			host, port, err := net.SplitHostPort(r.secureAddress)
			require.NoError(t, err)
			args = append(args, "--bind-address="+host, "--secure-port="+port)
		default:
			args = append(args, strings.NewReplacer(moves...).Replace(arg))
		}
	}
	r.Daemon = harness.StartDaemon(t, args...)
	harness.Eventually(t, "the readiness probe to pass", func() error {
		_, err := harness.Get(t.Context(), r.URL+container.ReadinessProbe.HTTPGet.Path)
		return err
	})
	return r
}

// project writes a volume's files to a new directory.
func (s site) project(t *testing.T, volume *corev1.ProjectedVolumeSource) string {
	t.Helper()
	dir, core := t.TempDir(), s.Client.CoreV1()
	for _, source := range volume.Sources {
		switch {
		case source.ConfigMap != nil:
			configMap, err := core.ConfigMaps(s.namespace).Get(t.Context(), source.ConfigMap.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) && ptr.Deref(source.ConfigMap.Optional, false) {
				continue
			}
			require.NoError(t, err)
			writeKeys(t, dir, configMap.Data, source.ConfigMap.Items)
		case source.Secret != nil:
			secret, err := core.Secrets(s.namespace).Get(t.Context(), source.Secret.Name, metav1.GetOptions{})
			require.NoError(t, err)
			writeKeys(t, dir, secret.Data, source.Secret.Items)
		case source.ServiceAccountToken != nil:
			request := &authenticationv1.TokenRequest{}
			if audience := source.ServiceAccountToken.Audience; audience != "" {
				request.Spec.Audiences = []string{audience}
			}
			issued, err := core.ServiceAccounts(s.namespace).CreateToken(t.Context(), name, request, metav1.CreateOptions{})
			require.NoError(t, err)
			writeKeys(t, dir, map[string]string{source.ServiceAccountToken.Path: issued.Status.Token}, nil)
		}
	}
	return dir
}

func writeKeys[V string | []byte](t *testing.T, dir string, data map[string]V, items []corev1.KeyToPath) {
	t.Helper()
	if len(items) == 0 {
		for key := range data {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	for _, item := range items {
		require.Contains(t, data, item.Key)
		require.NoError(t, os.WriteFile(filepath.Join(dir, item.Path), []byte(data[item.Key]), 0o600))
	}
}
