package bundle

import (
	"bytes"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReplacerFieldManager is the field manager that creates the successor of an immutable ConfigMap. Its name in
// managedFields shows that kubelets may still be serving the old ConfigMap.
const ReplacerFieldManager = "credkeeper-replacer"

// RestorerFieldManager is the field manager that creates the successor of a mutable ConfigMap that someone deleted.
// Its name in managedFields shows that the kubelets have followed the change.
const RestorerFieldManager = "credkeeper-restorer"

// LastWrite returns the entry of the field manager that owns a key of an
// object's data, or else the newest entry. The entry's time is no earlier than the key's last change.
func LastWrite(object metav1.Object, key string) (newest metav1.ManagedFieldsEntry) {
	for _, entry := range object.GetManagedFields() {
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+key+`"`)) {
			return entry
		}
		if !entry.Time.Before(newest.Time) {
			newest = entry
		}
	}
	return newest
}

// ChangeTime returns a time by which a key of an object's data had its value, or zero if managedFields do not tell.
func ChangeTime(object metav1.Object, key string) time.Time {
	if at := LastWrite(object, key).Time; at != nil {
		return at.Add(time.Second) // The times in managedFields are cut to the second.
	}
	return time.Time{}
}
