package kubeadmnode

import (
	"crypto"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
)

// This file has the private keys of the root credentials: which of them a node holds, and how it gets the next.

// describeRoots adds to a report what the driver of a rotation needs to know.
func (s *survey) describeRoots(report *nodereport.Report) {
	var held []crypto.Signer
	for _, kind := range nodestep.Kinds() {
		key, public := s.readRoot(kind)
		if key == nil {
			continue
		}
		held = append(held, key)
		hash := pki.RootOfKey(key.Public()).Hash()
		if kind == nodestep.ClusterCA {
			report.CAKey = hash
			continue
		}
		if report.Roots == nil {
			report.Roots = map[string]nodereport.Root{}
		}
		report.Roots[string(kind)] = nodereport.Root{Key: hash, Public: public.DER()}
	}
	report.EtcdSnapshots = s.root.snapshots()
	if !s.root.mayExist(stateDir) {
		return
	}
	report.Rotation = &nodereport.Rotation{Interrupted: s.root.mayExist(journalFile)}
	report.Rotation.SealingKey, _ = nodestep.Offer(s.root.sealingKey(), held...) // A node may have no such key.
	// If the names cannot be read, no driver takes the files for its own.
	names, _ := s.root.list(stateDir)
	for _, name := range names {
		if id, isCopies := strings.CutPrefix(name, replacedPrefix); isCopies {
			report.Rotation.IDs = append(report.Rotation.IDs, id)
		}
	}
}

// readRoot returns a kind's private key, or nil. public is zero if a CA's file lacks the certificate of that key.
func (s *survey) readRoot(kind nodestep.Kind) (key crypto.Signer, public pki.Root) {
	publicFile, keyFile := kind.Files()
	if kind == nodestep.AccountKey {
		server, _ := s.pod(apiServerPod)
		keyFile = server.fileIn(nodestep.SigningKeyFlag).path
	}
	text, _ := s.root.read(keyFile)
	key, err := pki.ParseKey(text.content)
	switch {
	case err != nil:
		return nil, pki.Root{}
	case kind == nodestep.AccountKey:
		return key, pki.RootOfKey(key.Public())
	}
	if file := s.find(publicFile); file != nil {
		if at := slices.IndexFunc(file.cas, func(ca *x509.Certificate) bool { return pki.Matches(key, ca) }); at >= 0 {
			public = pki.RootOfCA(file.cas[at])
		}
	}
	return key, public
}

// planSealingKey gives the node a key to which the driver can seal the next private key.
func (r *stepRun) planSealingKey() error {
	if r.root.mayExist(sealingKeyFile) {
		return nil
	}
	key, err := nodestep.NewSealingKey()
	if err == nil {
		r.edits.write(sealingKeyFile, []byte(hex.EncodeToString(key)), privateMode)
	}
	return err
}

// sealingKey returns the node's private sealing key, or nothing.
func (r rootDir) sealingKey() []byte {
	text, _ := r.read(sealingKeyFile)
	key, _ := hex.DecodeString(string(text.content))
	return key
}

// keyOf returns the private key of a root, also in PEM. keyFile is where the node keeps keys of that kind.
// The old key never leaves the node, so for an undo it comes from the files that the rotation has replaced.
func (r *stepRun) keyOf(root pki.Root, keyFile string) (key crypto.Signer, encoded []byte, err error) {
	copied := replacedFile(r.request.Rotation, r.root.target(keyFile))
	present, _ := r.root.read(keyFile)
	replaced, _ := r.root.read(copied)
	unsealed, _ := nodestep.Unseal(r.root.sealingKey(), r.request.SealedKey)
	for _, candidate := range [][]byte{present.content, replaced.content, unsealed} {
		if key, err := pki.ParseKey(candidate); err == nil && root.Matches(key) {
			return key, candidate, nil
		}
	}
	if len(r.request.SealedKey) > 0 {
		return nil, nil, errors.New("the key is sealed to another key than this node has: " +
			"run the driver again, which seals it anew")
	}
	return nil, nil, fmt.Errorf("this node has never had the key of %s, since it joined in mid-rotation: "+
		"reset the node, or copy the other control planes' %s to it", root, copied)
}
