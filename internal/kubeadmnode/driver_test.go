package kubeadmnode

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// This file does to a machine what the driver of a rotation does to a node.

const rotationID = "0123456789ab"

type direction bool

const forward, back direction = false, true

func (m *machine) cas(d direction) (from, to *testcert.Pair) {
	from = m.ca
	if !m.kind.IsClusterCA() {
		from = m.otherRoots[m.kind]
	}
	if d == back {
		return m.next, from
	}
	return from, m.next
}

func (m *machine) rootOf(pair *testcert.Pair) pki.Root {
	if m.kind == nodestep.AccountKey {
		return pki.RootOfKey(pair.Certificate.PublicKey)
	}
	return pki.RootOfCA(pair.Certificate)
}

func (m *machine) bareRequest(d direction) nodestep.Request {
	from, to := m.cas(d)
	return nodestep.Request{
		Node: "w1", Rotation: rotationID, Kind: m.kind, From: m.rootOf(from).DER(), To: m.rootOf(to).DER(),
		Members: 1 + len(strings.Fields(m.others)),
	}
}

func (m *machine) move(d direction) nodestep.Goal {
	goal, err := m.bareRequest(d).Goal()
	expect.NoError(m.t, err)
	return goal
}

func (m *machine) isControlPlane() bool { return m.read(manifestFile(apiServer)) != "" }

// steps returns those in which the node's files change.
func (m *machine) steps() []nodestep.Step {
	between := []nodestep.Step{nodestep.Sign}
	if m.kind.IsClusterCA() && m.isControlPlane() {
		between = []nodestep.Step{nodestep.Serve, nodestep.Sign, nodestep.Renew}
	} else if m.kind.IsClusterCA() {
		between = []nodestep.Step{nodestep.Renew}
	}
	return slices.Concat([]nodestep.Step{nodestep.Trust}, between, []nodestep.Step{nodestep.Drop, nodestep.CleanUp})
}

// seal returns a key as the driver would send it, or nothing if the node has no sealing key.
func (m *machine) seal(key *testcert.Pair) []byte {
	state := m.node().Report("").Rotation
	if state == nil || state.SealingKey == nil {
		return nil
	}
	from, to := m.cas(forward)
	sealed, err := nodestep.Seal(state.SealingKey, []byte(key.KeyPEM), m.rootOf(from), m.rootOf(to))
	expect.NoError(m.t, err)
	return sealed
}

func (m *machine) requestFor(d direction, step nodestep.Step) nodestep.Request {
	request := m.bareRequest(d)
	if d == forward && (step == nodestep.Serve || step == nodestep.Sign) {
		request.SealedKey = m.seal(m.next)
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
	from, to := m.cas(forward)
	return slices.ContainsFunc([]string{from.KeyPEM, to.KeyPEM}, func(key string) bool {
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
