package check

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/inventory"
	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestANodeWithoutAReportNeedsTheAnnotation(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		oldSum, newSum := bundle.Fingerprint(f.old.Certificate), bundle.Fingerprint(f.new.Certificate)
		f.Put(node("plain", ""), node("old", oldSum), node("both", oldSum+", "+strings.ToUpper(newSum)),
			node("file", bundle.DigestOf(f.new.PEM).String()))
		f.publishBoth()
		f.expect("nodes blocked: old plain")
	})
}

func TestANewNodePassesOnlyIfTheProviderManagesIt(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		f.Put(node("new", ""))
		f.expectText(f.expect("nodes unknown: new"), "nodes", "has no report", "--provider-managed-nodes")
		f.question.ProviderManagedNodes = true
		f.expect()

		annotated := node("annotated", bundle.Fingerprint(f.old.Certificate))
		reported := f.reporting(f.report("reported", f.old.PEM, f.old))
		f.Put(annotated, reported)
		f.expect("nodes blocked: annotated reported")
		f.Remove(annotated)
		f.Remove(reported)

		f.publish(f.new.PEM, "kube-system", "a")
		time.Sleep(time.Hour)
		f.question.Before = Finish
		f.expect()
	})
}

func TestAProvidersNodeMustHaveJoinedWithTheNewCA(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.question.ProviderManagedNodes = true
		f.Put(written("kube-public", "cluster-info", map[string]string{"kubeconfig": kubeconfigWith(f.old.PEM)}))
		f.publishBoth()
		f.Put(node("joined-with-the-old", ""))
		f.expect("nodes blocked: joined-with-the-old", "cluster-info blocked: kube-public/cluster-info")

		f.Put(written("kube-public", "cluster-info", map[string]string{"kubeconfig": kubeconfigWith(f.both())}))
		time.Sleep(time.Hour)
		f.Put(node("joined-with-both", ""))
		f.expect("nodes blocked: joined-with-the-old")
	})
}

func TestAReportDecidesUntilItIsTooOld(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.Put(node("w1", ""))
		f.publishBoth()
		vouchedFor := f.reporting(f.report("w1", f.old.PEM, f.old))
		vouchedFor.Annotations[inventory.TrustsCAAnnotation] = bundle.Fingerprint(f.new.Certificate)
		f.Put(down(vouchedFor))
		f.expectText(f.expect("nodes blocked: w1"), "nodes",
			"lacks the new CA in /kubelet.conf, /ca.crt (reported 0s ago), and w1 is down", "bring the node back")

		report := f.report("w1", f.both(), f.old)
		report.Kubelet.Stale = []string{"/kubelet.conf"}
		f.Put(f.reporting(report))
		f.expectText(f.expect("nodes blocked: w1"), "nodes", "its kubelet started before", "restart its kubelet")

		report.Kubelet.Stale = nil
		report.Unreadable = []nodereport.Failure{{Path: "/admin.conf", Reason: "no kubeconfig"}}
		f.Put(f.reporting(report))
		f.expect("nodes unknown: w1")

		report.Unreadable = nil
		foreign := factsOf([]*x509.Certificate{testcert.NewCA(t, "other").Certificate})
		report.Files = append(report.Files, nodereport.File{Path: "/other.conf", Role: nodereport.Kubeconfig, CAs: foreign})
		f.Put(f.reporting(report))
		f.expect()

		time.Sleep(25 * time.Hour)
		f.expectText(f.expect("nodes blocked: w1"), "nodes", "--max-report-age", "node report --publish")
	})
}

func TestAStaticPodMustHaveStartedSinceItsFilesChanged(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publishBoth()
		report := f.report("cp1", f.both(), f.old)
		report.Files = append(report.Files, nodereport.File{Path: "/sa.pub", Role: nodereport.ServiceAccountKey})
		report.StaticPods = []nodereport.Process{
			{Name: "kube-system/kube-vip", Stale: []string{"/kubelet.conf"}},
			{Name: "kube-system/unconcerned", Stale: []string{"/sa.pub"}},
		}
		mirror := func(name string) *corev1.Pod {
			return runningPod(name+"-cp2", func(pod *corev1.Pod) {
				mounting(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/etc/kubernetes/admin.conf"}})(pod)
				onNode("cp2")(pod)
				pod.Annotations[corev1.MirrorPodAnnotationKey] = "hash"
			})
		}
		f.Put(node("cp2", bundle.Fingerprint(f.new.Certificate)), mirror("kube-vip"), mirror("kube-scheduler"))
		f.expect("static-pods unknown: cp2/kube-vip")
		f.Put(f.reporting(report))
		f.expect("static-pods blocked: cp1/kube-vip cp2/kube-vip")
	})
}

func TestNodesThatAreDownMayBeExcepted(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.Put(runningPod("on-w1", onNode("w1")))
		f.publishBoth()
		f.verifyClientsBy(f.both())
		behind := f.reporting(f.report("w1", f.old.PEM, f.old))
		f.Put(down(behind.DeepCopy()))
		f.question.Before = Drop
		blocked := []string{"pods blocked: a/pod/on-w1", "nodes blocked: w1", "client-certificates blocked: w1, /client.pem"}
		f.expect(blocked...)
		f.question.ExceptDownNodes = true
		f.expect()
		f.Put(behind)
		f.expect(blocked...)
	})
}
