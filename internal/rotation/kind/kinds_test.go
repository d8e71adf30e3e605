package kind_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/certfacts"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/pki"
	"github.com/credkeeper/credkeeper/internal/rotation"
	"github.com/credkeeper/credkeeper/internal/rotation/accountkey"
	"github.com/credkeeper/credkeeper/internal/rotation/etcdca"
	"github.com/credkeeper/credkeeper/internal/rotation/frontproxyca"
	"github.com/credkeeper/credkeeper/internal/rotation/kind"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// This file tests the three kinds that leave most of their work to package kind.

func rotationOf(k nodestep.Kind) kind.Rotation {
	now := func(context.Context) (time.Time, error) { return time.Unix(0, 0), nil }
	run := &kind.Run{Kind: k, Dir: &kind.Dir{}, Cluster: rotation.Cluster{Now: now}}
	return map[nodestep.Kind]kind.Rotation{
		nodestep.EtcdCA: etcdca.Rotation{Run: run}, nodestep.FrontProxyCA: frontproxyca.Rotation{Run: run},
		nodestep.AccountKey: accountkey.Rotation{Run: run},
	}[k]
}

// controlPlane returns a node that has one kind of root credential, and uses it as kubeadm does.
func controlPlane(name string, k nodestep.Kind, ca *x509.Certificate) *rotation.Node {
	root := pki.RootOfCA(ca)
	file := nodereport.File{Path: "/file", CAs: []certfacts.Certificate{certfacts.Of(ca, nil)}, Flags: []string{"etcd-cafile"}}
	switch k {
	case nodestep.FrontProxyCA:
		file.Flags = []string{"requestheader-client-ca-file"}
	case nodestep.AccountKey:
		root = pki.RootOfKey(ca.PublicKey)
		file = nodereport.File{Path: "/file", KeyIDs: []string{root.KeyID()}, Flags: []string{nodestep.LegacySigningKeyFlag}}
	default:
	}
	report := &nodereport.Report{
		Files:      []nodereport.File{file},
		StaticPods: []nodereport.Process{{Name: "kube-system/etcd"}},
		Roots:      map[string]nodereport.Root{string(k): {Key: root.Hash(), Public: root.DER()}},
	}
	return &rotation.Node{Fresh: true, Node: &inventory.Node{Name: name, ControlPlane: true, Report: report}}
}

func TestPresentRefusesWhatCouldNotBeFinished(t *testing.T) {
	ca, other := testcert.NewCA(t, "a").Certificate, testcert.NewCA(t, "b").Certificate
	addFlag := func(flag string) func(*nodereport.Report) {
		return func(r *nodereport.Report) { r.Files[0].Flags = append(r.Files[0].Flags, flag) }
	}
	for _, test := range []struct {
		kind  nodestep.Kind
		spoil func(*nodereport.Report)
		want  string
	}{
		{nodestep.EtcdCA, func(r *nodereport.Report) { r.Roots = nil }, "no RSA or ECDSA key in /etc/kubernetes/pki/etcd/ca.key"},
		{nodestep.EtcdCA, func(r *nodereport.Report) { r.StaticPods = nil }, "no static pod etcd"},
		{nodestep.EtcdCA, addFlag("client-ca-file"), "its --client-ca-file, /file, depends on the etcd CA too"},
		{nodestep.EtcdCA, func(r *nodereport.Report) { *r = *controlPlane("", nodestep.EtcdCA, other).Report }, "another key than the other"},
		{nodestep.FrontProxyCA, func(r *nodereport.Report) { r.Files[0].Flags = nil }, "no flag of its control plane uses"},
		{nodestep.FrontProxyCA, func(r *nodereport.Report) { r.CAKey = certfacts.Key(ca) }, "and its cluster CA have one key"},
		{nodestep.AccountKey, func(r *nodereport.Report) { r.CAKey = certfacts.Key(ca) }, "and its cluster CA have one key"},
		{nodestep.AccountKey, func(r *nodereport.Report) { r.Files[0].KeyIDs = nil }, "signs with another key than its API server"},
		{nodestep.AccountKey, addFlag(nodestep.VerifyingKeyFlag), "both signs and verifies"},
	} {
		nodes := []*rotation.Node{controlPlane("cp1", test.kind, ca), controlPlane("cp2", test.kind, ca)}
		present, err := rotationOf(test.kind).Present(t.Context(), nodes)
		expect.NoError(t, err)
		expect.Equal(t, "the key", present.Hash(), certfacts.Key(ca))
		test.spoil(nodes[1].Report)
		_, err = rotationOf(test.kind).Present(t.Context(), nodes)
		expect.Error(t, err, "cp2: ", test.want)
	}
}

func TestADriverThatWouldLockItselfOutIsRefused(t *testing.T) {
	key := testcert.NewCA(t, "a").Certificate
	r := rotationOf(nodestep.AccountKey)
	r.Common().Clients.OwnKey = pki.RootOfKey(key.PublicKey).KeyID()
	_, err := r.Present(t.Context(), []*rotation.Node{controlPlane("cp1", nodestep.AccountKey, key)})
	expect.Error(t, err, "would lock the driver out")
}

func TestWhatIsExternalIsRefusedByName(t *testing.T) {
	_, err := rotationOf(nodestep.EtcdCA).Check(t.Context(), &rotation.Kubeadm{ExternalEtcd: []string{"https://etcd.invalid"}})
	expect.Error(t, err, "etcd is external, at https://etcd.invalid", "--skip=etcd-ca")

	server := corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Args: []string{"--service-account-signing-endpoint", "/kms"}}}}}
	server.Labels = map[string]string{"component": "kube-apiserver"}
	_, err = rotationOf(nodestep.AccountKey).Check(t.Context(), &rotation.Kubeadm{Pods: []corev1.Pod{server}})
	expect.Error(t, err, "external signer", "/kms")
}

func withRecord(t *testing.T, k nodestep.Kind) kind.Rotation {
	r := rotationOf(k)
	r.Common().Record = &rotation.Record{ID: "abc", Old: testcert.NewCA(t, "old").PEM, New: testcert.NewCA(t, "new").PEM}
	return r
}

func TestEtcdAsksBelowThreeMembersAndHasOneTakeTheSnapshot(t *testing.T) {
	r, ca := withRecord(t, nodestep.EtcdCA), testcert.NewCA(t, "a").Certificate
	var nodes []*rotation.Node
	for members := 1; members <= 3; members++ {
		nodes = append(nodes, controlPlane(fmt.Sprint("cp", members), nodestep.EtcdCA, ca))
		question, err := r.Begin(t.Context(), nodes)
		expect.NoError(t, err)
		expect.Equal(t, "asks", question != "", members < 3)
	}
	plan, err := kind.Plan(r)
	expect.NoError(t, err)
	lacks := func() []string { return []string{plan[0].Lack(nodes[0]), plan[0].Lack(nodes[1])} }
	expect.Equal(t, "at first", lacks(), []string{"to write: " + nodestep.SnapshotDir + "/etcd-19700101-000000.db", ""})
	r.Common().Record.Reached = "trust"
	expect.Equal(t, "if the file is moved later", lacks(), []string{"", ""})
	question, _ := r.Begin(t.Context(), nodes[:2])
	expect.Equal(t, "asks in a later run, once a member is gone", question != "", true)
}

func TestAnUndoHasAGateOnlyWhereSomethingCouldBreak(t *testing.T) {
	for _, test := range []struct {
		kind          nodestep.Kind
		reached, want string
	}{
		{nodestep.EtcdCA, "snapshot", "trust sign drop finish? clean-up"},
		{nodestep.FrontProxyCA, "sign", "trust sign drop? drop finish? clean-up"},
		{nodestep.AccountKey, "trust", "trust sign reissue drop finish? clean-up"},
		{nodestep.AccountKey, "reissue", "trust sign reissue? reissue drop? drop finish? clean-up"},
		{nodestep.AccountKey, "drop", "trust switch? sign reissue? reissue drop? drop finish? clean-up"},
	} {
		r := withRecord(t, test.kind)
		r.Common().Record.Undoing, r.Common().Record.Reached = true, test.reached
		plan, err := kind.Plan(r)
		expect.NoError(t, err)
		var outline []string
		for _, phase := range plan {
			if phase.Gate != nil {
				outline = append(outline, phase.Gate.Name+"?")
				expect.Equal(t, "asks to drop the old", strings.Contains(phase.Gate.Question, "Drop the old"), false)
			}
			outline = append(outline, phase.Name())
		}
		expect.Equal(t, "from "+test.reached, strings.Join(outline, " "), test.want)
	}
}

func TestARestoredRecordIsBroughtUpToTheNodes(t *testing.T) {
	old := testcert.NewCA(t, "old").Certificate
	r := rotationOf(nodestep.EtcdCA)
	run := r.Common()
	var err error
	run.Dir, err = kind.OpenDir(t.TempDir(), run.Kind)
	expect.NoError(t, err)
	expect.NoError(t, r.Prepare(pki.RootOfCA(old), nil, time.Now()))
	next := run.Dir.New.Certificate
	for want, test := range map[string]struct {
		signer, alsoTrusted *x509.Certificate
		hasFiles            bool
	}{
		"trust true": {old, next, true}, "sign true": {next, old, true}, "drop true": {next, next, true},
		"snapshot false": {next, next, false},
	} {
		run.Record = run.Dir.Record()
		run.Record.Reached = "snapshot"
		node := controlPlane("cp1", run.Kind, test.signer)
		node.Report.Files[0].CAs = append(node.Report.Files[0].CAs, certfacts.Of(test.alsoTrusted, nil))
		if test.hasFiles {
			node.Report.Rotation = &nodereport.Rotation{IDs: []string{run.Record.ID}}
		}
		isUnderWay, err := kind.Reconcile(r, []*rotation.Node{node})
		expect.NoError(t, err)
		expect.Equal(t, "reached, and under way", fmt.Sprint(run.Record.Reached, " ", isUnderWay), want)
	}
}
