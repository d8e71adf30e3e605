package rotate

import (
	"github.com/spf13/cobra"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation/accountkey"
	"github.com/credkeeper/credkeeper/internal/rotation/clusterca"
	"github.com/credkeeper/credkeeper/internal/rotation/etcdca"
	"github.com/credkeeper/credkeeper/internal/rotation/frontproxyca"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// This file has the subcommands that rotate something, with their help.

// rotationOf returns the rotation of a run's kind, or nil for a kind that this release does not know.
func rotationOf(run *kind.Run) kind.Rotation {
	switch run.Kind {
	case nodestep.ClusterCA:
		return &clusterca.Rotation{Run: run}
	case nodestep.AccountKey:
		return accountkey.Rotation{Run: run}
	case nodestep.FrontProxyCA:
		return frontproxyca.Rotation{Run: run}
	case nodestep.EtcdCA:
		return etcdca.Rotation{Run: run}
	}
	return nil
}

func rotatingCommands(version string) []*cobra.Command {
	one := func(kind nodestep.Kind, short, long, example string) *cobra.Command {
		help := &cobra.Command{Use: string(kind), Short: short, Long: long + howItRuns, Example: example}
		return newRotatingCommand(version, help, kind)
	}
	all := &cobra.Command{
		Use: "all", Short: "Replace all four root credentials, as after a leak", Long: allLong, Example: allExample,
	}
	return []*cobra.Command{
		newRotatingCommand(version, all, nodestep.Kinds()...),
		one(nodestep.ClusterCA, "Replace the cluster's CA, and every certificate on the nodes that it has signed",
			caLong, caExample),
		one(nodestep.AccountKey, "Replace the key that signs service-account tokens", keyLong, keyExample),
		one(nodestep.FrontProxyCA, "Replace the CA by which aggregated API servers know the API servers",
			frontProxyLong, frontProxyExample),
		one(nodestep.EtcdCA, "Replace the CA of a stacked etcd", etcdLong, etcdExample),
	}
}

const howItRuns = `

Checks stand before the switch, the drop and the clean-up. The command waits there
until they pass, and shows why they do not. Each node does its part in a short-lived
privileged pod. After any interruption, the same command goes on from what the nodes
and the cluster show.`

const caLong = `Replace the CA of a kubeadm cluster, and every certificate on its nodes that the CA
has signed. The phases are: trust both CAs, serve from the new CA, sign with it,
renew the kubelets, drop the old CA, and clean up. Your kubeconfig stops working at
the switch: from then on use the admin.conf in --dir.`

const caExample = `  # See what would be done.
  credkeeper rotate ca --dir ~/rotation --dry-run

  # Rotate, and restart the workloads that read the CA only at their start.
  credkeeper rotate ca --dir ~/rotation --image registry.example.com/credkeeper:v1 --restart-workloads

  # Go back to the old CA.
  credkeeper rotate ca --dir ~/rotation --image registry.example.com/credkeeper:v1 --undo`

const keyLong = `Replace the key with which a kubeadm cluster signs service-account tokens. The phases
are: accept both keys, sign with the new key, restart the kubelets so that their pods
get new tokens, drop the old key, and clean up.

To see which key an API server signs with, it requests a token of ten minutes that no
server accepts. An external signer is refused.`

const keyExample = `  # Rotate, and restart the workloads that may read their token only once.
  credkeeper rotate service-account-key --dir ~/rotation --restart-workloads

  # Also have the legacy tokens in Secrets signed anew. Their copies elsewhere stop working.
  credkeeper rotate service-account-key --dir ~/rotation --restart-workloads --refill-legacy-tokens`

const frontProxyLong = `Replace the front-proxy CA of a kubeadm cluster, by which aggregated API servers such
as metrics-server know the API servers. The phases are: trust both CAs, give the API
servers new client certificates, drop the old CA, and clean up. After each step, every
APIService that was available must answer through each API server.`

const frontProxyExample = `  # Rotate, with the image of the installed daemon.
  credkeeper rotate front-proxy-ca --dir ~/rotation`

const etcdLong = `Replace the CA of a kubeadm cluster's stacked etcd, with the server, peer, health-check
and API server's client certificates. The phases are: take a snapshot, trust both CAs,
renew the certificates, drop the old CA, and clean up.

A member restarts only while the others have a quorum. With fewer than three members
the API is away for a moment, and the command asks first. An external etcd is refused.`

const etcdExample = `  # Rotate, with the image of the installed daemon.
  credkeeper rotate etcd-ca --dir ~/rotation`

const allLong = `Replace the etcd CA, the front-proxy CA, the service-account key and the cluster's CA,
in that order. It first refuses whatever would keep any of them from being finished.
It ends with what the inventory still finds of the old keys, which should be nothing.

After any interruption, the same command goes on. --undo takes back only the rotation
that is under way. Your kubeconfig stops working during the last rotation: from then
on use the admin.conf in --dir.`

const allExample = `  # Replace everything.
  credkeeper rotate all --dir ~/rotation --image registry.example.com/credkeeper:v1 \
    --restart-workloads --refill-legacy-tokens

  # The same in a cluster with an external etcd.
  credkeeper rotate all --dir ~/rotation --image registry.example.com/credkeeper:v1 \
    --restart-workloads --refill-legacy-tokens --skip etcd-ca`
