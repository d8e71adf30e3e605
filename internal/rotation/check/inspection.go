package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// inspection is one run of the checks, with what several of them need.
type inspection struct {
	Question
	clients   Clients
	inventory *inventory.Inventory
	cas       rotatingCAs
	// now is the API server's time from before anything was read. clockErr is why it could not be had.
	now      time.Time
	clockErr error
	warnings []string

	// problems caches problemWith, since most copies of a bundle are the same.
	problems map[bundle.Digest]string
	// These cache readNamespaces, readNodes, scanPods, readHome, readKeys, readLastStart and scanTokenReaders.
	namespaces *namespaceStates
	nodes      *nodeStates
	pods       *podScan
	home       *homeState
	keys       *serverKeys
	lastStart  *lastStart
	readers    *tokenReaders
}

func newInspection(ctx context.Context, clients Clients, question Question) *inspection {
	question.NewCA = cmp.Or(question.NewCA, &bundle.Bundle{})
	i := &inspection{Question: question, clients: clients, warnings: []string{}, problems: map[bundle.Digest]string{}}
	i.now, i.clockErr = clients.Cluster.Now(ctx)
	options := inventory.Options{
		KubeconfigFiles: question.KubeconfigFiles,
		AuditLogs:       question.AuditLogs,
		CAs:             question.NewCA.Certificates,
		// Hardly anybody keeps a copy of these two but to verify with it.
		BareCAs: question.Kind == nodestep.EtcdCA || question.Kind == nodestep.FrontProxyCA,
	}
	if question.OldCA != nil {
		options.CAs = slices.Concat(options.CAs, question.OldCA.Certificates)
	}
	i.inventory = inventory.New(clients.Clients, options)
	_ = i.inventory.Read(ctx) // This reads the CAs. Each check that depends on them reports a failure.
	i.cas = rotatingCAsOf(question, i.inventory.CAs)
	return i
}

// warn adds a warning, unless the report has it already.
func (i *inspection) warn(warning string) {
	if !slices.Contains(i.warnings, warning) {
		i.warnings = append(i.warnings, warning)
	}
}

func (i *inspection) blindSpots() []string {
	spots := []string{}
	add := func(applies bool, spot string) {
		if applies {
			spots = append(spots, spot)
		}
	}
	asksEachServer := true
	switch i.Kind {
	case nodestep.AccountKey:
		add(i.Before == Drop, "No check can see a token elsewhere (on laptops, in CI, in other clusters).")
		add(i.Before == Drop && i.AuditLogs == nil, "To see who calls with such a token, pass --audit-log.")
	case nodestep.FrontProxyCA:
		add(true, "No check can see a proxy with a certificate of its own, "+
			"or whether an aggregated API server reads the CAs again.")
		asksEachServer = i.Before != Switch
	case nodestep.EtcdCA:
		add(true, "No check can see a client of etcd whose files are outside the cluster, or in a hostPath volume.")
		asksEachServer = false
	default:
		add(true, "No check can see kubeconfigs elsewhere (on laptops, in CI, in other clusters), "+
			"or a certificate that was signed offline and has never called.")
		add(i.Before != Switch && i.AuditLogs == nil,
			"Only its calls show a client certificate that is kept elsewhere. To see those, pass --audit-log.")
		asksEachServer = i.Before != Switch
	}
	add(asksEachServer && !i.clients.Servers.KnowsAddresses(), "The API servers were reached only through the "+
		"kubeconfig's address. If there are several, pass --api-server-addresses.")
	return spots
}

// ago words how long ago something was, by the API server's clock.
func (i *inspection) ago(at time.Time) string {
	return fmt.Sprintf("%v ago", max(i.now.Sub(at), 0).Round(time.Second))
}
