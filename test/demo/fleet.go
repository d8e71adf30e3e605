package main

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/clusterapi"
	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	fleetNamespace = "fleet"
	appsNamespace  = "apps"
	edgeTarget     = fleetNamespace + "/edge"
)

func createNamespace(t harness.T, c *harness.Cluster, name string) {
	_, err := c.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	harness.Check(t, err)
}

func (s *stage) serveFleet() {
	heading("A fleet")
	t, home, edge := s.t, s.cluster, harness.StartCluster(s.t, harness.ClusterOptions{})
	createNamespace(t, home, fleetNamespace)
	createNamespace(t, home, argoNamespace)
	createNamespace(t, edge, appsNamespace)
	management := clusterapi.Install(t, home)
	daemon := harness.StartDaemon(t, "--kubeconfig="+harness.Kubeconfig(t, home.Admin(t)), "--fleet-namespaces="+fleetNamespace,
		"--fleet-source=secrets,cluster-api", "--controllers=*,kubeconfig-issuer,kubeconfig-template",
		"--kubeconfig-issuer-namespaces="+fleetNamespace+","+argoNamespace)
	daemon.WaitForMetric(t, 1, "leader_election_master_status")
	say("Started a second cluster at %s, and a credkeeper with --fleet-namespaces=%s.", edge.URL, fleetNamespace)

	started := time.Now()
	s.runCommand(0, "join", "edge", "--namespace="+fleetNamespace, "--issue-from="+appsNamespace, "--target-kubeconfig="+harness.Kubeconfig(t, edge.Admin(t)))
	edge.WaitForRootCA(t, appsNamespace, edge.CA.PEM)
	say("-> its namespaces have their root CA after %v", time.Since(started).Round(time.Millisecond))

	nowhere := edge.Admin(t)
	nowhere.Host = "https://" + harness.FreeAddress(t)
	dead := home.PutSecret(t, harness.TargetSecret(t, fleetNamespace, "dead", nowhere))
	say("Added %s/%s by hand, whose server is not there.", fleetNamespace, dead.Name)
	event := home.WaitForEvent(t, dead, "TargetUnreachable")
	say("-> %s %s: %s", event.Type, event.Reason, event.Message)
	s.runCommand(1, "status", "--fleet-namespaces="+fleetNamespace)
	home.DeleteSecret(t, dead)

	request := s.issueKubeconfig(edge)
	s.rotateUnderClient(edge, request)
	s.revokeKubeconfig(edge, request)

	heading("Leaving")
	s.runCommand(0, "leave", "edge", "--namespace="+fleetNamespace, "--target-kubeconfig="+harness.Kubeconfig(t, edge.Admin(t)))
	daemon.WaitForMetric(t, 0, "credkeeper_fleet_targets")
	edge.WaitForRootCA(t, appsNamespace, edge.CA.PEM)
	say("-> the fleet is empty, and the second cluster keeps its ConfigMaps")

	s.followClusterAPI(management, edge)
}
