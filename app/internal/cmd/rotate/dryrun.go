package rotate

import (
	"cmp"
	"errors"
	"slices"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
)

// printPlans is all that a dry run does. imageErr is why the real run would not know an image.
func (d *driver) printPlans(imageErr error) error {
	var shown []planReport
	for _, each := range d.rotations {
		run := each.Common()
		report := planReport{plan: each.Forward(), nodes: d.kubeadm.Nodes, notes: d.notes[each]}
		if d.isAll {
			report.title = "The " + run.Kind.Title() + ":"
		}
		if report.isUnderWay = run.Record != nil; report.isUnderWay {
			run.Record.Undoing = d.undo
			var err error
			if report.plan, err = kind.Plan(each); err != nil {
				return err
			}
		}
		if report.isUnderWay || !d.undo {
			shown = append(shown, report)
		}
	}
	if len(shown) == 0 {
		return errors.New("--undo: no rotation is under way")
	}
	format := cli.FormatTable
	for _, report := range shown {
		if err := format.Print(d.env.Out, report); err != nil {
			return err
		}
	}
	switch {
	case imageErr != nil:
		d.say("A real run needs --image or --manual.")
	case !d.settings.Manual:
		d.say("The nodes would run %s.", d.settings.Image)
	}
	if slices.ContainsFunc(d.kubeadm.Nodes, func(node *rotation.Node) bool { return node.Down }) {
		d.say("The gates would wait for the nodes that are down and have a part.")
	}
	d.say("Nothing was changed. A real run first checks each node's files, and the image.")
	return nil
}

// planReport is what a dry run prints of one rotation.
type planReport struct {
	// title is empty if there is only one rotation.
	title string
	plan  rotation.Plan
	nodes []*rotation.Node
	// isUnderWay is set if the nodes' reports can tell what is done.
	isUnderWay bool
	notes      []string
}

// WriteTable implements cli.Report.
func (p planReport) WriteTable(table *cli.Table) {
	if p.title != "" {
		table.Row(p.title)
	}
	table.Row("PHASE", "GATE", "NODES", "WHAT")
	for _, phase := range p.plan {
		var pending []*rotation.Node
		for _, node := range p.nodes {
			if phase.Covers(node) && (!p.isUnderWay || statusOf(p.plan, node).Phases[phase.Name()] != "done") {
				pending = append(pending, node)
			}
		}
		gate := "-"
		if phase.Gate != nil {
			gate = phase.Gate.Name
		}
		table.Row(phase.Name(), gate, cmp.Or(rotation.Abridge(pending), "done"), phase.Help)
	}
	for _, note := range p.notes {
		table.Row(note)
	}
	table.Row()
}
