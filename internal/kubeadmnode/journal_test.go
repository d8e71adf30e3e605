package kubeadmnode

import (
	"crypto/tls"
	"errors"
	"fmt"
	"testing"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// cutAtEachWrite interrupts a step at each of its writes in turn, each time on another copy of the machine.
func cutAtEachWrite(t *testing.T, m *machine, d direction, step nodestep.Step, after func(*testing.T, *machine)) {
	t.Helper()
	whole := m.clone(t)
	whole.run(d, step)
	if whole.writes == 0 {
		t.Fatalf("%s writes nothing", step)
	}
	saved := m.clone(t)
	for write := 1; write <= whole.writes; write++ {
		t.Run(fmt.Sprintf("%s/write %d", step, write), func(t *testing.T) {
			t.Parallel()
			cut := saved.clone(t)
			cut.powerCutAt = write
			if err := cut.try(d, step); !errors.Is(err, errPowerCut) {
				t.Fatalf("got %v, want the power cut", err)
			}
			cut.powerCutAt = 0
			if cut.isControlPlane() {
				expect.NoError(t, cut.whyKCMCannotStart())
			}
			if cut.move(d).Unmet(step, cut.node().Report("")) == "" {
				t.Fatal("the report shows the interrupted step as done")
			}
			after(t, cut)
		})
	}
}

func TestStepGoesOnAfterAnyWrite(t *testing.T) {
	forBothRoles(t, func(t *testing.T, m *machine) {
		for _, step := range m.steps() {
			done := m.clone(t)
			done.run(forward, step)
			want := done.shape()
			cutAtEachWrite(t, m, forward, step, func(t *testing.T, cut *machine) {
				// Without a reboot, the programs still hold the files as they were.
				if cut.writes%2 == 0 {
					cut.boot()
				}
				cut.run(forward, step)
				expect.Equal(t, "run again", cut.shape(), want)
			})
			m = done
		}
	})
}

func TestResumeNeedsNoRequestToReuniteAKeyAndItsCertificate(t *testing.T) {
	m := controlPlaneLayout(t).boot().drive(forward, nodestep.Trust)
	cutAtEachWrite(t, m, forward, nodestep.Serve, func(t *testing.T, cut *machine) {
		_, spared, err := cut.node().Resume()
		expect.Equal(t, "spared", spared, nil)
		expect.NoError(t, err)
		_, err = tls.X509KeyPair([]byte(cut.read(pkiDir+"/apiserver.crt")), []byte(cut.read(pkiDir+"/apiserver.key")))
		expect.NoError(t, err)
	})
}

func TestUndoAfterAnyWrite(t *testing.T) {
	forBothRoles(t, func(t *testing.T, m *machine) {
		before := m.shape()
		for _, step := range m.steps()[:len(m.steps())-1] {
			cutAtEachWrite(t, m, forward, step, func(t *testing.T, cut *machine) {
				expect.Equal(t, "undone", cut.drive(back, nodestep.CleanUp).shape(), before)
			})
			m.run(forward, step)
		}
	})
}

// This step replaces ca.key with the copy that the rotation has kept, which must outlast the interruption.
func TestUndoOfSignGoesOnAfterAnyWrite(t *testing.T) {
	m := controlPlaneLayout(t).boot().drive(forward, nodestep.Drop).drive(back, nodestep.Serve)
	want := m.clone(t).drive(back, nodestep.Sign).shape()
	cutAtEachWrite(t, m, back, nodestep.Sign, func(t *testing.T, cut *machine) {
		expect.Equal(t, "driven on", cut.drive(back, nodestep.Sign).shape(), want)
	})
}

func TestJournalSparesAFileThatWasEditedSinceTheCut(t *testing.T) {
	m := workerLayout(t).boot()
	m.powerCutAt = 4 // Two copies and the journal have been written.
	expect.Error(t, m.try(forward, nodestep.Trust), "the power is cut")
	expect.Equal(t, "interrupted", m.node().Report("").Rotation.Interrupted, true)
	m.powerCutAt = 0
	m.write(clusterCAFile, m.ca.PEM+testcert.NewCA(t, "added").PEM)
	_, spared, err := m.clone(t).node().Resume()
	expect.NoError(t, err)
	expect.Equal(t, "spared", spared, []string{clusterCAFile})
	m.run(forward, nodestep.Trust)
	expect.Equal(t, "ca.crt", m.meaningOf(clusterCAFile), "<old> added <new>")
}

func TestWhatIsReplacedStaysUntilTheCleanUp(t *testing.T) {
	m := controlPlaneLayout(t).boot()
	before := m.disk()
	after := m.drive(forward, nodestep.Drop).disk()
	for name, entry := range before {
		if entry != after[name] && entry.Mode.IsRegular() {
			expect.Equal(t, "the copy of "+name, m.read(replacedFile(rotationID, name)), entry.Content)
		}
	}
}
