package targets

import (
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// MaxLabels is how many labels a target may have for them to be used. It bounds what a cache keeps.
const MaxLabels = 100

// Presence says whether a name is that of a target.
type Presence int

const (
	// Loading means that the first list of the namespace has not arrived.
	Loading Presence = iota
	// Outside means that the namespace is not one of the fleet's, so nothing is known.
	Outside
	// Present means that the Secret is a target, of whichever shard.
	Present
	// Mislabelled means that the Secret's Label is neither true nor false.
	Mislabelled
	// Gone means that there is no such Secret. A cache also says so in place of the two that follow.
	Gone
	// Unselected means that the Secret exists, and that the Selection does not take it.
	Unselected
	// Regenerating means that the Secret is missing while its Cluster exists, so Cluster API will make it again.
	Regenerating
)

// LabelsState says whether a target's labels can be used.
type LabelsState int

const (
	// LabelsMissing is for a Cluster that does not exist, or cannot be read.
	LabelsMissing LabelsState = iota
	// LabelsLoading means that the first list of the Clusters is on its way.
	LabelsLoading
	// LabelsTooMany means that there are more than MaxLabels.
	LabelsTooMany
	// LabelsKnown means that Facts.Labels has them all.
	LabelsKnown
)

// Facts are what the metadata at home tell of a target. They hold no credential.
type Facts struct {
	Presence Presence
	// UID and Created are those of the Secret.
	UID     types.UID
	Created time.Time
	// ClusterName is the name of the Cluster if FromClusterAPI is set, and otherwise that of the Secret.
	ClusterName    string
	FromClusterAPI bool

	PausedBySecret, PausedByCluster bool

	// Labels are those of the object that ClusterName names. They are shared, and must not be changed.
	Labels      labels.Set
	LabelsState LabelsState
}

// Paused reports whether all work on the target must stop.
func (f Facts) Paused() bool { return f.PausedBySecret || f.PausedByCluster }

// factsOf reads a Secret that matches the Selection. For a target of Cluster API, withCluster adds the rest.
func (s Selection) factsOf(secret *metav1.PartialObjectMetadata) Facts {
	switch {
	case s.isMislabelled(secret):
		return Facts{Presence: Mislabelled, UID: secret.UID}
	case !s.takes(secret):
		return Facts{Presence: Gone}
	}
	facts := Facts{
		Presence:       Present,
		UID:            secret.UID,
		Created:        secret.CreationTimestamp.Time,
		ClusterName:    s.clusterOf(secret),
		PausedBySecret: isPaused(secret),
	}
	facts.FromClusterAPI = facts.ClusterName != ""
	if !facts.FromClusterAPI {
		facts.ClusterName = secret.Name
		facts.Labels, facts.LabelsState = labelsOf(secret)
	}
	return facts
}

func (f Facts) withCluster(cluster clusterFacts) Facts {
	f.PausedByCluster = cluster.paused
	f.Labels = cluster.labels
	f.LabelsState = cluster.labelsState
	return f
}

func labelsOf(object metav1.Object) (labels.Set, LabelsState) {
	if len(object.GetLabels()) > MaxLabels {
		return nil, LabelsTooMany
	}
	return maps.Clone(object.GetLabels()), LabelsKnown
}
