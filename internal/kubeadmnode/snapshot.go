package kubeadmnode

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/nodestep"
)

// This file takes a snapshot of etcd, in the format of `etcdctl snapshot save`. The clean-up leaves it on the node.

// snapshots returns the paths of the node's snapshots.
func (r rootDir) snapshots() (paths []string) {
	names, _ := r.list(nodestep.SnapshotDir) // Most nodes have no such directory.
	for _, name := range names {
		if !strings.HasPrefix(name, ".") {
			paths = append(paths, path.Join(nodestep.SnapshotDir, name))
		}
	}
	return paths
}

func (r *stepRun) takeSnapshot(ctx context.Context) error {
	name := r.request.SnapshotFile()
	if r.root.mayExist(name) {
		return nil
	}
	config, err := r.ownEtcd()
	if err != nil {
		return err
	}
	// A member that is cut off from the others would give a snapshot that lacks their last writes.
	if err := await(ctx, patience, func() error { return r.host.get(ctx, config, "/health") }); err != nil {
		return fmt.Errorf("etcd at %s does not work: %w", config.Host, err)
	}
	if _, err := r.listMembers(ctx, config); err != nil {
		return err
	}
	if err := r.checkRoom(ctx, config); err != nil {
		return err
	}
	reply, err := r.host.post(ctx, config, "/v3/maintenance/snapshot")
	if err != nil {
		return fmt.Errorf("asking etcd for a snapshot: %w", err)
	}
	defer reply.Close()
	r.say("writing " + name)
	return r.replace(name, func(next string) error {
		file, err := os.OpenFile(next, os.O_WRONLY|os.O_CREATE|os.O_EXCL, privateMode)
		if err != nil {
			return err
		}
		return errors.Join(copySnapshot(file, reply), file.Sync(), file.Close())
	})
}

// checkRoom fails unless as much stays free as the snapshot takes, since the disk is usually etcd's own.
func (r *stepRun) checkRoom(ctx context.Context, config *rest.Config) error {
	type status struct {
		Size uint64 `json:"dbSize,string"`
	}
	database, err := callEtcd[status](ctx, r.host, config, "/v3/maintenance/status")
	if err != nil {
		return err
	}
	dir := nodestep.SnapshotDir
	for !r.root.mayExist(dir) {
		dir = path.Dir(dir)
	}
	free, err := freeBytes(r.root.local(r.root.target(dir)))
	if err == nil && free/2 < database.Size {
		err = fmt.Errorf("%s has %d MiB free, and a snapshot takes %d MiB: free twice that, or mount a disk at %s",
			dir, free>>20, database.Size>>20, nodestep.SnapshotDir)
	}
	return err
}

// copySnapshot decodes etcd's stream of chunks. The last chunk is the SHA-256 of those before it.
func copySnapshot(to io.Writer, stream io.Reader) error {
	chunks := json.NewDecoder(stream)
	digest := sha256.New()
	var last []byte
	for {
		var chunk struct{ Result struct{ Blob []byte } }
		err := chunks.Decode(&chunk)
		if errors.Is(err, io.EOF) && bytes.Equal(last, digest.Sum(nil)) {
			return nil
		} else if err != nil {
			return fmt.Errorf("etcd has not sent the whole snapshot: %w", err)
		}
		digest.Write(last)
		last = chunk.Result.Blob
		if _, err := to.Write(last); err != nil {
			return err
		}
	}
}
