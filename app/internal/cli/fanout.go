package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/printable"
)

const (
	parallelTargets = 16
	targetTimeout   = 2 * time.Minute
)

// FleetHandshakes replaces apiservers.Thorough when a whole fleet is read, so that a command stays quick.
const FleetHandshakes = 2

// HowToPermitInventory is the cure for a target that refuses to list its Secrets.
const HowToPermitInventory = "run `credkeeper join` for the target with --allow-inventory, " +
	"or grant its account the same"

// TargetResult is one target's part of a fleet's JSON. R is the command's report for one cluster.
type TargetResult[R any] struct {
	Target string `json:"target"`
	// Paused is set for a target that was not contacted, because it is paused.
	Paused            bool      `json:"paused,omitempty"`
	CredentialExpires time.Time `json:"credentialExpires,omitzero"`
	// Report is null if the target did not answer. If it answered in part, both Report and Error are set.
	Report *R     `json:"report"`
	Error  string `json:"error,omitempty"`
	// forbidden is set if the error is a missing permission.
	forbidden bool
}

// FleetResults has a result for each target, in the order of their names.
type FleetResults[R any] []TargetResult[R]

// ReadFunc reads a command's report from one cluster. It may return part of a report with an error.
type ReadFunc[R any] func(context.Context, *Clients) (*R, error)

// ReadFleet calls read for every target, several at a time, and shows its progress.
// It fails only if it finds no targets. A target's own failure is in that target's result.
func ReadFleet[R any](ctx context.Context, fleet *Fleet, progressOut io.Writer, read ReadFunc[R]) (
	FleetResults[R], error,
) {
	names, err := fleet.Selection.List(ctx, fleet.Home.Metadata, fleet.Home.Core)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("there is no target among %v: check the --fleet flags", fleet.Selection)
	}
	// client-go's log would break the progress bar, and each failure is in the results anyway.
	ctx = klog.NewContext(ctx, logr.Discard())
	progress := NewProgress(progressOut, "clusters")
	defer progress.End()

	results := make(FleetResults[R], len(names))
	var mu sync.Mutex // guards done and progress
	var done int
	var readers errgroup.Group
	readers.SetLimit(parallelTargets)
	for i, name := range names {
		readers.Go(func() error {
			results[i].Target = name.String()
			if err := results[i].fill(ctx, fleet, name, read); err != nil {
				results[i].Error = strings.ReplaceAll(err.Error(), "\n", "; ")
				results[i].forbidden = apierrors.IsForbidden(err)
			}
			mu.Lock()
			defer mu.Unlock()
			done++
			progress.step(done, len(names))
			return nil
		})
	}
	return results, readers.Wait()
}

func (r *TargetResult[R]) fill(ctx context.Context, fleet *Fleet, name cache.ObjectName, read ReadFunc[R]) error {
	ctx, cancel := context.WithTimeout(ctx, targetTimeout)
	defer cancel()
	spec, err := fleet.readSecret(ctx, name)
	if err != nil {
		return err
	}
	if spec.Connection != nil {
		r.CredentialExpires = kubeconfig.Expiry(spec.Connection).UTC()
	}
	if spec.Paused {
		r.Paused = true
		return nil
	}
	target, err := fleet.connect(ctx, name, spec)
	if err != nil {
		return err
	}
	defer target.Cluster.Close()
	r.Report, err = read(ctx, target)
	return err
}

// WriteRows writes a row for each target, and below the rows each target's error.
// cells is called only for a result that has a Report.
func (results FleetResults[R]) WriteRows(table *Table, headings []string, cells func(TargetResult[R]) []string) {
	table.Row(slices.Concat([]string{"TARGET"}, headings)...)
	for _, result := range results {
		row := slices.Repeat([]string{"-"}, len(headings))
		switch {
		case result.Paused:
			row[0] = "paused"
		case result.Report == nil && result.forbidden:
			row[0] = inventory.NotPermitted
		case result.Report == nil:
			row[0] = "no answer"
		default:
			row = cells(result)
		}
		table.Row(slices.Concat([]string{result.Target}, row)...)
	}
	if results.Err() != nil {
		table.Row()
	}
	for _, result := range results {
		if result.Error != "" {
			table.Row(result.Target + ": " + result.Error)
		}
	}
}

// Err names the targets that could not be read in full. It is nil if there are none.
func (results FleetResults[R]) Err() error {
	var failed []string
	for _, result := range results {
		if result.Error != "" {
			failed = append(failed, result.Target)
		}
	}
	if len(failed) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d clusters did not answer, or not in full: %s",
		len(failed), len(results), printable.Abridge(failed, MaxNames))
}
