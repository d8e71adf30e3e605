package renewal

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/credkeeper/credkeeper/internal/duration"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// MinTTL is the shortest lifetime that the API server grants.
const MinTTL = 10 * time.Minute

// Flaws name each bad annotation of a request. They quote no value, in case a token was pasted there.
type Flaws []string

// Check adds a flaw unless ok. must completes the sentence "the annotation must ...".
func (f *Flaws) Check(ok bool, annotation, must string) {
	if !ok {
		*f = append(*f, fmt.Sprintf("the annotation %s must %s", annotation, must))
	}
}

// CheckKey adds a flaw unless key is valid as a key of a Secret.
func (f *Flaws) CheckKey(key string) {
	valid := len(validation.IsConfigMapKey(key)) == 0
	f.Check(valid, tokenrequest.KeyAnnotation, "be a key of letters, digits, '-', '_' and '.'")
}

// ParseTTL reads a lifetime, and adds a flaw unless it is from MinTTL to most.
// An empty text gives byDefault, or most if that is less.
func (f *Flaws) ParseTTL(text string, byDefault, most time.Duration) time.Duration {
	if text == "" {
		return min(byDefault, most)
	}
	ttl, err := duration.Parse(text)
	f.Check(err == nil && ttl >= MinTTL && ttl <= most, tokenrequest.TTLAnnotation,
		fmt.Sprintf("be a duration such as 1h or 7d, from %v to %v", MinTTL, most))
	return ttl
}

// String joins the flaws, and is empty if there are none.
func (f Flaws) String() string { return strings.Join(f, "; ") }
