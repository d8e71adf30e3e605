package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/kubeadmnode"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
)

const stepLong = `Do one phase of a rotation on this node, restart what must see its changes, and
publish the node's report. "credkeeper rotate" runs this in a pod on each node, or
with --manual prints the command for you to run.

A step changes only what is not yet done, so it may be run again, also after a
power cut. What it replaces stays in /var/lib/credkeeper until the clean-up.

If a power cut has left the only API server unable to start, run the step "resume".
It takes no request, and finishes the files of the interrupted step.`

const stepExample = `  # Run the command that "credkeeper rotate ca --manual" has printed for this node.
  credkeeper node step trust --request=eyJ2ZXJzaW9uIjoi...`

func newStepCommand(version string) *cobra.Command {
	return cli.NewCommand(version, &cobra.Command{
		Use:       "step STEP",
		Short:     "Do one phase of a rotation on this node",
		Long:      stepLong,
		Example:   stepExample,
		Args:      cobra.ArbitraryArgs,
		ValidArgs: stepNames(),
	}, &stepOptions{})
}

// resume is the one step that takes no request.
const resume = "resume"

func stepNames() (names []string) {
	for _, step := range nodestep.Steps() {
		names = append(names, string(step))
	}
	return names
}

type stepOptions struct {
	root, encoded string
	// Validate sets these two.
	step    nodestep.Step
	request nodestep.Request
}

func (o *stepOptions) AddFlags(sections *cliflag.NamedFlagSets) {
	addRootFlag(sections.FlagSet("node"), &o.root)
	sections.FlagSet("rotation").StringVar(&o.encoded, "request", "",
		"What the driver has printed for this node. It holds public keys, and any private key is sealed to the node.")
}

func (o *stepOptions) Validate(args []string, _ *pflag.FlagSet) (err error) {
	if slices.Equal(args, []string{resume}) {
		o.step = resume
		return validateRoot(o.root)
	}
	if len(args) != 1 || !slices.Contains(stepNames(), args[0]) {
		return errors.New("name one step: " + strings.Join(stepNames(), ", "))
	}
	o.step = nodestep.Step(args[0])
	if o.encoded == "" {
		return errors.New("--request: copy the whole command that `credkeeper rotate --manual` prints")
	}
	if o.request, err = nodestep.Decode(o.encoded); err != nil {
		return fmt.Errorf("--request: %w", err)
	}
	return validateRoot(o.root)
}

func (o *stepOptions) Run(ctx context.Context, env cli.Env) error {
	if o.step == resume {
		return o.resume(env)
	}
	if o.request.Version != env.Factory.Version {
		return fmt.Errorf("the node's credkeeper is of version %s, and the driver of %s: "+
			"give the nodes the driver's version, as with --image", env.Factory.Version, o.request.Version)
	}
	node, err := kubeadmnode.Open(o.root)
	if err != nil {
		return err
	}
	if err := node.CheckName(o.request.Node); err != nil {
		return err
	}
	stepErr := node.RunStep(ctx, o.step, o.request, func(line string) { cli.Say(env.Out, "%s", line) })
	// The report is published after a failure too, since it shows how far the node has come.
	patience := publishPatience
	if stepErr != nil || o.step == nodestep.Report {
		patience = publishTimeout
	}
	outcome := &nodereport.Step{Name: string(o.step), Failed: stepErr != nil}
	err = publishPatiently(ctx, env.Factory, node, o.request.Node, outcome, patience)
	if stepErr != nil || err != nil {
		return cmp.Or(stepErr, err)
	}
	cli.Say(env.Out, "The step %s is done on %s, and its report is published.", o.step, o.request.Node)
	return nil
}

func (o *stepOptions) resume(env cli.Env) error {
	node, err := kubeadmnode.Open(o.root)
	if err != nil {
		return err
	}
	wasInterrupted, spared, err := node.Resume()
	switch {
	case err != nil:
		return err
	case len(spared) > 0:
		return fmt.Errorf("the interrupted step's files are written, except for %s, which someone has edited since: "+
			"see that each certificate has its key, and run the driver again", strings.Join(spared, ", "))
	case wasInterrupted:
		cli.Say(env.Out, "The interrupted step's files are written. Once the API server answers, run the driver again.")
	default:
		cli.Say(env.Out, "No step was interrupted on this node.")
	}
	return nil
}

// publishPatience covers a load balancer that takes a while to notice an API server's restart.
const publishPatience = 2 * time.Minute

// publishPatiently publishes a report with the kubelet's own credential, which proves that the node can get in.
// step may be nil.
func publishPatiently(
	ctx context.Context, factory cli.Factory, node *kubeadmnode.Node, name string,
	step *nodereport.Step, patience time.Duration,
) (err error) {
	poller := cli.Poller{Timeout: patience, MinPause: time.Second, FinishLastAttempt: true}
	poller.Until(ctx, func(ctx context.Context) bool {
		report := node.Report(name)
		report.Step = step
		err = new(reportOptions).publishReport(ctx, factory, node, report)
		return err == nil
	})
	if err != nil {
		return fmt.Errorf("the kubelet's kubeconfig does not work: %w", err)
	}
	return nil
}
