// Package rootca publishes the cluster's root CA, as the ConfigMap
// kube-root-ca.crt, in every active namespace.
//
// Workers bring each namespace in line with a plan. With a file, a rollout
// makes that plan: it guards each new bundle, and tries it in one namespace
// first. Without one, the plan follows kube-system and only fills gaps.
package rootca

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/internal/bundle"
)

// Name is the controller's full name.
const Name = "root-ca-certificate-publisher-controller"

// Config configures the publisher.
type Config struct {
	// File holds the bundle, and is followed as it changes. With it the
	// publisher owns the ConfigMaps. Without it the publisher only fills gaps,
	// and never overwrites a certificate.
	File string
	// Workers is how many namespaces are handled at once.
	Workers int
	// SkipVerify publishes even a bundle that would lock pods out of the API server.
	SkipVerify bool
	// ReplaceImmutable deletes and recreates an immutable ConfigMap that must change.
	ReplaceImmutable bool
	// ClusterTrustBundle, when set, names one in which to keep the certificates too.
	ClusterTrustBundle string
}

// planner decides what the workers are to do.
type planner interface {
	plan(context.Context) (plan, error)
}

type publisher struct {
	loop.Group
	*view
	*writer
	planner
	cluster  *cluster.Cluster
	clock    clock.PassiveClock
	metrics  *metrics
	workers  *loop.Loop[string]
	trust    *trustBundle
	contests loop.Memory[string, contest]
	// slowed holds the namespaces in which a rival has been reported.
	slowed loop.Memory[string, bool]
}

// New returns the publisher. It fails if config.File is unfit to publish.
func New(env controllers.Env, config Config) (controllers.Controller, error) {
	if err := env.Validate(); err != nil {
		return nil, err
	}
	p, err := newPublisher(env, config)
	if err != nil {
		return nil, err
	}
	if config.File == "" {
		p.planner = newGapFiller(p)
		return p, nil
	}
	first, err := bundle.Load(config.File)
	if err != nil {
		return nil, fmt.Errorf("root CA file: %w", err)
	}
	r, err := newRollout(env, p, first, guard{skip: config.SkipVerify, chainFor: env.Cluster.ServingCertificates})
	if err != nil {
		return nil, err
	}
	return p, r.follow(env, config.File)
}

func newPublisher(env controllers.Env, config Config) (p *publisher, err error) {
	p = &publisher{cluster: env.Cluster, clock: env.Clock}
	if p.metrics, err = newMetrics(env.Metrics); err != nil {
		return nil, err
	}
	if p.view, err = newView(env.Cluster); err != nil {
		return nil, err
	}
	if p.writer, err = newWriter(env.Cluster, p.configMaps, config.ReplaceImmutable); err != nil {
		return nil, err
	}
	p.workers, err = loop.New(env, loop.Config[string]{
		Name:      Name,
		Workers:   config.Workers,
		Informers: p.informers(),
		Keys:      p.namespaceNames,
		Urgent:    p.lacksConfigMap,
		Sync:      p.measuredSync,
		Reset:     p.reset,
	})
	if err != nil {
		return nil, err
	}
	// Pods wait for a new namespace's ConfigMap, and trust an edited one.
	p.onChange(p.workers.AddFirst)
	p.Group = loop.Group{p.workers}
	if config.ClusterTrustBundle != "" {
		if p.trust, err = newTrustBundle(env, p, config.ClusterTrustBundle); err != nil {
			return nil, err
		}
		p.Group = append(p.Group, p.trust.worker)
	}
	return p, nil
}

func (p *publisher) reset() {
	p.contests.Clear()
	p.slowed.Clear()
	p.blocked.Clear()
	p.metrics.reset()
}

// planChanged has everything looked at again.
func (p *publisher) planChanged() {
	p.workers.AddAll()
	if p.trust != nil {
		p.trust.worker.AddAll()
	}
}

func (p *publisher) measuredSync(ctx context.Context, namespace string) (time.Duration, error) {
	started := p.clock.Now()
	after, err := p.sync(ctx, namespace)
	p.metrics.observeSync(p.clock.Since(started), err)
	if isBlocked(err) {
		return recheckBlocked, nil
	}
	return after, err
}

func (p *publisher) sync(ctx context.Context, namespace string) (time.Duration, error) {
	active, current, err := p.look(ctx, namespace)
	if err != nil {
		return 0, err
	}
	if !active {
		p.forget(namespace)
		return 0, nil
	}
	todo, err := p.plan(ctx)
	if err != nil {
		return 0, err
	}
	p.metrics.showBundle(todo.bundle)
	if !todo.needsWrite(namespace, current) {
		if current.holds(todo.bundle) {
			p.blocked.Forget(namespace)
		}
		p.count(namespace, current.holds(todo.goal))
		return 0, nil
	}
	if wait := p.contests.Get(namespace).wait(p.clock.Now()); wait > 0 && current != nil {
		p.count(namespace, false)
		p.reportRival(ctx, namespace, current)
		return wait, nil
	}

	err = p.publish(ctx, namespace, current, todo.bundle)
	if errors.Is(err, errNamespaceGone) {
		p.forget(namespace)
		return 0, nil
	}
	changed := err == nil && !p.cluster.DryRun()
	if changed && current != nil {
		p.noteOverwrite(namespace)
	}
	p.count(namespace, changed && todo.bundle == todo.goal)
	return 0, err
}

func (p *publisher) count(namespace string, atGoal bool) {
	switch {
	case p.blocked.Get(namespace):
		p.metrics.namespaces.Set(namespace, blocked)
	case atGoal:
		p.metrics.namespaces.Set(namespace, upToDate)
	default:
		p.metrics.namespaces.Set(namespace, behind)
	}
}

func (p *publisher) forget(namespace string) {
	p.contests.Forget(namespace)
	p.slowed.Forget(namespace)
	p.blocked.Forget(namespace)
	p.metrics.namespaces.Set(namespace, "")
}

func (p *publisher) noteOverwrite(namespace string) {
	next := p.contests.Get(namespace).overwritten(p.clock.Now())
	p.contests.Set(namespace, next)
	if next.tries == 1 {
		p.slowed.Forget(namespace)
	}
}

func (p *publisher) reportRival(ctx context.Context, namespace string, current *published) {
	if p.slowed.Set(namespace, true) {
		p.cluster.Warn(ctx, referenceTo(namespace), "RootCAContested", fmt.Sprintf(
			"The field manager %q keeps changing this ConfigMap, so repairs in this namespace are slowed down. Stop it from writing here.",
			current.writer.Value()))
	}
}

func referenceTo(namespace string) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: namespace, Name: bundle.ConfigMapName}
}
