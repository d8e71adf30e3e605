package rotate

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/duration"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

const statusLong = `Show how far each node has come in the rotation that is under way, who is driving
it, and what that driver is waiting for. It reads the nodes' last reports, changes
nothing, and needs none of the rotation's files.`

const statusExample = `  # Show the state of the rotation.
  credkeeper rotate status`

func newStatusCommand(version string) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:     "status",
		Short:   "Show how far a rotation has come, and what it is waiting for",
		Long:    statusLong,
		Example: statusExample,
	}, &statusOptions{})
}

type statusOptions struct {
	kubeconfigFlags
	output cli.Format
}

func (o *statusOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	o.output.AddFlags(sections)
	o.addFlags(sections)
}

func (o *statusOptions) Validate([]string, *pflag.FlagSet) error { return nil }

func (o *statusOptions) Run(ctx context.Context, env cli.Env) error {
	config, err := o.load()
	if err != nil {
		return err
	}
	connected, err := connect(ctx, env.Factory, config, balancerPatience)
	if _, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err); isUntrusted {
		return fmt.Errorf("%w: after a rotation's switch, use the admin.conf in its --dir", err)
	} else if err != nil {
		return err
	}
	record, err := connected.Record(ctx)
	if err != nil {
		return err
	}
	status := statusReport{Nodes: []nodeStatus{}}
	if status.Driver, err = connected.Driver(ctx); err != nil {
		return err
	}
	if record != nil {
		if err := status.fill(ctx, connected.Cluster, record); err != nil {
			return err
		}
	}
	return o.output.Print(env.Out, status)
}

// statusReport is the JSON of `rotate status`.
type statusReport struct {
	// Kind is empty if no rotation is under way.
	Kind    string `json:"kind"`
	Undoing bool   `json:"undoing"`
	// Driver is empty if none is running.
	Driver  string       `json:"driver"`
	Waiting string       `json:"waiting"`
	Nodes   []nodeStatus `json:"nodes"`
	plan    rotation.Plan
	now     time.Time
}

type nodeStatus struct {
	Name string `json:"name"`
	Down bool   `json:"down"`
	// Reported is when the node's last report was published, by which its phases are judged.
	Reported time.Time `json:"reported,omitzero"`
	// Phases has "done" or "pending" for each phase in which the node takes part.
	Phases map[string]string `json:"phases"`
	// Lacks is what the node lacks of its first pending phase.
	Lacks string `json:"lacks"`
}

func (s *statusReport) fill(ctx context.Context, c rotation.Cluster, record *rotation.Record) error {
	underWay := rotationOf(&kind.Run{Kind: nodestep.Kind(record.Kind), Record: record, Cluster: c})
	if underWay == nil {
		return fmt.Errorf("a rotation of the kind %q is under way, which needs a newer credkeeper", record.Kind)
	}
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return err
	}
	if s.now, err = c.Now(ctx); err != nil {
		return err
	}
	s.Kind, s.Undoing, s.Waiting = record.Kind, record.Undoing, record.Waiting
	s.plan, err = kind.Plan(underWay)
	for _, node := range nodes {
		if s.plan.Covers(node) {
			s.Nodes = append(s.Nodes, statusOf(s.plan, node))
		}
	}
	return err
}

func statusOf(plan rotation.Plan, node *rotation.Node) nodeStatus {
	status := nodeStatus{Name: node.Name, Down: node.Down, Phases: map[string]string{}}
	if node.Report != nil {
		status.Reported = node.Report.Published
	}
	for _, phase := range plan {
		if !phase.Covers(node) {
			continue
		}
		// A node that has not begun has nothing to clean up, and yet is not done with the clean-up.
		status.Lacks = cmp.Or(status.Lacks, phase.Lack(node))
		status.Phases[phase.Name()] = "done"
		if status.Lacks != "" {
			status.Phases[phase.Name()] = "pending"
		}
	}
	return status
}

// WriteTable implements cli.Report.
func (s statusReport) WriteTable(table *cli.Table) {
	switch {
	case s.Kind == "" && s.Driver != "":
		table.Row("The driver " + s.Driver + " is preparing a rotation.")
		return
	case s.Kind == "":
		table.Row("No rotation is under way.")
		return
	case s.Undoing:
		table.Row("Rotation:", s.Kind+", being undone")
	default:
		table.Row("Rotation:", s.Kind)
	}
	table.Row("Driver:", cmp.Or(s.Driver, "none is running: run the rotation's command again to go on"))
	table.Row("Waiting for:", cmp.Or(s.Waiting, "-"))
	table.Row()
	heading := []string{"NODE"}
	for _, phase := range s.plan {
		heading = append(heading, strings.ToUpper(phase.Name()))
	}
	table.Row(append(heading, "REPORTED", "NEXT")...)
	for _, node := range s.Nodes {
		row := []string{node.Name}
		for _, phase := range s.plan {
			row = append(row, cmp.Or(node.Phases[phase.Name()], "-"))
		}
		next := cmp.Or(node.Lacks, "-")
		if node.Down {
			next = "it is down"
		}
		reported := "never"
		if !node.Reported.IsZero() {
			reported = duration.HumanDuration(s.now.Sub(node.Reported)) + " ago"
		}
		table.Row(append(row, reported, next)...)
	}
}
