package rotation

import (
	"context"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/rotation/check"
)

// ObjectName is the name of a rotation's ConfigMap and Lease in kube-system.
const ObjectName = check.RecordName

// Record is what the cluster keeps of the rotation that is under way. It holds only public facts. What is done is
// never taken from here, but from looking.
type Record struct {
	// Kind names the credential, and ID tells this rotation from any other.
	Kind, ID string
	// Old and New are the public halves of the credential, in PEM.
	Old, New string
	Undoing  bool
	// Reached is the furthest phase that has been begun, which is how far an undo must go back.
	Reached string
	// Passed is the last phase whose gate has been passed in the present direction.
	Passed string
	// Unproven has each step, as PHASE/NODE, after which the node has not yet been shown to work.
	Unproven []string
	// Noted has what the kind of rotation found before the first change, such as the APIServices that were available.
	Noted map[string]string
	// Waiting is what the driver was last waiting for.
	Waiting string
}

// Turn sets the direction. What was passed or proven in the other direction counts for nothing.
func (r *Record) Turn(undoing bool) {
	if r.Undoing != undoing {
		r.Undoing, r.Passed, r.Unproven = undoing, "", nil
	}
}

// Note sets one value of Noted.
func (r *Record) Note(name, value string) {
	if r.Noted == nil {
		r.Noted = map[string]string{}
	}
	r.Noted[name] = value
}

// notedPrefix begins the ConfigMap's key for each value of Noted.
const notedPrefix = "noted."

func (r *Record) fields() map[string]*string {
	return map[string]*string{
		"kind": &r.Kind, "id": &r.ID, "old": &r.Old, "new": &r.New,
		"reached": &r.Reached, "passed": &r.Passed, "waiting": &r.Waiting,
	}
}

// Record returns the rotation that is under way, or nil.
func (c Cluster) Record(ctx context.Context) (*Record, error) {
	configMap, err := c.systemConfigMap(ctx, ObjectName)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	record := &Record{
		Undoing:  configMap.Data["undoing"] == "true",
		Unproven: strings.Fields(configMap.Data["unproven"]),
	}
	for key, field := range record.fields() {
		*field = configMap.Data[key]
	}
	for key, value := range configMap.Data {
		if name, isNoted := strings.CutPrefix(key, notedPrefix); isNoted {
			record.Note(name, value)
		}
	}
	return record, nil
}

func (c Cluster) saveRecord(ctx context.Context, record *Record) error {
	configMap := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: ObjectName, Labels: ownLabels()},
		Data: map[string]string{
			"undoing":  strconv.FormatBool(record.Undoing),
			"unproven": strings.Join(record.Unproven, "\n"),
		},
	}
	for key, field := range record.fields() {
		configMap.Data[key] = *field
	}
	for name, value := range record.Noted {
		configMap.Data[notedPrefix+name] = value
	}
	configMaps := c.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	return Persist(ctx, func() error {
		_, err := configMaps.Update(ctx, configMap, metav1.UpdateOptions{FieldManager: cluster.FieldManager})
		if apierrors.IsNotFound(err) {
			_, err = configMaps.Create(ctx, configMap, metav1.CreateOptions{FieldManager: cluster.FieldManager})
		}
		return err
	})
}

func (c Cluster) deleteRecord(ctx context.Context) error {
	return Persist(ctx, func() error {
		configMaps := c.CoreV1().ConfigMaps(metav1.NamespaceSystem)
		return ignoreNotFound(configMaps.Delete(ctx, ObjectName, metav1.DeleteOptions{}))
	})
}

// ownLabels are on all that the driver creates.
func ownLabels() labels.Set { return labels.Set{"app.kubernetes.io/managed-by": "credkeeper-rotate"} }

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
