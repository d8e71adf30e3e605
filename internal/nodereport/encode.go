package nodereport

import (
	"encoding/json"
	"fmt"
)

// maxSize is half of what all of an object's annotations may hold, which leaves room for the Node's others.
const maxSize = 128 << 10

// Encode returns the value of Annotation. It refuses a report that is too large, and names its largest file.
func (r *Report) Encode() (string, error) {
	encoded, err := json.Marshal(r)
	if err != nil {
		return "", err
	}
	if len(encoded) <= maxSize {
		return string(encoded), nil
	}
	var largest File
	for _, file := range r.Files {
		if len(file.CAs) >= len(largest.CAs) {
			largest = file
		}
	}
	return "", fmt.Errorf("the report takes %d KiB, and the annotation %s may take %d KiB: remove unused files or "+
		"certificates (of its %d files, %s has the most CAs, %d)",
		len(encoded)>>10, Annotation, maxSize>>10, len(r.Files), largest.Path, len(largest.CAs))
}
