package main

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"
)

// The benchmark must keep running. Its figures at this size mean nothing.
func TestRunsAtATinySize(t *testing.T) {
	tiny := size{
		rounds: 1, few: 20, many: 60, tokens: 20, samples: 3, unrelatedMB: 1, largeBundleKB: 20, rateLimitedFor: 100 * time.Millisecond,
		largeCopies: 2, connections: 20, callers: 5, callPeriod: 100 * time.Millisecond,
		targets: 10, fleetIdleFor: 100 * time.Millisecond, deadFor: 100 * time.Millisecond,
		secrets: 40, auditLogMB: 1,
		emptyKeys: 10, accountNamespaces: 2, invalidRequests: 5,
	}
	var mu sync.Mutex
	all := figures{}
	t.Run("suites", func(t *testing.T) {
		for _, s := range suites() {
			t.Run(s.name, func(t *testing.T) {
				t.Parallel()
				_, found := measure(t, s, tiny)
				mu.Lock()
				defer mu.Unlock()
				maps.Copy(all, found)
			})
		}
	})
	dir := t.TempDir()
	all.mergeInto(t, filepath.Join(dir, "tiny.json"))
	text := writeReport(t, dir)
	for _, work := range slices.Concat(comparedWork(), bounds(), fleetWork()) {
		if !regexp.MustCompile(regexp.QuoteMeta(work) + ` \| -?\d`).MatchString(text) {
			t.Errorf("credkeeper has no figure for %q in:\n%s", work, text)
		}
	}
	if writes, _ := all.median(templateRestartWrites, credkeeper); writes != 0 {
		t.Errorf("a restart wrote %v requests from templates", writes)
	}
	writes, _ := all.median(restartWrites, credkeeper)
	if reads, _ := all.median(restartReads, credkeeper); writes != 0 || reads >= float64(tiny.many)/2 {
		t.Errorf("a restart on %d converged namespaces took %v writes and %v reads", tiny.many, writes, reads)
	}
}

func TestComparisonMarksWhatGotWorse(t *testing.T) {
	all := figures{}
	for work, now := range map[string]float64{manyRate: 84, tokenRate: 130, manyCPU: 116, idleMemory: 70, manyMemory: 114} {
		all.add(work, credkeeper, now)
		all.add(work, released, 100)
	}
	var marked []string
	for _, row := range regexp.MustCompile(`(?m)^\| ([^|]+) \|.* worse`).FindAllStringSubmatch(comparison(run{figures: all}), -1) {
		marked = append(marked, row[1])
	}
	if want := []string{manyRate, manyCPU}; !slices.Equal(marked, want) {
		t.Errorf("marked %q, want %q", marked, want)
	}
}
