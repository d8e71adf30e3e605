package join

import (
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// labelEdit is one item of --label: key=value, or key- to remove the label.
type labelEdit struct {
	key, value string
	removes    bool
}

func parseLabelEdits(items []string) (edits []labelEdit, err error) {
	var errs []error
	for _, item := range items {
		edit, err := parseLabelEdit(strings.TrimSpace(item))
		if err != nil {
			errs = append(errs, fmt.Errorf("--label: %q %w", item, err))
		}
		edits = append(edits, edit)
	}
	return edits, errors.Join(errs...)
}

func parseLabelEdit(item string) (edit labelEdit, err error) {
	var sets bool
	if edit.key, edit.value, sets = strings.Cut(item, "="); !sets {
		edit.key, edit.removes = strings.CutSuffix(item, "-")
	}
	switch {
	case !sets && !edit.removes:
		return edit, errors.New("has no value: write key=value, or key- to remove the label")
	case len(validation.IsQualifiedName(edit.key))+len(validation.IsValidLabelValue(edit.value)) > 0:
		return edit, errors.New("is not a label: use up to 63 letters, digits, '-', '_' and '.' " +
			"for the key and for the value, and begin and end each with a letter or a digit")
	case strings.HasPrefix(edit.key, "credkeeper.dev/"):
		return edit, errors.New("is one of credkeeper's own labels: choose another key")
	}
	return edit, nil
}

func applyLabelEdits(edits []labelEdit, object *metav1.ObjectMeta) {
	for _, edit := range edits {
		if edit.removes {
			delete(object.Labels, edit.key)
		} else {
			metav1.SetMetaDataLabel(object, edit.key, edit.value)
		}
	}
}
