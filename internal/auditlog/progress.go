package auditlog

import (
	"context"
	"errors"
	"io"
)

// reportEvery is how many bytes are read between two reports of progress.
const reportEvery = 1 << 20

// meter counts the bytes of all logs that one call of Read reads, as they are before unpacking.
type meter struct {
	report                func(doneBytes, totalBytes int64)
	done, reported, total int64
}

func (m *meter) add(count int) {
	m.done += int64(count)
	if m.done-m.reported >= reportEvery {
		m.flush()
	}
}

// flush reports any progress that is not yet reported.
func (m *meter) flush() {
	if m.report == nil || m.done == m.reported {
		return
	}
	if m.total > 0 {
		m.total = max(m.total, m.done) // A live log grows while it is read.
	}
	m.reported = m.done
	m.report(m.done, m.total)
}

// meteredReader tells a meter what it reads, and stops when its context ends.
type meteredReader struct {
	ctx   context.Context
	input io.Reader
	meter *meter
	// failed says that reading has ended early, for a reason that does not lie in the content.
	failed bool
}

func (r *meteredReader) Read(buffer []byte) (int, error) {
	if r.ctx.Err() != nil {
		r.failed = true
		return 0, r.ctx.Err()
	}
	count, err := r.input.Read(buffer)
	r.meter.add(count)
	if err != nil && !errors.Is(err, io.EOF) {
		r.failed = true
	}
	return count, err
}
