// Package apiservers reaches each of a cluster's API servers, and finds out which certificates they present to pods.
package apiservers

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discoveryv1client "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

// The keywords that may be given in place of a list of addresses.
const (
	Endpoints = "endpoints"
	None      = "none"
)

const (
	// InClusterName is a name by which pods know the API server.
	InClusterName = "kubernetes.default.svc"
	// noSNI is a server name that makes a TLS client send no SNI, because it is an IP address. Pods dial by IP,
	// so they get the default certificate too.
	noSNI = "0.0.0.0"
	// Thorough is how many connections are very likely to reach every server behind a load balancer.
	Thorough = 16
	// parallel is how many connections are open at once on one route.
	parallel = 2
	// answerLimit is how long Each waits for one request.
	answerLimit = 15 * time.Second
	// departureGrace is how long an address that has left the EndpointSlice is still asked.
	// A server leaves the slice while it restarts.
	departureGrace = 15 * time.Minute
)

// Cluster is the connection through which the API servers are reached.
type Cluster interface {
	Config(client string) *rest.Config
	Server() string
	ServingCertificatesAt(ctx context.Context, address, serverName string) ([]*x509.Certificate, error)
}

// ParseAddresses checks a comma-separated list of host:port. It returns nil for "", Endpoints and None.
func ParseAddresses(list string) (addresses []string, err error) {
	if list == "" || list == Endpoints || list == None {
		return nil, nil
	}
	for address := range strings.SplitSeq(list, ",") {
		address = strings.TrimSpace(address)
		if !isHostPort(address) {
			return nil, errors.New(
				"write it as host:port,host:port with no scheme, or as the one word endpoints or none")
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || strings.ContainsAny(host, "/@ ") {
		return false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number != 0
}

// Prober asks the API servers for their certificates.
type Prober struct {
	cluster Cluster
	// listed holds the addresses that were configured.
	listed []string
	// endpoints is nil unless the addresses come from the EndpointSlice.
	endpoints discoveryv1client.EndpointSliceInterface
	// optional makes the Prober sample the connection's own address if the EndpointSlice is forbidden or missing.
	optional bool
	// fellBack is set once that fallback has been logged.
	fellBack atomic.Bool

	mu sync.Mutex
	// lastListed holds when each address was last in the EndpointSlice.
	lastListed map[string]time.Time
}

// NewProber returns a Prober for a list in the form that ParseAddresses takes. In a pod of the cluster, an empty list
// means Endpoints if RBAC allows that.
func NewProber(c Cluster, list string, inPod bool) (*Prober, error) {
	listed, err := ParseAddresses(list)
	if err != nil {
		return nil, err
	}
	p := &Prober{cluster: c, listed: listed, optional: list == "", lastListed: map[string]time.Time{}}
	if list == Endpoints || (list == "" && inPod) {
		client, err := discoveryv1client.NewForConfig(c.Config("certificate-probe"))
		if err != nil {
			return nil, err
		}
		p.endpoints = client.EndpointSlices(metav1.NamespaceDefault)
	}
	return p, nil
}

// UsesEndpoints reports whether the addresses come from the EndpointSlice.
func (p *Prober) UsesEndpoints() bool { return p.endpoints != nil }

// KnowsAddresses reports whether each API server is asked at an address of its own.
func (p *Prober) KnowsAddresses() bool { return p.UsesEndpoints() || len(p.listed) > 0 }

// Probe calls Sample with Thorough.
func (p *Prober) Probe(ctx context.Context) Survey { return p.Sample(ctx, Thorough) }

// Sample collects the certificates at each known address. If no address is known, it connects to the connection's own
// address samples times, to reach the several servers behind a load balancer.
func (p *Prober) Sample(ctx context.Context, samples int) Survey {
	addresses, err := p.addresses(ctx)
	survey := Survey{Sampled: len(addresses) == 0}
	if err != nil {
		survey.Failures = append(survey.Failures, fmt.Errorf("reading the EndpointSlice default/kubernetes: %w", err))
	}
	survey.Addresses = len(addresses)
	routes := p.routes(addresses, samples)
	answers := make([]Survey, len(routes))
	var asking sync.WaitGroup
	for i, r := range routes {
		asking.Go(func() { p.ask(ctx, r, &answers[i]) })
	}
	asking.Wait()
	for _, answer := range answers {
		survey.Chains = append(survey.Chains, answer.Chains...)
		survey.Failures = append(survey.Failures, answer.Failures...)
	}
	survey.sort()
	return survey
}

// ask adds what one route presents to a survey.
func (p *Prober) ask(ctx context.Context, r route, survey *Survey) {
	var mu sync.Mutex
	var failures []error
	answered := false
	var group errgroup.Group
	group.SetLimit(parallel)
	for range r.connections {
		group.Go(func() error {
			mu.Lock()
			// A silent address must cost a timeout or two, and not one for every sample.
			giveUp := len(failures) >= parallel
			mu.Unlock()
			if giveUp {
				return nil
			}
			chain, err := p.cluster.ServingCertificatesAt(ctx, r.address, r.serverName)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures = append(failures, err)
				return nil
			}
			answered = true
			survey.add(r, chain)
			return nil
		})
	}
	_ = group.Wait() // It has no error to return.
	if len(failures) > 0 && (r.mustAnswer || answered) {
		failure := fmt.Errorf("cannot reach the API server at %s: %w", r.label, failures[0])
		survey.Failures = append(survey.Failures, failure)
	}
}

// route is one way to reach a server. An empty address stands for the connection's own address.
type route struct {
	label, address, serverName string
	connections                int
	// mustAnswer makes it a failure if no connection succeeds. It is not set for a server name that a load balancer
	// may always refuse.
	mustAnswer bool
}

func (p *Prober) routes(addresses []string, samples int) (routes []route) {
	for _, address := range addresses {
		routes = append(routes,
			route{label: address, address: address, serverName: noSNI, connections: 1, mustAnswer: true},
			route{label: address + " as " + InClusterName, address: address, serverName: InClusterName, connections: 1})
	}
	own := p.ownHost()
	connections := samples
	if len(addresses) > 0 {
		connections = 1
	}
	return append(routes,
		route{label: own, connections: connections, mustAnswer: true},
		route{label: own + " with no SNI", serverName: noSNI, connections: connections},
		route{label: own + " as " + InClusterName, serverName: InClusterName, connections: connections})
}

// ownHost names the connection's own address.
func (p *Prober) ownHost() string {
	if server, err := url.Parse(p.cluster.Server()); err == nil {
		return server.Host
	}
	return p.cluster.Server()
}

// addresses returns the API servers' addresses. If the EndpointSlice cannot be read, it returns the last known
// addresses along with the error, since a lockout also keeps us from reading the slice.
func (p *Prober) addresses(ctx context.Context) ([]string, error) {
	if p.endpoints == nil {
		return p.listed, nil
	}
	addresses, err := p.readEndpoints(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		for _, address := range addresses {
			p.lastListed[address] = time.Now()
		}
		maps.DeleteFunc(p.lastListed, func(_ string, at time.Time) bool { return time.Since(at) > departureGrace })
	}
	switch {
	case len(p.lastListed) > 0:
		return slices.Sorted(maps.Keys(p.lastListed)), err
	case p.optional && (apierrors.IsForbidden(err) || apierrors.IsNotFound(err)):
		if !p.fellBack.Swap(true) {
			klog.FromContext(ctx).Info(
				"Cannot list the API servers, so asking the one address several times", "err", err)
		}
		return nil, nil
	}
	return nil, err
}

func (p *Prober) readEndpoints(ctx context.Context) (addresses []string, err error) {
	slice, err := p.endpoints.Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	for _, port := range slice.Ports {
		if port.Port == nil || ptr.Deref(port.Name, "https") != "https" {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			for _, host := range endpoint.Addresses {
				addresses = append(addresses, net.JoinHostPort(host, strconv.Itoa(int(*port.Port))))
			}
		}
	}
	if len(addresses) == 0 {
		return nil, errors.New("it has no address")
	}
	return addresses, nil
}
