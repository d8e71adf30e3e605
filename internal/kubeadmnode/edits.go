package kubeadmnode

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"reflect"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/internal/kubeconfig"
)

// This file collects the changes that a step plans. It writes nothing.

// change is the new state of one path: a file with Content, a symbolic link to Link, or nothing.
type change struct {
	Path    string `json:"path"`
	Content []byte `json:"content,omitempty"`
	Link    string `json:"link,omitempty"`
	// Mode is for a new file. A file that is replaced keeps its mode and its owner.
	Mode fs.FileMode `json:"mode"`
	// Before is the SHA-256 of what the path led to when the change was planned.
	Before [sha256.Size]byte `json:"before"`
}

// edits collects the changes of one step. It reads a file as the changes so far leave it.
type edits struct {
	root    rootDir
	changes []change
}

func (e *edits) indexOf(target string) int {
	return slices.IndexFunc(e.changes, func(c change) bool { return c.Path == target })
}

func (e *edits) read(name string) ([]byte, error) {
	if at := e.indexOf(e.root.target(name)); at >= 0 {
		return e.changes[at].Content, nil
	}
	text, err := e.root.read(name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return text.content, nil
}

// write plans a file's content, unless the file has it. If name is a symbolic link, the file behind it is written.
func (e *edits) write(name string, content []byte, mode fs.FileMode) {
	if present, err := e.read(name); err != nil || !bytes.Equal(present, content) {
		e.add(change{Path: e.root.target(name), Content: content, Mode: mode})
	}
}

// edit plans a change to a file that must exist.
func (e *edits) edit(name string, edit func([]byte) []byte) error {
	content, err := e.read(name)
	if err == nil {
		e.write(name, edit(content), privateMode)
	}
	return err
}

// editKubeconfig plans a change to the cluster and the user that a kubeconfig uses.
func (e *edits) editKubeconfig(name string, edit func(*api.Cluster, *api.AuthInfo) error) error {
	content, err := e.read(name)
	if err != nil {
		return err
	}
	config, err := kubeconfig.DecodeFile(name, content)
	if err != nil {
		return err
	}
	before := config.DeepCopy()
	cluster, user, err := entriesInUse(config)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := edit(cluster, user); err != nil || reflect.DeepEqual(before, config) {
		return err
	}
	content, err = clientcmd.Write(*config)
	if err == nil {
		e.write(name, content, privateMode)
	}
	return err
}

func (e *edits) link(name, destination string) { e.add(change{Path: name, Link: destination}) }

func (e *edits) remove(name string) {
	if e.root.mayExist(name) {
		e.add(change{Path: name})
	}
}

func (e *edits) add(planned change) {
	planned.Before = e.root.digest(planned.Path)
	if at := e.indexOf(planned.Path); at >= 0 {
		e.changes[at] = planned
	} else {
		e.changes = append(e.changes, planned)
	}
}

// digest returns the SHA-256 of a file, which for a file that cannot be read is that of no content.
func (r rootDir) digest(name string) [sha256.Size]byte {
	text, _ := r.read(name)
	return sha256.Sum256(text.content)
}
