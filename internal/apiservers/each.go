package apiservers

import (
	"context"
	"fmt"

	discoveryv1client "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/newconn"
)

// Each calls ask for each API server, with a context and a configuration that lead to that server over a new
// connection. If no address is known, it calls ask Thorough times for the connection's own address.
func (p *Prober) Each(ctx context.Context, ask func(ctx context.Context, server string, config *rest.Config)) error {
	addresses, err := p.addresses(ctx)
	if err != nil {
		return fmt.Errorf("reading the EndpointSlice default/kubernetes: %w", err)
	}
	config := p.cluster.Config("server-probe")
	config.Timeout = answerLimit
	config.WarningHandlerWithContext = rest.NoWarnings{}
	for _, address := range addresses {
		direct := rest.CopyConfig(config)
		direct.Host = "https://" + address
		ask(newconn.With(ctx, newconn.Identity{ServerName: InClusterName}), address, direct)
	}
	if len(addresses) > 0 {
		return nil
	}
	// A silent address must not cost a timeout for every sample.
	ctx, cancel := context.WithTimeout(ctx, 3*answerLimit)
	defer cancel()
	for range Thorough {
		ask(newconn.With(ctx, newconn.Identity{}), p.ownHost(), config)
	}
	return nil
}

// ReachesEach reports whether addresses are known, and an API server answers at each of them.
func (p *Prober) ReachesEach(ctx context.Context) bool {
	// A firewall may drop what is sent to a node.
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	reached := p.KnowsAddresses()
	err := p.Each(ctx, func(ctx context.Context, _ string, config *rest.Config) {
		client, err := discoveryv1client.NewForConfig(config)
		reached = reached && err == nil && client.RESTClient().Get().AbsPath("/version").Do(ctx).Error() == nil
	})
	return reached && err == nil
}
