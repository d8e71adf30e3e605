// Package decodelimit bounds the memory that decoding takes, for one input and for the process as a whole.
//
// A limit on bytes is not enough: two bytes of protobuf can be an empty ConfigMap, which decodes to three hundred.
// So each input's values are counted before it is decoded, and weighted by the memory that each will take.
// The text of the values is left out of that cost, since the limits on bytes cover it.
package decodelimit

import (
	"context"
	"fmt"

	"golang.org/x/time/rate"
)

const (
	// Max is the highest cost of one input, in bytes. No object that fits in etcd's default of 1.5 MiB reaches it,
	// so a tenant cannot get a list refused that holds the tenant's object.
	Max = 24 << 20
	// small is a cost that waits for no other input. A full page of ordinary objects is below it.
	small = 2 << 20
	// perSecond is the cost of all other inputs together. It is about a tenth of what one core decodes,
	// so each such input has been reduced to its summary before the next is decoded.
	perSecond = 32 << 20
)

// ErrTooManyValues refuses an input that costs more than its limit.
var ErrTooManyValues = fmt.Errorf(
	"it has so many values that decoding them would take over the limit of %d MiB", Max>>20)

// pace is shared by the whole process, as its memory is.
var pace = rate.NewLimiter(perSecond, Max)

// admit returns once an input may be decoded. It refuses one that costs more than most, unless most is zero.
func admit(ctx context.Context, cost, most int) error {
	switch {
	case most > 0 && cost > most:
		return ErrTooManyValues
	case cost <= small:
		return nil
	}
	if err := pace.WaitN(ctx, min(cost, Max)); err != nil {
		return fmt.Errorf("waiting behind other large inputs: %w", err)
	}
	return nil
}
