package main

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/credkeeper/credkeeper/test/harness"
)

// What is measured, as the table names it at full size.
const (
	manyRate        = "New bundle to 10,000 namespaces, no rate limit (writes/s)"
	manySeconds     = "The same, from process start to last write (s)"
	manyCPU         = "CPU for that rollout (s)"
	defaultRate     = "The same rollout with default flags (writes/s)"
	fewSeconds      = "New bundle to 1,000 namespaces, from process start (s)"
	editSeconds     = "Edit of --root-ca-configmap to 1,000 namespaces, default flags (s)"
	idleMemory      = "Memory, idle (MiB)"
	fewMemory       = "Memory, rollout to 1,000 namespaces (MiB)"
	manyMemory      = "Memory, rollout to 10,000 namespaces (MiB)"
	convergedMemory = "Memory, restart on 10,000 namespaces (MiB)"
	unrelatedMemory = "The same with 200 MB of unrelated objects (MiB)"
	largeMemory     = "Memory, 200 KB bundle to 1,000 namespaces (MiB)"
	checkMemory     = "Memory, check-rotation on 10,000 namespaces and 20,000 pods (MiB)"
	restartWrites   = "Restart on 10,000 namespaces (writes)"
	restartReads    = "Restart on 10,000 namespaces (reads)"
	namespaceP50    = "New namespace to its ConfigMap, p50 (ms)"
	namespaceP99    = "New namespace to its ConfigMap, p99 (ms)"
	tokenRate       = "5,000 tokens expiring together (deletes/s)"
	gatewayAdded    = "Gateway, added latency at p50 (ms)"

	largeCopiesMemory = "Start with paged lists, 150 bundles of 1 MB after small ones (MiB)"
	statusMemory      = "status on the same 150 distinct bundles (MiB)"
	listedMemory      = "Requestor with 1,000 listed namespaces (MiB)"
	listedSeconds     = "The same, until ready (s)"
	listedFiles       = "The same, most open files"
	everywhereMemory  = "Requestor with '*' on the same namespaces (MiB)"
	slowReadersMemory = "32 slow gateway readers of 12 MB each (MiB)"
	connectionsMemory = "4,000 idle connections to the secure port (MiB)"
	probeSeconds      = "A probe just behind 4,000 silent connections (s)"
	callersMemory     = "2,000 gateway callers who each ask every 15 s (MiB)"
	callersFailed     = "The same, failed requests"

	emptyUsersMemory      = "8 targets' Secrets, each 255 KiB of empty users (MiB)"
	emptyListMemory       = "A target that lists 262,144 empty ConfigMaps (MiB)"
	allowedListMemory     = "The same with 40,000, which is just within the limit (MiB)"
	emptyKeysMemory       = "Repairing 16 kube-root-ca.crt of 150,000 empty keys (MiB)"
	issueFromMemory       = "5 targets with 100 issue-from namespaces each (MiB)"
	invalidRequestsMemory = "6,000 invalid requests of 9 KiB in one namespace (MiB)"

	secretsSeconds  = "inventory of 50,000 Secrets (s)"
	secretsMemory   = "inventory of 50,000 Secrets (MiB)"
	auditLogSeconds = "inventory with an audit log of 2 GB (s)"
	auditLogMemory  = "inventory with an audit log of 2 GB (MiB)"
	bothSeconds     = "inventory of those Secrets with that log (s)"
	bothMemory      = "inventory of those Secrets with that log (MiB)"

	smallFleetMemory    = "Memory, 100 targets (MiB)"
	largeFleetMemory    = "Memory, 1,000 targets (MiB)"
	largeTargetsMemory  = "Memory, 60 targets of 1,000 namespaces (MiB)"
	hugeTargetsMemory   = "Memory, 60 targets of 10,000 namespaces (MiB)"
	smallFleetCPU       = "CPU, 100 idle targets (% of a core)"
	largeFleetCPU       = "CPU, 1,000 idle targets (% of a core)"
	auditingFleetCPU    = "The same with the checks of a token and the signing key (% of a core)"
	auditingFleetMemory = "Memory with those checks (MiB)"
	smallFleetSeconds   = "Start to 100 served (s)"
	largeFleetSeconds   = "Start to 1,000 served (s)"
	handoverSeconds     = "Handover to 1,000 served (s)"
	joinSeconds         = "One more Secret to its target served (s)"
	deadRequests        = "Requests to 100 dead targets in all (a second)"
	returnSeconds       = "Their return to the last one served (s)"
	neighbourSeconds    = "Slowest new namespace, beside a target that starts and rolls out to 10,000 (s)"
	fleetSeries         = "Series for each target"

	issueSeconds  = "Start to 2,000 kubeconfigs issued over 200 targets (s)"
	issueCPU      = "CPU for those (s)"
	issueMemory   = "Memory for those (MiB)"
	restartTokens = "Reissued by a restart"
	followSeconds = "A new CA in all 200 at once, to the last kubeconfig (s)"
	revokeSeconds = "Deleting all 2,000 requests, to the last anchor (s)"

	templateSeconds       = "Two templates over 1,000 targets, to the last request (s)"
	templateRestartWrites = "Requests written by a restart"
	templateLabelSeconds  = "A target's new label to its request (s)"
	templateDeleteSeconds = "Deleting both templates, to the last request (s)"
)

// bounds is the work that only credkeeper does, to show its worst cases.
func bounds() []string {
	return []string{
		largeCopiesMemory, statusMemory, listedMemory, listedSeconds, listedFiles, everywhereMemory,
		slowReadersMemory, connectionsMemory, probeSeconds, callersMemory, callersFailed,
		emptyUsersMemory, emptyListMemory, allowedListMemory, emptyKeysMemory, issueFromMemory, invalidRequestsMemory,
		secretsSeconds, secretsMemory, auditLogSeconds, auditLogMemory, bothSeconds, bothMemory,
	}
}

func fleetWork() []string {
	return []string{
		smallFleetMemory, largeFleetMemory, largeTargetsMemory, hugeTargetsMemory,
		smallFleetCPU, largeFleetCPU, auditingFleetCPU, auditingFleetMemory, smallFleetSeconds, largeFleetSeconds,
		handoverSeconds, joinSeconds, deadRequests, returnSeconds, neighbourSeconds, fleetSeries,
		issueSeconds, issueCPU, issueMemory, restartTokens, followSeconds, revokeSeconds,
		templateSeconds, templateRestartWrites, templateLabelSeconds, templateDeleteSeconds,
	}
}

func comparedWork() []string {
	return []string{
		manyRate, manySeconds, manyCPU, defaultRate, fewSeconds, editSeconds,
		idleMemory, fewMemory, manyMemory, convergedMemory, unrelatedMemory, largeMemory, checkMemory,
		restartWrites, restartReads, namespaceP50, namespaceP99, tokenRate, gatewayAdded,
	}
}

// figures holds each round's value, by work and contestant.
type figures map[string]map[contestant][]float64

func (f figures) add(work string, who contestant, value float64) {
	if f[work] == nil {
		f[work] = map[contestant][]float64{}
	}
	f[work][who] = append(f[work][who], value)
}

func (f figures) median(work string, who contestant) (float64, bool) {
	if len(f[work][who]) == 0 {
		return 0, false
	}
	return quantile(f[work][who], 0.5), true
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(q*float64(len(values))))-1]
}

func readFigures(t harness.T, path string) figures {
	stored := figures{}
	if content, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		harness.Check(t, err)
		harness.Check(t, json.Unmarshal(content, &stored))
	}
	return stored
}

// mergeInto replaces the file's figures for the same work, and keeps the rest.
func (f figures) mergeInto(t harness.T, path string) {
	stored := readFigures(t, path)
	maps.Copy(stored, f)
	content, err := json.MarshalIndent(stored, "", " ")
	harness.Check(t, err)
	harness.Check(t, os.MkdirAll(filepath.Dir(path), 0o750))
	harness.ReplaceFile(t, path, content)
}
