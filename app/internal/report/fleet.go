package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/app/internal/fleet"
	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/kubeconfig"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/options"
)

const (
	parallelTargets = 16
	targetTimeout   = 2 * time.Minute
)

// complete checks the fleet's flags, and returns the name in --fleet-target.
func (w *where) complete(flags *pflag.FlagSet, takesAll bool) (only cache.ObjectName, err error) {
	if w.target != "" {
		if only, err = cache.ParseObjectName(w.target); err != nil || only.Namespace == "" || only.Name == "" {
			return only, errors.New("--fleet-target: write it as namespace/name, after the target's Secret")
		}
		w.fleet.Namespaces = []string{only.Namespace}
	}
	if err := w.fleet.Validate(w.kubeconfig); err != nil || !w.fleet.Enabled() {
		return only, err
	}
	w.fleet.NameLease(flags)
	addresses, _ := flags.GetString("api-server-addresses") // Not every command has it.
	switch {
	case w.target == "" && !takesAll:
		return only, errors.New("--fleet-target: this command looks at one cluster: name it")
	case addresses == apiservers.Endpoints:
		return only, errors.New("--api-server-addresses: no address that a fleet's target supplies is dialled: list them yourself, with --fleet-target")
	case w.target == "" && addresses != "" && addresses != apiservers.None:
		return only, errors.New("--api-server-addresses: they are those of one cluster: name it with --fleet-target")
	}
	return only, nil
}

// home is the cluster that holds a fleet's Secrets and its Lease.
type home struct {
	clients
	selection       targets.Selection
	version, client string
}

func newHome(c clients, o options.Fleet, version, client string) *home {
	return &home{clients: c, selection: fleet.SelectionOf(o), version: version, client: client}
}

func (h *home) read(ctx context.Context, name cache.ObjectName) (targets.Spec, error) {
	secret, err := h.core.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return targets.Spec{}, err
	}
	return h.selection.Parse(secret), nil
}

// connect returns the clients of a target that answers.
func (h *home) connect(ctx context.Context, spec targets.Spec) (clients, error) {
	if spec.Refusal != nil {
		return clients{}, fmt.Errorf("its Secret is refused: %w", spec.Refusal)
	}
	target, err := cluster.New(spec.Connection, targets.ClusterOptions(cluster.Options{Version: h.version, QPS: -1, Namespace: spec.Namespace}))
	if err != nil {
		return clients{}, err
	}
	if err := targets.Probe(ctx, target); err != nil {
		target.Close()
		return clients{}, err
	}
	c, err := newClients(target, h.client)
	c.home, c.connectHome = h, func() (clients, error) { return h.clients, nil }
	return c, err
}

// connectOnly fetches no Secret that is not a target.
func (h *home) connectOnly(ctx context.Context, name cache.ObjectName) (clients, error) {
	names, err := h.selection.List(ctx, h.metadata)
	if err != nil {
		return clients{}, err
	}
	if !slices.Contains(names, name) {
		return clients{}, fmt.Errorf("it is not among %v: check its name, and the --fleet flags", h.selection)
	}
	spec, err := h.read(ctx, name)
	if err != nil {
		return clients{}, err
	}
	return h.connect(ctx, spec)
}

// leaders returns that of --fleet-shard, or else of each shard that has a Lease. It has no error for a user who may not read them.
func (h *home) leaders(ctx context.Context, scope statusScope) ([]*leaderStatus, error) {
	leaders := []*leaderStatus{}
	now, err := h.now(ctx)
	for name := scope.leaseName; err == nil; name = fmt.Sprint(scope.leaseName, "-", len(leaders)) {
		var leader *leaderStatus
		leader, err = h.leader(ctx, cmp.Or(scope.leaseNamespace, metav1.NamespaceSystem), name, now)
		if apierrors.IsForbidden(err) || (err == nil && len(leaders) > 0 && leader.Renewed.IsZero()) {
			return leaders, nil
		} else if err == nil {
			leaders = append(leaders, leader)
		}
		if h.selection.ShardCount > 1 {
			break
		}
	}
	return leaders, err
}

// answer is one target's part of a fleet's JSON.
type answer[R any] struct {
	Target string `json:"target"`
	// Paused targets are not asked.
	Paused            bool      `json:"paused,omitempty"`
	CredentialExpires time.Time `json:"credentialExpires,omitzero"`
	// Report is null without an answer. Error may also go with a part of one.
	Report *R     `json:"report"`
	Error  string `json:"error,omitempty"`
}

// askAll asks every target, some at a time, and shows how far it has come.
func askAll[R any](ctx context.Context, h *home, progressOut io.Writer, ask func(context.Context, clients) (*R, error)) ([]answer[R], error) {
	names, err := h.selection.List(ctx, h.metadata)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("there is no target among %v: check the --fleet flags", h.selection)
	}
	// client-go's log would break the bar, and each failure is in the answers.
	ctx = klog.NewContext(ctx, logr.Discard())
	answers, shown := make([]answer[R], len(names)), newProgress(progressOut, "clusters")
	var mu sync.Mutex
	var done int
	var asking errgroup.Group
	asking.SetLimit(parallelTargets)
	for i, name := range names {
		asking.Go(func() error {
			answers[i].Target = name.String()
			if err := answers[i].fill(ctx, h, name, ask); err != nil {
				answers[i].Error = strings.ReplaceAll(err.Error(), "\n", "; ")
			}
			mu.Lock()
			defer mu.Unlock()
			// Off a terminal each update is a line, so there are ten.
			if done++; shown.terminal || done*10/len(names) > (done-1)*10/len(names) {
				shown.update(done, len(names))
			}
			return nil
		})
	}
	defer shown.end()
	return answers, asking.Wait()
}

func (a *answer[R]) fill(ctx context.Context, h *home, name cache.ObjectName, ask func(context.Context, clients) (*R, error)) error {
	ctx, cancel := context.WithTimeout(ctx, targetTimeout)
	defer cancel()
	spec, err := h.read(ctx, name)
	if err != nil {
		return err
	}
	if spec.Connection != nil {
		a.CredentialExpires = kubeconfig.Expiry(spec.Connection).UTC()
	}
	if a.Paused = spec.Paused; a.Paused {
		return nil
	}
	c, err := h.connect(ctx, spec)
	if err != nil {
		return err
	}
	defer c.cluster.Close()
	c.samples = 2
	a.Report, err = ask(ctx, c)
	return err
}

// writeAnswers has a row for each target, and below them why some gave no whole answer.
func writeAnswers[R any](t *table, answers []answer[R], headings []string, cells func(answer[R]) []string) {
	t.row(slices.Concat([]string{"TARGET"}, headings)...)
	for _, a := range answers {
		row := slices.Repeat([]string{"-"}, len(headings))
		switch {
		case a.Paused:
			row[0] = "paused"
		case a.Report == nil:
			row[0] = "no answer"
		default:
			row = cells(a)
		}
		t.row(slices.Concat([]string{a.Target}, row)...)
	}
	if unanswered(answers) != nil {
		t.row()
	}
	for _, a := range answers {
		if a.Error != "" {
			t.row(a.Target + ": " + a.Error)
		}
	}
}

func unanswered[R any](answers []answer[R]) error {
	var names []string
	for _, a := range answers {
		if a.Error != "" {
			names = append(names, a.Target)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d clusters did not answer, or not in full: %s", len(names), len(answers), abridge(names, 50))
}
