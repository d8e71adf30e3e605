// Package nodestep is what the driver of a rotation and `credkeeper node step` agree on: the request for a step,
// its result, how a key is sealed to a node, and how a node's report shows that a step is done.
package nodestep

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/credkeeper/credkeeper/internal/pki"
)

// Step is one phase's work on one node. Each step moves the node from one root credential towards another, so
// undoing a rotation takes the same steps with the two swapped.
type Step string

// The steps.
const (
	// Report changes nothing. Like every step, it ends by publishing the node's report.
	Report   Step = "report"
	Snapshot Step = "snapshot"
	Trust    Step = "trust"
	Serve    Step = "serve"
	Sign     Step = "sign"
	Renew    Step = "renew"
	Reissue  Step = "reissue"
	Drop     Step = "drop"
	CleanUp  Step = "clean-up"
)

// Steps lists the steps in their order. No kind of rotation has all of them.
func Steps() []Step {
	return []Step{Report, Snapshot, Trust, Serve, Sign, Renew, Reissue, Drop, CleanUp}
}

// CSRLabel is on each CSR that a step creates. Its value is Request.Rotation.
const CSRLabel = "credkeeper.dev/rotation"

// Request has all that a node needs for a step. It holds no secret in the clear, so it can be in a pod's spec.
type Request struct {
	// Version is the driver's version, which the node's program must have too.
	Version string `json:"version"`
	// Node is the only node that may carry out the request.
	Node string `json:"node"`
	// Rotation identifies the rotation. It is the same when the rotation is undone.
	Rotation string `json:"rotation,omitempty"`
	Kind     Kind   `json:"kind,omitempty"`
	// From and To are each a pki.Root in DER.
	From []byte `json:"from,omitempty"`
	To   []byte `json:"to,omitempty"`
	// Back is Move.Back.
	Back bool `json:"back,omitempty"`
	// SealedKey is To's private key, sealed to this node. It is empty where the node needs no key, or has the key.
	SealedKey []byte `json:"sealedKey,omitempty"`
	// Members is how many members the driver takes etcd to have. Below three, the operator has agreed to an outage.
	Members int `json:"members,omitempty"`
	// Snapshot is the Unix time after which a snapshot of etcd is named.
	Snapshot int64 `json:"snapshot,omitempty"`
}

// FewestWithoutOutage is how many members etcd needs to keep its quorum while one restarts.
const FewestWithoutOutage = 3

// SnapshotDir holds the snapshots of etcd.
const SnapshotDir = "/var/lib/credkeeper-snapshots"

// SnapshotFile returns the path that the step Snapshot writes.
func (r Request) SnapshotFile() string {
	return SnapshotDir + "/etcd-" + time.Unix(r.Snapshot, 0).UTC().Format("20060102-150405") + ".db"
}

// Encode returns the request as one word that needs no quotes in a shell.
func (r Request) Encode() string {
	encoded, _ := json.Marshal(r) // Strings and bytes always have a JSON form.
	return base64.RawURLEncoding.EncodeToString(encoded)
}

var errDamaged = errors.New("it is cut or damaged: copy the whole command that `credkeeper rotate` prints")

// Decode reads what Encode returns. It passes over the line breaks that copying from a terminal may add.
func Decode(encoded string) (Request, error) {
	var request Request
	content, err := base64.RawURLEncoding.DecodeString(strings.Join(strings.Fields(encoded), ""))
	if err != nil || json.Unmarshal(content, &request) != nil || request.Node == "" {
		return Request{}, errDamaged
	}
	// The ID becomes the name of a directory on the node.
	if strings.Trim(request.Rotation, "0123456789abcdef") != "" {
		return Request{}, errDamaged
	}
	return request, nil
}

// Goal returns the request's direction, as a KeyMove for the service-account key and otherwise as a Move.
func (r Request) Goal() (Goal, error) {
	from, fromErr := pki.ParseRoot(r.From)
	to, toErr := pki.ParseRoot(r.To)
	switch {
	case fromErr != nil || toErr != nil || r.Rotation == "":
	case r.Kind == AccountKey:
		return KeyMove{From: from, To: to, Back: r.Back}, nil
	case from.Certificate != nil && to.Certificate != nil:
		return Move{Kind: r.Kind, From: from.Certificate, To: to.Certificate, Back: r.Back}, nil
	}
	return nil, errors.New("the request is not for this step: copy the whole command that the driver prints")
}
