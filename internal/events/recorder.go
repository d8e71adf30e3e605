// Package events tells people of the problems that only they can fix, in the
// log and as Warning Events.
package events

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/quietlog"
)

const (
	component     = "credkeeper"
	timeout       = 5 * time.Second
	maxMessage    = 1024
	maxNamePrefix = 200
	// renewPeriod is well within the hour for which the API server keeps an Event.
	renewPeriod = 20 * time.Minute
)

// Problem is the content of one Event.
type Problem struct {
	// About is the namespaced object concerned, with its UID if it exists.
	// It is zero for a problem with credkeeper's own configuration.
	About           corev1.ObjectReference
	Reason, Message string
	// Cause follows the message. Its text may vary while the problem stays the same.
	Cause error
	// Harmless is set if the problem usually ends by itself. Its Event is then of the type Normal.
	Harmless bool
}

func (p Problem) eventType() string {
	if p.Harmless {
		return corev1.EventTypeNormal
	}
	return corev1.EventTypeWarning
}

func (p Problem) text() string {
	if p.Cause == nil {
		return p.Message
	}
	return p.Message + ": " + p.Cause.Error()
}

// Cluster is where Events are recorded.
type Cluster interface {
	Config(client string) *rest.Config
	// Namespace is the only namespace that may be written to, or "" for all.
	Namespace() string
}

// Recorder writes Events, with no memory of earlier ones.
type Recorder struct {
	config    *rest.Config
	namespace string
	log       *quietlog.Repeats
}

// NewRecorder returns a Recorder with a rate limit of its own.
func NewRecorder(c Cluster) Recorder {
	return Recorder{config: c.Config("events"), namespace: c.Namespace(), log: &quietlog.Repeats{}}
}

// Warn logs a problem and tries once to record its Event. The log line is dropped if many have the same reason.
func (r Recorder) Warn(ctx context.Context, p Problem) error {
	about := r.subject(p)
	logger := klog.FromContext(ctx).WithValues(
		"kind", about.Kind, "object", klog.KRef(about.Namespace, about.Name), "reason", p.Reason)
	var logged bool
	if p.Harmless {
		logger.V(2).Info(p.text())
	} else {
		logged = r.log.Error(logger, p.Reason, nil, p.text())
	}
	err := r.record(ctx, p)
	if err != nil && logged {
		logger.Info("Cannot record the Event", "err", err)
	}
	return err
}

// subject returns the object that the Event is about. For a problem with the configuration that is the namespace
// kube-system, or the one namespace in scope.
func (r Recorder) subject(p Problem) corev1.ObjectReference {
	if p.About.Kind != "" {
		return p.About
	}
	namespace := cmp.Or(r.namespace, metav1.NamespaceSystem)
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Namespace: namespace, Name: namespace}
}

func (r Recorder) record(ctx context.Context, p Problem) error {
	client, err := corev1client.NewForConfig(r.config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	about, now := r.subject(p), metav1.Now()
	name := eventName(about, p, now.Time)
	// A process that is confined to one namespace may not read Namespace objects.
	if p.About.Kind == "" && r.namespace == "" {
		about.UID = namespaceUID(ctx, client, about.Name)
	}
	_, err = client.Events(about.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: name},
		InvolvedObject: about,
		Type:           p.eventType(),
		Reason:         p.Reason,
		Message:        truncate(p.text(), maxMessage),
		Source:         corev1.EventSource{Component: component},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}, metav1.CreateOptions{FieldManager: component})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// eventName gives a problem's Event the same name on every replica within one renewal period. So replicas do not repeat
// each other's Events, and renewing an Event is a create, which needs no permission to update.
func eventName(about corev1.ObjectReference, p Problem, now time.Time) string {
	period := now.Truncate(renewPeriod).Unix()
	identity := sha256.Sum256(fmt.Append(nil, about.Kind, about.UID, p.Reason, p.text(), period))
	return fmt.Sprintf("%s.%x", strings.TrimRight(truncate(about.Name, maxNamePrefix), ".-"), identity[:8])
}

// namespaceUID returns "" on a failure, since an Event without the UID is better than none.
func namespaceUID(ctx context.Context, client corev1client.NamespacesGetter, name string) types.UID {
	// The chart grants list on namespaces, and not always get.
	list, err := client.Namespaces().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name})
	if err != nil || len(list.Items) == 0 {
		return ""
	}
	return list.Items[0].UID
}

func truncate(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// AboutSecret names a Secret in an Event. uid is empty for a Secret that does not exist.
func AboutSecret(name cache.ObjectName, uid types.UID) corev1.ObjectReference {
	return corev1.ObjectReference{
		APIVersion: "v1", Kind: "Secret", Namespace: name.Namespace, Name: name.Name, UID: uid,
	}
}
