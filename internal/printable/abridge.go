package printable

import (
	"fmt"
	"strings"
)

// Abridge joins the first few items, and counts the rest.
func Abridge(items []string, most int) string {
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
}
