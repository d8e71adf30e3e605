package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/test/harness"
)

func TestRootCAFollowsAConfigMapAtHome(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	put := func(content []byte) {
		s.PutConfigMap(t, configMap(s.namespace, "cluster-ca", map[string]string{"bundle.pem": string(content)}))
	}
	d := s.start(t, controllers(rootCAPublisher), "--root-ca-configmap="+s.namespace+"/cluster-ca", "--root-ca-configmap-key=bundle.pem")
	s.waitForWarning(t, d, s.namespace, "RootCAFileRefused", "cluster-ca", "does not exist")
	_, err := harness.Get(t.Context(), d.URL+"/readyz")
	require.ErrorContains(t, err, "no root CA to publish")

	good, _ := s.newBundle(t)
	put(good)
	s.WaitForRootCA(t, s.namespace, good)
	d.WaitUntilReady(t)

	_, key := s.CA.Issue(t)
	put(slices.Concat(good, key))
	s.waitForWarning(t, d, s.namespace, "RootCAFileRefused", "bundle.pem", "private key")
	d.WaitForMetric(t, 1, reloadFailingMetric, rootCAFile)
	s.DeleteConfigMap(t, s.namespace, harness.RootCAConfigMap)
	s.WaitForRootCA(t, s.namespace, good)

	put(s.CA.PEM)
	s.WaitForRootCA(t, s.namespace, s.CA.PEM)
	d.WaitForMetric(t, 0, reloadFailingMetric, rootCAFile)
}

func TestStandbyWithALateFileDoesNotUndoARollout(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	leader, leadersFile := s.publish(t, s.CA.PEM)
	s.WaitForRootCA(t, s.namespace, s.CA.PEM)
	standby, standbysFile := s.publish(t, s.CA.PEM)
	standby.WaitUntilReady(t)

	both, _ := s.newBundle(t)
	harness.ReplaceFile(t, leadersFile, both)
	s.WaitForRootCA(t, s.namespace, both)
	require.Zero(t, leader.Stop(t))
	s.waitForWarning(t, standby, s.namespace, "RootCASourceBehind")
	harness.ReplaceFile(t, standbysFile, both)
	standby.WaitForLog(t, "Keeping the root CA in every namespace")
	assert.Len(t, s.rootCAWrites(t, ""), 2)
}

func TestNewTokenIsTakenUpBesideAWrongCA(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	d, path := s.startFollowing(t)
	s.expectToAct(t)

	renewed := s.peer(t)
	renewed.useServiceAccount(t, s.namespace)
	wrongCA := rest.CopyConfig(renewed.config)
	wrongCA.CAData = harness.NewCA(t, "held").PEM
	require.NoError(t, os.Rename(harness.Kubeconfig(t, wrongCA), path))
	renewed.expectToAct(t)
	s.waitForWarning(t, d, s.namespace, "KubeconfigRefused", "unknown authority")
}
