package kubeadmnode

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// This file does to a machine what the driver of a rotation does to a node.

const rotationID = "0123456789ab"

type direction bool

const forward, back direction = false, true

func (m *machine) cas(d direction) (from, to *testcert.Pair) {
	if d == back {
		return m.next, m.ca
	}
	return m.ca, m.next
}

func (m *machine) move(d direction) nodestep.Move {
	from, to := m.cas(d)
	return nodestep.Move{From: from.Certificate, To: to.Certificate}
}

func (m *machine) isControlPlane() bool { return m.read(manifestFile(apiServer)) != "" }

// steps returns those in which the node takes part.
func (m *machine) steps() []nodestep.Step {
	return slices.DeleteFunc(nodestep.Steps(), func(step nodestep.Step) bool {
		return step == nodestep.Report || (!m.isControlPlane() && (step == nodestep.Serve || step == nodestep.Sign))
	})
}

func (m *machine) requestFor(d direction, step nodestep.Step) nodestep.Request {
	move := m.move(d)
	request := nodestep.Request{Node: "w1", Rotation: rotationID, From: move.From.Raw, To: move.To.Raw}
	if d == back || (step != nodestep.Serve && step != nodestep.Sign) {
		return request
	}
	if state := m.node().Report("").Rotation; state != nil && state.SealingKey != nil {
		var err error
		request.SealedKey, err = move.Seal(state.SealingKey, []byte(m.next.KeyPEM))
		expect.NoError(m.t, err)
	}
	return request
}

// impatient returns a context in which a step waits for nothing. A machine does all that it will do at once.
func (m *machine) impatient() context.Context {
	ctx, cancel := context.WithCancel(m.t.Context())
	cancel()
	return ctx
}

// try runs a step in a cluster that signs with the CA that takes over.
func (m *machine) try(d direction, step nodestep.Step) error {
	m.t.Helper()
	_, m.signer = m.cas(d)
	return m.tryRequest(step, m.requestFor(d, step))
}

// tryRequest runs a step, and fails the test if its request, its output or its error has a CA's key.
func (m *machine) tryRequest(step nodestep.Step, request nodestep.Request) error {
	m.t.Helper()
	m.writes, m.events = 0, nil
	var said []string
	err := m.node().RunStep(m.impatient(), step, request, func(line string) { said = append(said, line) })
	if m.holdsCAKey(fmt.Sprint(said, err, string(request.SealedKey))) {
		m.t.Fatalf("the step %s has let out a CA's key", step)
	}
	return err
}

// holdsCAKey looks for either CA's key in PEM, and in the base64 of that.
func (m *machine) holdsCAKey(text string) bool {
	return slices.ContainsFunc([]string{m.ca.KeyPEM, m.next.KeyPEM}, func(key string) bool {
		secretLine := strings.Split(key, "\n")[2]
		return strings.Contains(text, secretLine) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(key)))
	})
}

// run does a step that must succeed, and leave every program running on the files as they are.
func (m *machine) run(d direction, step nodestep.Step) {
	m.t.Helper()
	if err := m.try(d, step); err != nil {
		m.t.Fatalf("%s: %v", step, err)
	}
	expect.Equal(m.t, "outdated after "+string(step), m.outdated(), nil)
	if m.isControlPlane() {
		expect.NoError(m.t, m.whyKCMCannotStart())
	}
}

// drive runs the first step that the node's report shows to be unmet, until all up to last are met.
func (m *machine) drive(d direction, last nodestep.Step) *machine {
	m.t.Helper()
	steps := m.steps()[:slices.Index(m.steps(), last)+1]
	for done := -1; ; {
		report := m.node().Report("")
		at := slices.IndexFunc(steps, func(step nodestep.Step) bool { return m.move(d).Unmet(step, report) != "" })
		if at < 0 {
			return m
		}
		if at <= done {
			m.t.Fatalf("after %s, %s is unmet: %s", steps[done], steps[at], m.move(d).Unmet(steps[at], report))
		}
		m.run(d, steps[at])
		done = at
	}
}
