// Package rotate is the subcommand `credkeeper rotate`. The driver and the phases are in internal/rotation.
package rotate

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/rotation"
)

const long = `Replace a root credential of a kubeadm cluster while the cluster runs.`

const example = `  # Replace the cluster's CA.
  credkeeper rotate ca --dir ~/rotation --image registry.example.com/credkeeper:v1

  # Replace all four root credentials.
  credkeeper rotate all --dir ~/rotation --image registry.example.com/credkeeper:v1

  # See from any machine how far that has come.
  credkeeper rotate status`

// NewCommand returns the subcommand.
func NewCommand(version string) *cobra.Command {
	return cli.NewGroup(&cobra.Command{
		Use:     "rotate",
		Short:   "Replace a root credential of a kubeadm cluster",
		Long:    long,
		Example: example,
	}, append(rotatingCommands(version), newStatusCommand(version))...)
}

// kubeconfigFlags choose the cluster. A rotation has no home, so there is only one.
type kubeconfigFlags struct{ choice kubeconfig.Choice }

func (f *kubeconfigFlags) addFlags(sections *cliflag.NamedFlagSets) {
	flags := sections.FlagSet("kubeconfig")
	flags.StringVar(&f.choice.Kubeconfig, "kubeconfig", "",
		"An administrator's kubeconfig. Defaults to $KUBECONFIG, and then to ~/.kube/config.")
	flags.StringVar(&f.choice.Context, "context", "", "The context to use, instead of the current one.")
}

func (f *kubeconfigFlags) load() (*rest.Config, error) {
	source, _, err := f.choice.Resolve()
	if err != nil {
		return nil, err
	}
	config, _, err := source.Load()
	return config, err
}

// connection has the clients of the driver, and those of the gates.
type connection struct {
	rotation.Cluster
	clients *cli.Clients
}

const (
	// balancerPatience covers a load balancer that has not yet noticed that a step is restarting an API server.
	balancerPatience = 15 * time.Second
	// restartPatience covers that whole restart, for a cluster with no other API server.
	restartPatience = 2 * time.Minute
)

// connect fails unless the cluster answers. It waits only for a server that refuses connections.
func connect(
	ctx context.Context, factory cli.Factory, config *rest.Config, patience time.Duration,
) (connection, error) {
	clients, err := factory.NewClients(config, cluster.Options{})
	if err != nil {
		return connection{}, err
	}
	typed, err := kubernetes.NewForConfig(clients.InventoryClients(nil).Config)
	if err != nil {
		return connection{}, err
	}
	cli.Poller{Timeout: patience, MinPause: time.Second, FinishLastAttempt: true}.Until(ctx,
		func(ctx context.Context) bool {
			_, err = clients.Cluster.Now(ctx)
			return !utilnet.IsConnectionRefused(err) && !utilnet.IsConnectionReset(err)
		})
	return connection{Cluster: rotation.Cluster{Interface: typed, Now: clients.Cluster.Now}, clients: clients}, err
}
