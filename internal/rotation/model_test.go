package rotation_test

import (
	"crypto/x509"
	"errors"
	"testing"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/clusterca"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// This file is a model of a node: which CAs its files have, what each step does to them, and what it reports.
// The real steps are tested in internal/kubeadmnode.

// cas is a set of the rotation's two CAs.
type cas uint8

const (
	oldCA cas = 1 << iota
	newCA
	bothCAs = oldCA | newCA
)

// disk is the state of a node's files.
type disk struct {
	// clientCAs are those in ca.crt, and serverCAs those in the kubeconfigs.
	clientCAs, serverCAs cas
	// Each of these is the CA of one certificate. A worker has only the first.
	kubelet, serving, signer cas
	// hasState stands for the rotation's directory.
	hasState, hasSealingKey, lacksStandIns bool
	// journal is a step that was interrupted, on its way to the CA journalTo.
	journal   nodestep.Step
	journalTo cas
}

func workerDisk() disk { return disk{clientCAs: oldCA, serverCAs: oldCA, kubelet: oldCA} }

func controlPlaneDisk() disk {
	return disk{clientCAs: oldCA, serverCAs: oldCA, kubelet: oldCA, serving: oldCA, signer: oldCA}
}

func (d disk) trusts() cas { return d.clientCAs & d.serverCAs }
func (d disk) needs() cas  { return d.kubelet | d.serving | d.signer }

// finished returns the disk with its journal carried out.
func (d disk) finished() disk {
	step, to := d.journal, d.journalTo
	d.journal, d.journalTo = "", 0
	switch step {
	case nodestep.Trust:
		d.clientCAs, d.serverCAs, d.lacksStandIns = d.clientCAs|to, d.serverCAs|to, false
		d.hasSealingKey = d.hasSealingKey || d.signer == bothCAs&^to
	case nodestep.Serve:
		d.serving = to
	case nodestep.Sign:
		d.signer = to
	case nodestep.Renew:
		d.kubelet = to
	case nodestep.Drop:
		d.clientCAs, d.serverCAs = d.clientCAs&to, d.serverCAs&to
	case nodestep.CleanUp:
		d.hasState, d.hasSealingKey = false, false
	}
	return d
}

// begun returns the disk once a step has written its journal, or the reason for which a node refuses the step.
func (d disk) begun(step nodestep.Step, to cas) (disk, error) {
	d = d.finished()
	next := d
	next.journal, next.journalTo = step, to
	if next.finished() == d {
		return d, nil
	}
	isReady := d.trusts()&to != 0 && !d.lacksStandIns && (d.hasSealingKey || d.signer&^to == 0)
	switch {
	case step != nodestep.Trust && step != nodestep.CleanUp && !isReady:
		return d, errors.New("run the step trust first")
	case step == nodestep.Drop && d.needs() != to:
		return d, errors.New("this node still needs the CA")
	case step == nodestep.CleanUp && d.clientCAs|d.serverCAs != to:
		return d, errors.New("run the step drop first")
	}
	next.hasState = true
	return next, nil
}

// authorities has the two CAs, and the facts that a report gives of them and of their certificates.
type authorities struct {
	old, new    *testcert.Pair
	caFacts     map[cas]certfacts.Certificate
	leafFacts   map[cas]*certfacts.Certificate
	knownPlans  map[planKey]rotation.Plan
	knownReport map[disk]*nodereport.Report
}

func newAuthorities(t testing.TB) *authorities {
	a := &authorities{
		old: testcert.NewCA(t, "old"), new: testcert.NewCA(t, "new"),
		caFacts: map[cas]certfacts.Certificate{}, leafFacts: map[cas]*certfacts.Certificate{},
		knownPlans: map[planKey]rotation.Plan{}, knownReport: map[disk]*nodereport.Report{},
	}
	for name, ca := range map[cas]*testcert.Pair{oldCA: a.old, newCA: a.new} {
		signers := []*x509.Certificate{ca.Certificate}
		a.caFacts[name] = certfacts.Of(ca.Certificate, signers)
		a.leafFacts[name] = new(certfacts.Of(ca.Client(t, "someone").Certificate, signers))
	}
	return a
}

func (a *authorities) bundle(held, first cas) (facts []certfacts.Certificate) {
	for _, ca := range []cas{first, bothCAs &^ first} {
		if held&ca != 0 {
			facts = append(facts, a.caFacts[ca])
		}
	}
	return facts
}

// reportOf returns the same report for disks that are the same.
func (a *authorities) reportOf(d disk) *nodereport.Report {
	if report, isKnown := a.knownReport[d]; isKnown {
		return report
	}
	report := &nodereport.Report{Version: nodereport.Version, Files: []nodereport.File{
		{Path: nodestep.CAFile, Role: nodereport.ClusterCA, CAs: a.bundle(d.clientCAs, max(d.signer, oldCA))},
		{Path: "/kubelet.conf", Role: nodereport.Kubeconfig, CAs: a.bundle(d.serverCAs, oldCA)},
		{Path: "/client.pem", Role: nodereport.KubeletClient, Certificate: a.leafFacts[d.kubelet]},
	}}
	if d.signer != 0 {
		report.CAKey = a.caFacts[d.signer].Key
		report.Files = append(report.Files, nodereport.File{
			Path: "/apiserver.crt", Role: nodereport.OtherPKI, Flags: []string{"tls-cert-file"},
			Certificate: a.leafFacts[d.serving],
		})
	}
	if d.lacksStandIns {
		report.Unreadable = []nodereport.Failure{{Path: nodestep.SignerFile}}
	}
	if d.hasState {
		report.Rotation = &nodereport.Rotation{Interrupted: d.journal != ""}
		if d.hasSealingKey {
			report.Rotation.SealingKey = &nodereport.SealingKey{}
		}
	}
	a.knownReport[d] = report
	return report
}

// planKey is what a plan depends on.
type planKey struct {
	undoing bool
	reached string
}

// planOf returns the real plan for a record. Its phases remember their answers, which makes many orders affordable.
func (a *authorities) planOf(t testing.TB, record rotation.Record) rotation.Plan {
	key := planKey{record.Undoing, record.Reached}
	if plan, isKnown := a.knownPlans[key]; isKnown {
		return plan
	}
	withCAs := rotation.Record{ID: "abc", Undoing: key.undoing, Reached: key.reached, Old: a.old.PEM, New: a.new.PEM}
	plan, err := kind.Plan(&clusterca.Rotation{Run: &kind.Run{Record: &withCAs}})
	expect.NoError(t, err)
	for at, phase := range plan {
		answers := map[*nodereport.Report]string{}
		plan[at].Unmet = func(report *nodereport.Report) string {
			if _, isKnown := answers[report]; !isKnown {
				answers[report] = phase.Unmet(report)
			}
			return answers[report]
		}
	}
	a.knownPlans[key] = plan
	return plan
}

func targetOf(record *rotation.Record) cas {
	if record.Undoing {
		return oldCA
	}
	return newCA
}
