package fleet

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"pgregory.net/rapid"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

var (
	errAway     = errors.New("away")
	errMismatch = targets.ProbeError{NeedsEdit: true}
	err401      = targets.ProbeError{NeedsEdit: true, Unauthorized: true}
)

// login is a server and a credential for it.
type login struct{ server, token string }

func loginOf(config *rest.Config) login { return login{config.Host, config.BearerToken} }

// world plays a member's steps, and keeps its own record of what has happened, apart from the member's state.
type world struct {
	t   *rapid.T
	now time.Time
	// newest is the last version of the Secret, and valid the last valid one.
	newest, valid targets.Spec
	// bundles has the login that came in the same version as each bundle.
	bundles map[*bundle.Bundle]login
	// proven has the logins that a server has accepted since the Secret began to name that server.
	proven map[login]bool
	// builtFrom is the version from which the instance was built, or nil if there is no instance.
	builtFrom *targets.Spec
	running   bool
	// healthy makes every action succeed.
	healthy bool
}

func (w *world) edit() observation {
	t := w.t
	spec := targets.Spec{Paused: !w.healthy && rapid.IntRange(0, 5).Draw(t, "paused") == 5}
	if !w.healthy && rapid.IntRange(0, 5).Draw(t, "invalid") == 5 {
		spec.Refusal = errors.New("invalid")
		w.newest = spec
		return observation{action: awaitEdit, spec: spec}
	}
	spec.Namespace = rapid.SampledFrom([]string{"", "", "", "team"}).Draw(t, "namespace")
	spec.Connection = &rest.Config{
		Host:        rapid.SampledFrom([]string{"https://a", "https://a", "https://a", "https://b"}).Draw(t, "server"),
		BearerToken: rapid.SampledFrom([]string{"first", "second"}).Draw(t, "token"),
	}
	spec.FormerTokens = []string{"former", "older"}[:rapid.IntRange(0, 2).Draw(t, "reissues")]
	switch root := rapid.IntRange(0, 5).Draw(t, "root CA"); {
	case root < 4 || w.healthy:
		spec.RootCA = &bundle.Bundle{}
		w.bundles[spec.RootCA] = loginOf(spec.Connection)
	case root == 4:
		spec.RootCARefusal = errors.New("broken")
	}
	if w.valid.Connection == nil || w.valid.Connection.Host != spec.Connection.Host {
		clear(w.proven)
	}
	w.newest, w.valid = spec, spec
	return observation{action: awaitEdit, spec: spec}
}

func (w *world) outcome(failures ...error) error {
	if w.healthy {
		return nil
	}
	return rapid.SampledFrom(append([]error{nil, nil}, failures...)).Draw(w.t, "outcome")
}

// perform fails the test for a step that the real member could not carry out, or must not.
func (w *world) perform(s memberState, todo step) observation {
	o := observation{action: todo.action}
	o.interrupted = !w.healthy && rapid.IntRange(0, 11).Draw(w.t, "interrupted") == 11
	if w.newest.Paused && todo.action != stop {
		w.t.Fatalf("a paused member does the action %d", todo.action)
	}
	switch todo.action {
	case connect, connectAsBefore, connectWithFormerToken:
		via := map[action]*rest.Config{connect: s.valid.Connection, connectAsBefore: s.accepted}[todo.action]
		if todo.action == connectWithFormerToken {
			via = s.formerConnection()
		}
		w.require(w.builtFrom == nil, "it builds a second instance")
		w.require(via.Host == w.valid.Connection.Host, "it dials a server that the Secret no longer names")
		o.err = w.outcome(errAway, errMismatch, err401)
		if o.err == nil {
			w.builtFrom = new(w.valid)
			w.proven[loginOf(via)] = true
			// The former token came in the same version of the Secret as the newest credentials, and vouches for it.
			if todo.action == connectWithFormerToken {
				w.proven[loginOf(w.valid.Connection)] = true
			}
		}
	case start:
		w.require(w.builtFrom != nil && !w.running, "it starts an instance that is missing, or twice")
		if o.interrupted {
			o.err = w.outcome(errAway)
		}
		w.running = o.err == nil
	case stop:
		w.require(w.builtFrom != nil, "it stops an instance that is missing")
		w.builtFrom, w.running = nil, false
	case updateCredentials:
		w.require(w.running, "it updates an instance that does not run")
		o.err = w.outcome(errMismatch, files.ErrUndecided)
		if o.err == nil {
			w.proven[loginOf(s.valid.Connection)] = true
		}
	case awaitLists:
		w.require(w.running, "it waits for an instance that does not run")
	case checkReadiness:
		w.require(w.running, "it checks an instance that does not run")
		if w.outcome(errAway, errAway, errAway) != nil {
			o.unready = []string{"a controller"}
		}
	case probe:
		w.require(w.proven[loginOf(s.accepted)], "it probes with credentials that never worked")
		o.err = w.outcome(errAway, errMismatch, err401)
	case awaitTrouble:
		w.require(w.running, "it awaits trouble of an instance that does not run")
		w.require(!s.untried, "it leaves new credentials untried for as long as there is no trouble")
		if o.troubled = w.outcome(errAway) != nil; !o.troubled {
			w.now = w.now.Add(todo.duration)
		}
	case sleep:
		w.require(todo.duration <= maxBackoff, "it sleeps for longer than the longest backoff")
		w.now = w.now.Add(todo.duration)
	}
	return o
}

func (w *world) require(ok bool, otherwise string) {
	w.t.Helper()
	if !ok {
		w.t.Fatal(otherwise)
	}
}

func (w *world) check(s memberState, todo step) {
	if w.builtFrom != nil && todo.action != stop {
		w.require(w.builtFrom.Connection.Host == w.valid.Connection.Host, "it keeps an instance for another server")
		w.require(w.builtFrom.Namespace == w.valid.Namespace, "it keeps an instance for another namespace")
		w.require(w.builtFrom.HasRootCA() == w.valid.HasRootCA(), "it keeps a publisher with the wrong source")
	}
	if rootCA := s.inEffect.rootCA; rootCA != nil {
		cameWith := w.bundles[rootCA]
		w.require(cameWith.server == w.valid.Connection.Host, "another server's bundle is in effect")
		// Until a server has accepted some credentials nothing runs, so no bundle can reach it.
		w.require(!w.running || s.instance == instanceObsolete || w.proven[cameWith],
			"a bundle is in effect whose credentials never worked")
	}
	switch s.phase {
	case phasePaused, phaseRefused:
		w.require(w.builtFrom == nil, "it has an instance in the phase "+string(s.phase))
	case phaseServing:
		w.require(w.running, "it is serving with no instance")
	case phaseUnreachable:
		w.require(!w.running || todo.action == stop, "it runs an unreachable target")
	}
	w.require(w.newest.Refusal == nil || s.problems.anyRefused(), "an invalid Secret is not reported")
	w.require(todo.action != sleep || s.instance != instanceObsolete, "it sleeps with an obsolete instance")
}

// play runs a member for some steps. An edit arrives when the member waits for one, or has been interrupted.
func (w *world) play(s memberState, steps int, reached map[string]bool) memberState {
	o, withoutSleep := w.edit(), 0
	for range steps {
		o.now = w.now
		var todo step
		s, todo = next(s, o)
		w.check(s, todo)
		reached[string(s.phase)] = true
		reached[fmt.Sprint("action ", todo.action)] = true

		withoutSleep++
		if todo.action == sleep || todo.action == awaitTrouble || o.action == awaitEdit {
			withoutSleep = 0
		}
		w.require(withoutSleep < 12, "it goes round without a pause")
		if o.interrupted || todo.action == awaitEdit {
			o = w.edit()
		} else {
			o = w.perform(s, todo)
		}
	}
	o.now = w.now
	s, _ = next(s, o)
	return s
}

func TestPropertyAMemberRunsOnlyWhatItsSecretSaysAndRecovers(t *testing.T) {
	reached := map[string]bool{}
	rapid.Check(t, func(t *rapid.T) {
		w := &world{
			t:       t,
			now:     time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC),
			bundles: map[*bundle.Bundle]login{},
			proven:  map[login]bool{},
		}
		s := w.play(memberState{phase: phaseStarting}, 150, reached)

		// Whatever went before, a valid Secret and a working server end in a served target with no problem.
		w.healthy = true
		s = w.play(s, 10, reached)
		w.require(s.phase == phaseServing, "it ends in the phase "+string(s.phase))
		w.require(s.problems == problems{}, fmt.Sprint("it ends with the problems ", s.problems))
		w.require(loginOf(s.accepted) == loginOf(w.valid.Connection), "it ends with old credentials")
		w.require(s.inEffect.rootCA == w.valid.RootCA, "it ends with an old bundle")
	})
	expect.Equal(t, fmt.Sprint("phases and actions that were tried: ", reached), len(reached), len(phases)+int(sleep)+1)
}

func TestOneFailedProbeStopsNothingAndTwoStopTheTarget(t *testing.T) {
	s := memberState{phase: phaseServing, instance: instanceRunning, valid: targets.Spec{Connection: &rest.Config{}}}
	var actions []action
	for range 2 {
		var todo step
		s, todo = next(s, observation{action: checkReadiness, now: time.Unix(1, 0), unready: []string{"a controller"}})
		s, todo = next(s, observation{action: todo.action, now: time.Unix(1, 0), err: errAway})
		actions = append(actions, todo.action)
	}
	expect.Equal(t, "after each probe", actions, []action{sleep, stop})
	expect.Equal(t, "phase", s.phase, phaseUnreachable)
	expect.Equal(t, "is locked out", s.lockedOut, false)
}

func TestEachFormerTokenIsTriedAfterA401(t *testing.T) {
	spec := targets.Spec{Connection: &rest.Config{BearerToken: "newest"}, FormerTokens: []string{"former", "older"}}
	s, todo := next(memberState{phase: phaseStarting}, observation{action: awaitEdit, spec: spec})
	for range 2 {
		s, todo = next(s, observation{action: todo.action, err: err401})
	}
	lockedOut, _ := next(s, observation{action: todo.action, err: err401})
	expect.Equal(t, "is locked out if none works", lockedOut.lockedOut, true)
	s, todo = next(s, observation{action: todo.action})
	expect.Equal(t, "action if the oldest works", todo.action, start)
	expect.Equal(t, "token in use", s.accepted.BearerToken, "older")
}

func TestBackoffKeepsToItsLimit(t *testing.T) {
	for _, failures := range []int{6, 64, 1 << 20} {
		got := []time.Duration{backoff(failures, 1), backoff(failures, 0)}
		expect.Equal(t, "shortest and longest wait", got, []time.Duration{24 * time.Second, 30 * time.Second})
	}
}

func TestOne401StopsTheTarget(t *testing.T) {
	s := memberState{phase: phaseUnready, instance: instanceRunning, valid: targets.Spec{Connection: &rest.Config{}}}
	s, todo := next(s, observation{action: probe, err: err401})
	expect.Equal(t, "action", todo.action, stop)
	expect.Equal(t, "phase", s.phase, phaseUnreachable)
	expect.Equal(t, "is locked out", s.lockedOut, true)
	s, _ = next(s, observation{action: connect})
	expect.Equal(t, "is locked out after a connection", s.lockedOut, false)
}

func TestAServingMemberLooksOftenOnlyAfterTrouble(t *testing.T) {
	now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	s := memberState{phase: phaseServing, instance: instanceRunning, valid: targets.Spec{Connection: &rest.Config{}}}
	expectWait := func(at time.Time, wanted action, duration time.Duration) {
		t.Helper()
		_, todo := next(s, observation{action: checkReadiness, now: at})
		expect.Equal(t, "action", todo.action, wanted)
		expect.Equal(t, "duration", todo.duration, duration)
	}
	expectWait(now, awaitTrouble, servingCheckPeriod)
	s, _ = next(s, observation{action: awaitTrouble, now: now, troubled: true})
	expectWait(now.Add(6*time.Second), sleep, unreadyCheckPeriod)
	expectWait(now.Add(watchfulFor), awaitTrouble, servingCheckPeriod-watchfulFor)
}

func TestAVersionThatOnlyMemoryHoldsIsKnownAsSuch(t *testing.T) {
	valid := targets.Spec{Connection: &rest.Config{BearerToken: "first"}}
	invalid := targets.Spec{Refusal: errors.New("invalid")}
	after := func(s memberState, observations ...observation) memberState {
		for _, o := range observations {
			s, _ = next(s, o)
		}
		return s
	}
	serving := after(memberState{}, observation{spec: valid}, observation{action: connect}, observation{action: start})
	edited := after(serving, observation{spec: invalid})
	rejected := after(serving, observation{spec: targets.Spec{Connection: &rest.Config{BearerToken: "typo"}}},
		observation{action: updateCredentials, err: errMismatch})
	expect.Equal(t, "a valid Secret", serving.isOnlyInMemory(), false)
	expect.Equal(t, "a Secret that was never valid", after(memberState{}, observation{spec: invalid}).isOnlyInMemory(), false)
	expect.Equal(t, "a version that never worked", after(memberState{}, observation{spec: valid}, observation{spec: invalid}).isOnlyInMemory(), false)
	expect.Equal(t, "an invalid edit", edited.isOnlyInMemory(), true)
	expect.Equal(t, "a rejected token", rejected.isOnlyInMemory(), true)
	expect.Equal(t, "once it is mended", after(edited, observation{spec: valid}).isOnlyInMemory(), false)
}
