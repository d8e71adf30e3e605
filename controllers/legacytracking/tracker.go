// Package legacytracking keeps the ConfigMap that holds the date since which
// the use of legacy service-account tokens has been tracked.
package legacytracking

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/credkeeper/credkeeper/controllers"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/events"
	"github.com/credkeeper/credkeeper/internal/loop"
)

// Name is the controller's full name.
const Name = "legacy-token-tracking-controller"

// ConfigMapName names the ConfigMap, in kube-system.
const ConfigMapName = "kube-apiserver-legacy-service-account-token-tracking"

const sinceKey = "since"

// createPolicy slows the conflict with an API server that keeps deleting the ConfigMap.
var createPolicy = loop.RepairPolicy{Burst: 1, Pause: 30 * time.Minute, ForgetAfter: 30 * time.Minute}

// Config configures the tracker, which has nothing to tune yet.
type Config struct{}

type tracker struct {
	cluster    *cluster.Cluster
	clock      clock.PassiveClock
	configMaps corev1client.ConfigMapInterface
	informer   *cluster.Informer[*corev1.ConfigMap]
	// creates outlives a term of leadership, so that a new term does not lift the limit. Only the worker uses it.
	creates loop.RepairHistory
}

// trackerState is what the tracker knows in one term of leadership.
type trackerState struct {
	problems *events.Reporter
	// since is the tracking date in Unix seconds, or zero.
	since atomic.Int64
}

// Since returns the day on which tracking began, and whether the ConfigMap holds a readable one.
func Since(configMap *corev1.ConfigMap) (time.Time, bool) {
	since, err := time.Parse(time.DateOnly, configMap.Data[sinceKey])
	return since, err == nil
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
		FieldSelector: "metadata.name=" + ConfigMapName,
	}, (*corev1.ConfigMap).DeepCopy)
	if err != nil {
		return nil, err
	}
	t := &tracker{
		cluster:    env.Cluster,
		clock:      env.Clock,
		configMaps: client.ConfigMaps(metav1.NamespaceSystem),
		informer:   informer,
	}
	controller := loop.NewController(env, func(problems *events.Reporter) *trackerState {
		return &trackerState{problems: problems}
	})
	worker, err := loop.New(controller, loop.Config[trackerState, cache.ObjectName]{
		Name:      Name,
		Workers:   1,
		Informers: []loop.Informer{informer},
		Keys: func() []cache.ObjectName {
			return []cache.ObjectName{{Namespace: metav1.NamespaceSystem, Name: ConfigMapName}}
		},
		LogKey: "configMap",
		Sync:   t.sync,
	})
	if err != nil {
		return nil, err
	}
	informer.OnChange(worker.Add)
	return controller, controller.Gauge(prometheus.GaugeOpts{
		Name: "credkeeper_legacy_token_tracking_since_timestamp_seconds",
		Help: "The day on which tracking of legacy tokens began; 0 if there is none, and on a standby.",
	}, func(state *trackerState) float64 { return float64(state.since.Load()) })
}

// dated returns the ConfigMap to write, with today's date, or nil if current already has a valid date.
// current is nil if the ConfigMap is missing.
func dated(current *corev1.ConfigMap, now time.Time) *corev1.ConfigMap {
	wanted := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: ConfigMapName}}
	if current != nil {
		if _, valid := Since(current); valid {
			return nil
		}
		wanted = current.DeepCopy()
	}
	if wanted.Data == nil {
		wanted.Data = map[string]string{}
	}
	wanted.Data[sinceKey] = now.UTC().Format(time.DateOnly)
	delete(wanted.BinaryData, sinceKey) // a key may not be in both
	return wanted
}

func (t *tracker) sync(ctx context.Context, state *trackerState, name cache.ObjectName) (loop.Result, error) {
	current, found, err := t.informer.Get(ctx, name)
	if err != nil {
		return loop.Result{}, err
	}
	state.observe(current)
	now, err := t.cluster.Now(ctx)
	if err != nil {
		return loop.Result{}, err
	}
	wanted := dated(current, now)
	if wanted == nil {
		return loop.Result{}, nil
	}
	if wait := createPolicy.Wait(t.creates, t.clock.Now()); wait > 0 && !found {
		klog.FromContext(ctx).Info("The tracking ConfigMap is missing again, waiting to create it",
			"wait", wait.Round(time.Second))
		return loop.Result{RequeueAfter: wait}, nil
	}

	written, err := t.write(ctx, wanted, found)
	if loop.IsRefused(err) {
		state.problems.Report(ctx, Name, events.Problem{
			About: corev1.ObjectReference{
				APIVersion: "v1", Kind: "ConfigMap", Namespace: name.Namespace, Name: name.Name, UID: wanted.UID,
			},
			Reason:  "TrackingDateBlocked",
			Message: "Cannot store the tracking date, because the write was refused",
			Cause:   err,
		})
	}
	if err == nil {
		state.observe(written)
	}
	return loop.Result{}, err
}

// write creates the ConfigMap, or updates it if it exists, and returns what the server has stored.
func (t *tracker) write(ctx context.Context, wanted *corev1.ConfigMap, exists bool) (*corev1.ConfigMap, error) {
	var written *corev1.ConfigMap
	var err error
	action, message := "repairing the tracking date", "Repaired the tracking date"
	if exists {
		written, err = t.configMaps.Update(ctx, wanted, metav1.UpdateOptions{FieldManager: cluster.FieldManager})
	} else {
		action, message = "creating the tracking ConfigMap", "Created the tracking ConfigMap"
		written, err = t.configMaps.Create(ctx, wanted, metav1.CreateOptions{FieldManager: cluster.FieldManager})
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", action, loop.Classify(err))
	}
	if !exists {
		t.creates = createPolicy.Record(t.creates, t.clock.Now()) // A create that failed does not count.
	}
	t.informer.RecordWrite(written)
	if _, valid := Since(written); !valid {
		return nil, fmt.Errorf("%s: %w", action, loop.ErrMutated)
	}
	klog.FromContext(ctx).Info(message, "since", written.Data[sinceKey])
	return written, nil
}

// observe updates the gauge's date from the ConfigMap, which is nil if it is missing.
func (state *trackerState) observe(configMap *corev1.ConfigMap) {
	var seconds int64
	if configMap != nil {
		if since, valid := Since(configMap); valid {
			seconds = since.Unix()
			state.problems.Resolve(Name)
		}
	}
	state.since.Store(seconds)
}
