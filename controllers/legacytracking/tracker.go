// Package legacytracking keeps the ConfigMap that holds the date since which
// the use of legacy service-account tokens has been tracked.
package legacytracking

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/controllers/internal/loop"
	"github.com/credkeeper/credkeeper/controllers/internal/refusal"
	"github.com/credkeeper/credkeeper/internal/tracking"
)

// Name is the controller's full name.
const Name = "legacy-token-tracking-controller"

// createPeriod keeps a fight slow with an API server that deletes the ConfigMap.
const createPeriod = 30 * time.Minute

// Config configures the tracker, which has nothing to tune yet.
type Config struct{}

type tracker struct {
	cluster    *cluster.Cluster
	clock      clock.PassiveClock
	configMaps corev1client.ConfigMapInterface
	informer   *cluster.Informer[*corev1.ConfigMap]
	allowance  *rate.Limiter
	since      prometheus.Gauge
	warned     bool
}

// New returns the tracker. It never deletes the ConfigMap, nor changes a valid date.
func New(env controllers.Env, _ Config) (controllers.Controller, error) {
	if err := env.Validate(); err != nil {
		return nil, err
	}
	client, err := corev1client.NewForConfig(env.Cluster.Config(Name))
	if err != nil {
		return nil, err
	}
	informer, err := cluster.Watch(env.Cluster, cluster.Scope{
		Resource:      corev1.SchemeGroupVersion.WithResource("configmaps"),
		Namespace:     metav1.NamespaceSystem,
		FieldSelector: "metadata.name=" + tracking.ConfigMapName,
	}, (*corev1.ConfigMap).DeepCopy)
	if err != nil {
		return nil, err
	}
	t := &tracker{
		cluster:    env.Cluster,
		clock:      env.Clock,
		configMaps: client.ConfigMaps(metav1.NamespaceSystem),
		informer:   informer,
		allowance:  rate.NewLimiter(rate.Every(createPeriod), 1),
		since: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "credkeeper_legacy_token_tracking_since_timestamp_seconds",
			Help: "The day on which tracking of legacy tokens began; 0 if there is none, and on a standby.",
		}),
	}
	worker, err := loop.New(env, loop.Config[cache.ObjectName]{
		Name:      Name,
		Workers:   1,
		Informers: []loop.Informer{informer},
		Keys: func() []cache.ObjectName {
			return []cache.ObjectName{{Namespace: metav1.NamespaceSystem, Name: tracking.ConfigMapName}}
		},
		Sync:  t.sync,
		Reset: func() { t.since.Set(0) },
	})
	if err != nil {
		return nil, err
	}
	informer.OnChange(worker.Add)
	return worker, env.Metrics.Register(t.since)
}

// dated returns the ConfigMap as it should be, or nil if it already is.
// current is nil for one that is missing.
func dated(current *corev1.ConfigMap, now time.Time) *corev1.ConfigMap {
	wanted := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: tracking.ConfigMapName}}
	if current != nil {
		if _, valid := tracking.Since(current); valid {
			return nil
		}
		wanted = current.DeepCopy()
	}
	if wanted.Data == nil {
		wanted.Data = map[string]string{}
	}
	wanted.Data[tracking.SinceKey] = now.UTC().Format(time.DateOnly)
	delete(wanted.BinaryData, tracking.SinceKey) // a key may not be in both
	return wanted
}

func (t *tracker) sync(ctx context.Context, name cache.ObjectName) (time.Duration, error) {
	current, found, err := t.informer.Get(ctx, name)
	if err != nil {
		return 0, err
	}
	t.report(current)
	now, err := t.cluster.Now(ctx)
	if err != nil {
		return 0, err
	}
	switch wanted := dated(current, now); {
	case wanted == nil:
		return 0, nil
	case found:
		return 0, t.mend(ctx, wanted)
	default:
		return t.create(ctx, wanted)
	}
}

func (t *tracker) create(ctx context.Context, wanted *corev1.ConfigMap) (time.Duration, error) {
	if wait := loop.UntilAllowed(t.allowance, t.clock.Now()); wait > 0 {
		klog.FromContext(ctx).Info("The tracking ConfigMap is missing again, waiting to create it", "wait", wait.Round(time.Second))
		return wait, nil
	}
	created, err := t.configMaps.Create(ctx, wanted, metav1.CreateOptions{FieldManager: cluster.FieldManager})
	if err != nil {
		return 0, t.failed(ctx, fmt.Errorf("creating the tracking ConfigMap: %w", err))
	}
	// Only now is the allowance spent: a create that did nothing started no fight.
	t.allowance.AllowN(t.clock.Now(), 1)
	t.wrote(ctx, "Created the tracking ConfigMap", created)
	return 0, nil
}

func (t *tracker) mend(ctx context.Context, wanted *corev1.ConfigMap) error {
	updated, err := t.configMaps.Update(ctx, wanted, metav1.UpdateOptions{FieldManager: cluster.FieldManager})
	if err != nil {
		return t.failed(ctx, fmt.Errorf("mending the tracking date: %w", err))
	}
	t.wrote(ctx, "Mended the tracking date", updated)
	return nil
}

// failed tells, once, of a refusal that a person must lift.
func (t *tracker) failed(ctx context.Context, err error) error {
	if refusal.Is(err) && !t.warned {
		about := corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: metav1.NamespaceSystem, Name: tracking.ConfigMapName}
		t.warned = t.cluster.Warn(ctx, about, "TrackingDateBlocked", fmt.Sprintf("There is no tracking date until this is lifted: %v", err))
	}
	return err
}

func (t *tracker) wrote(ctx context.Context, message string, configMap *corev1.ConfigMap) {
	klog.FromContext(ctx).Info(message, "configMap", klog.KObj(configMap), "since", configMap.Data[tracking.SinceKey])
	t.warned = false
	t.informer.Wrote(configMap)
	t.report(configMap)
}

func (t *tracker) report(configMap *corev1.ConfigMap) {
	var seconds int64
	if configMap != nil {
		if since, valid := tracking.Since(configMap); valid {
			seconds = since.Unix()
		}
	}
	t.since.Set(float64(seconds))
}
