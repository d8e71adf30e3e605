package kubeadmnode

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

const (
	ownEtcdURL = "https://127.0.0.1:2"
	database   = "all of etcd's data"
)

// etcdCluster is the part of a machine that answers for etcd.
type etcdCluster struct {
	// others has a word for each other member: healthy, down, learner or unstarted.
	others string
	// cutsSnapshot ends a snapshot before its hash.
	cutsSnapshot bool
	size         uint64
}

func (m *machine) etcdHealth(config *rest.Config) error {
	running, runs := m.running["etcd"]
	switch {
	case strings.HasPrefix(config.Host, "https://healthy") || strings.HasPrefix(config.Host, "https://learner"):
		return nil
	case config.Host != ownEtcdURL || !runs:
		return errors.New("connection refused")
	}
	client, err := tls.X509KeyPair(config.CertData, config.KeyData)
	if err == nil && m.authenticate(client.Leaf, running.loaded[etcdCAFile]) != nil {
		err = errors.New("remote error: tls: unknown certificate authority")
	}
	return err
}

func (m *machine) post(_ context.Context, _ *rest.Config, path string) (io.ReadCloser, error) {
	reply := `{"header": {"member_id": "1"}, "members": [{"ID": "1"}`
	for _, state := range strings.Fields(m.others) {
		urls := map[bool]string{false: `"https://` + state + `.invalid"`}[state == "unstarted"]
		reply += fmt.Sprintf(`, {"ID": "2", "name": %q, "clientURLs": [%s], "isLearner": %t}`, state, urls, state == "learner")
	}
	reply += "]}"
	if strings.HasSuffix(path, "/status") {
		reply = fmt.Sprintf(`{"dbSize": "%d"}`, m.size)
	}
	if strings.HasSuffix(path, "/snapshot") {
		chunk := func(blob []byte) string {
			return `{"result": {"blob": "` + base64.StdEncoding.EncodeToString(blob) + `"}}` + "\n"
		}
		reply = chunk([]byte(database[:5])) + chunk([]byte(database[5:]))
		if digest := sha256.Sum256([]byte(database)); !m.cutsSnapshot {
			reply += chunk(digest[:])
		}
	}
	return io.NopCloser(strings.NewReader(reply)), nil
}

func TestAMemberRestartsOnlyWhileTheOthersHaveAQuorum(t *testing.T) {
	for others, restarts := range map[string]bool{
		"": true, "healthy": true, "healthy healthy": true, "healthy healthy healthy down": true,
		"down": false, "healthy down": false, "healthy unstarted": false, "healthy down learner": false,
		"healthy healthy down": false, "healthy healthy down down": false,
	} {
		t.Run(others, func(t *testing.T) {
			t.Parallel()
			m := rotating(t, nodestep.EtcdCA)
			m.others = others
			err := m.try(forward, nodestep.Trust)
			expect.Equal(t, "restarted", slices.Contains(m.events, "TERM etcd"), restarts)
			if restarts {
				expect.NoError(t, err)
				return
			}
			expect.Error(t, err, "etcd was not restarted", "no quorum")
			m.others = "healthy healthy"
			m.run(forward, nodestep.Trust)
		})
	}
}

func TestMembersThatTheDriverHasNotCountedStopAStep(t *testing.T) {
	for _, others := range []string{"healthy", "healthy healthy healthy"} {
		m := rotating(t, nodestep.EtcdCA)
		request := m.bareRequest(forward)
		m.others = others
		for _, step := range []nodestep.Step{nodestep.Snapshot, nodestep.Trust} {
			expect.Error(t, m.tryRequest(step, request), "the driver has counted 3 control planes")
			expect.Equal(t, "restarted", slices.Contains(m.events, "TERM etcd"), false)
		}
	}
}

func TestOnlyAWholeSnapshotIsKept(t *testing.T) {
	m := rotating(t, nodestep.EtcdCA)
	before, name := m.disk(), m.bareRequest(forward).SnapshotFile()
	m.size = 1 << 60
	expect.Error(t, m.try(forward, nodestep.Snapshot), "MiB free, and a snapshot takes")
	m.size, m.cutsSnapshot = 1, true
	expect.Error(t, m.try(forward, nodestep.Snapshot), "has not sent the whole snapshot")
	expect.Equal(t, "the disk", m.disk(), before)

	m.cutsSnapshot = false
	m.run(forward, nodestep.Snapshot)
	digest := sha256.Sum256([]byte(database))
	m.drive(forward, nodestep.CleanUp)
	expect.Equal(t, "after the clean-up", m.disk()[name], diskEntry{privateMode, database + string(digest[:])})
	expect.Equal(t, "reported", m.node().Report("").EtcdSnapshots, []string{name})
}
