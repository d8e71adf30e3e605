// Package kubeconfigtemplate keeps a request for a kubeconfig for each target of a fleet that a template selects.
//
// It acts at home alone. The kubeconfig issuer fills the requests, and revokes those that are deleted.
//
// One loop judges the templates of a namespace (admit.go), and queues the requests that a changed template concerns.
// The other loop syncs one request (sync.go): it has decide (decide.go) compare the request with its template and
// its target, and then writes the request's content (content.go) or deletes the request.
package kubeconfigtemplate

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/renewal"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/loop"
	"github.com/credkeeper/credkeeper/internal/targets"
)

// Name is the controller's full name.
const Name = "kubeconfig-template-controller"

// Config configures the controller.
type Config struct {
	// Namespaces hold the templates and their requests, or are the one item "*". The issuer must serve them.
	Namespaces []string
	// MaxTTL is the issuer's.
	MaxTTL time.Duration
	// Workers is how many requests are handled at once.
	Workers int
	// Targets follows the fleet. Only the daemon can make one.
	Targets *targets.Directory
}

type controller struct {
	*loop.Controller[state]
	config Config
	clock  clock.PassiveClock
	// reader and writer have a rate limit each.
	reader, writer corev1client.SecretsGetter

	templates  loop.Caches[template]
	requests   loop.Caches[request]
	argoNames  argoNames
	admissions *loop.Loop[state, string]
	syncs      *loop.Loop[state, pair]
}

// state is what the controller knows in one term of leadership.
type state struct {
	problems *events.Reporter
	// verdicts has each template that has been judged.
	verdicts loop.SyncMap[cache.ObjectName, verdict]
	// statuses has each pair that has a request, or should have one.
	statuses loop.SyncMap[pair, status]
}

// New returns the controller. env's cluster is home, which must have its cache on.
func New(env controllers.Env, config Config) (controllers.Controller, error) {
	if err := env.Validate(); err != nil {
		return nil, err
	}
	hasNamespaces := len(config.Namespaces) > 0 && !slices.Contains(config.Namespaces, "")
	if !hasNamespaces || config.Targets == nil || config.MaxTTL < renewal.MinTTL {
		return nil, fmt.Errorf("kubeconfigtemplate.Config needs Namespaces, Targets, and a MaxTTL of %v or more",
			renewal.MinTTL)
	}
	c := &controller{config: config, clock: env.Clock}
	c.Controller = loop.NewController(env, func(problems *events.Reporter) *state { return &state{problems: problems} })
	if err := errors.Join(c.connect(env.Cluster), c.watch(env.Cluster)); err != nil {
		return nil, err
	}
	if err := errors.Join(c.addAdmissions(), c.addSyncs(), c.registerMetrics()); err != nil {
		return nil, err
	}
	c.templates.OnChange(func(template cache.ObjectName) { c.admissions.Add(template.Namespace) })
	c.requests.OnChange(c.requestChanged)
	config.Targets.OnChange(c.targetChanged)
	// On a Cluster that is running already, some requests may have arrived before the handler.
	for _, name := range c.requests.Names() {
		c.requestChanged(name)
	}
	return c, nil
}

func (c *controller) connect(home *cluster.Cluster) error {
	var readerErr, writerErr error
	c.reader, readerErr = corev1client.NewForConfig(home.Config(Name))
	c.writer, writerErr = corev1client.NewForConfig(home.Config(Name))
	return errors.Join(readerErr, writerErr)
}

func (c *controller) watch(home *cluster.Cluster) (err error) {
	scope := cluster.Scope{Resource: corev1.SchemeGroupVersion.WithResource("secrets")}
	scope.LabelSelector = issued.TemplateLabel
	if c.templates, err = loop.WatchEach(home, c.config.Namespaces, scope, c.config.parseTemplate); err != nil {
		return err
	}
	// If a tool replaces a request's labels, this is the label that the issuer puts back.
	scope.LabelSelector = issued.RequestLabel
	c.requests, err = loop.WatchEach(home, c.config.Namespaces, scope, summarizeRequest)
	return err
}

func (c *controller) addSyncs() (err error) {
	c.syncs, err = loop.New(c.Controller, loop.Config[state, pair]{
		Name:      Name,
		Workers:   c.config.Workers,
		Informers: slices.Concat(c.requests.Informers(), c.config.Targets.SecretInformers()),
		Keys:      c.allPairs,
		Tenant:    func(p pair) string { return p.template.Namespace },
		About:     c.aboutTemplate,
		// A deletion first reads the template, the target's Secret and its Cluster.
		RequestsPerSync: 4,
		LogKey:          "secret",
		Sync:            c.sync,
	})
	return err
}

// allPairs lists the pairs that have a request, and those of each valid template with each target.
func (c *controller) allPairs() []pair {
	pairs := c.pairsWithRequest()
	for _, template := range c.Term().validTemplates() {
		pairs = append(pairs, c.pairsWithTargets(template)...)
	}
	return pairs
}

func (c *controller) pairsWithRequest() (pairs []pair) {
	for _, name := range c.requests.Names() {
		if p, valid := pairOf(name); valid && c.cachedRequest(name).exists() {
			pairs = append(pairs, p)
		}
	}
	return pairs
}

func (c *controller) pairsWithTargets(template cache.ObjectName) (pairs []pair) {
	for _, target := range c.config.Targets.Names() {
		if c.config.Targets.Owns(target) {
			pairs = append(pairs, pair{template, target})
		}
	}
	return pairs
}

func (c *controller) targetChanged(target cache.ObjectName) {
	if !c.config.Targets.Owns(target) {
		return
	}
	// An invalid template counts too, since its request goes when the target does.
	for _, template := range c.Term().judgedTemplates() {
		c.syncs.Add(pair{template, target})
	}
}

func (c *controller) requestChanged(name cache.ObjectName) {
	if p, valid := pairOf(name); valid {
		c.syncs.Add(p)
	}
	for _, rival := range c.argoNames.file(name, c.cachedRequest) {
		if p, valid := pairOf(rival); valid {
			c.syncs.Add(p)
		}
	}
}

func (c *controller) cachedRequest(name cache.ObjectName) request {
	cached, _ := c.requests.Peek(name)
	return cached
}

// aboutTemplate returns the object that gets the Events about a pair.
func (c *controller) aboutTemplate(p pair) corev1.ObjectReference {
	cached, _ := c.templates.Peek(p.template)
	return events.AboutSecret(p.template, cached.uid)
}

// Ready implements controllers.Controller.
func (c *controller) Ready() error {
	return errors.Join(c.Controller.Ready(), c.config.Targets.LabelsReady())
}
