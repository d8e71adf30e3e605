// Package nodestep is what the driver of a rotation and `credkeeper node step` agree on: the request for a step,
// its result, how a key is sealed to a node, and how a node's report shows that a step is done.
package nodestep

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
)

// Step is one phase's work on one node. Each step moves the node from one CA towards another, so undoing a rotation
// takes the same steps with the two CAs swapped.
type Step string

// The steps.
const (
	// Report changes nothing. Like every step, it ends by publishing the node's report.
	Report  Step = "report"
	Trust   Step = "trust"
	Serve   Step = "serve"
	Sign    Step = "sign"
	Renew   Step = "renew"
	Drop    Step = "drop"
	CleanUp Step = "clean-up"
)

// Steps lists the steps in the order of a rotation.
func Steps() []Step { return []Step{Report, Trust, Serve, Sign, Renew, Drop, CleanUp} }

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
	// From and To are the CAs' certificates in DER.
	From []byte `json:"from,omitempty"`
	To   []byte `json:"to,omitempty"`
	// Back is Move.Back.
	Back bool `json:"back,omitempty"`
	// SealedKey is To's private key, sealed to this node. It is empty where the node needs no key, or has the key.
	SealedKey []byte `json:"sealedKey,omitempty"`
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

// Move returns the request's two CAs.
func (r Request) Move() (Move, error) {
	from, fromErr := x509.ParseCertificate(r.From)
	to, toErr := x509.ParseCertificate(r.To)
	if fromErr != nil || toErr != nil || r.Rotation == "" {
		return Move{}, errors.New("the request is not for this step: copy the whole command that the driver prints")
	}
	return Move{From: from, To: to, Back: r.Back}, nil
}
