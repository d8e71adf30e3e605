package check

import (
	"context"
	"encoding/base64"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/internal/bundle"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// fixture has had the old CA in kube-system and "a" for an hour. The fake has no TLS or discovery, so two checks are left to test/e2e.
type fixture struct {
	*fakeapi.Server
	t        *testing.T
	old, new *testcert.Pair
	clients  Clients
	question Question
}

func run(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Server: fakeapi.New(), t: t, old: testcert.NewCA(t, "old"), new: testcert.NewCA(t, "new")}
		c, err := cluster.New(f.Config(), cluster.Options{})
		expect.NoError(t, err)
		f.clients = Clients{Cluster: c, Core: corev1client.NewForConfigOrDie(c.Config("test")), Metadata: metadata.NewForConfigOrDie(c.Config("test"))}
		f.question = Question{Before: Switch, NewCA: bundle.Read(f.new.PEM), Settle: 2 * time.Minute, Ignore: []string{"trust-bundles", "api-servers"}}
		f.publish(f.old.PEM, "kube-system", "a")
		time.Sleep(time.Hour)
		test(t, f)
	})
}

func (f *fixture) both() string { return f.old.PEM + f.new.PEM }

func written(namespace, name string, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Data: data, ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, ManagedFields: []metav1.ManagedFieldsEntry{{Time: new(metav1.Now())}},
	}}
}

func (f *fixture) publish(content string, namespaces ...string) {
	for _, name := range namespaces {
		f.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, written(name, bundle.ConfigMapName, map[string]string{"ca.crt": content}))
	}
}

func kubeconfigWith(ca string) string {
	return `{"clusters": [{"name": "c", "cluster": {"certificate-authority-data": "` + base64.StdEncoding.EncodeToString([]byte(ca)) + `"}}]}`
}

// expect checks which checks are not safe, each as "name status: offenders".
func (f *fixture) expect(want ...string) Report {
	f.t.Helper()
	report := Check(f.t.Context(), f.clients, f.question)
	var got []string
	for _, check := range report.Checks {
		if line := check.Name + " " + string(check.Status) + ":"; check.Status != OK && check.Status != Ignored {
			for _, item := range check.Items {
				line += " " + item.Name
			}
			got = append(got, line)
		}
	}
	expect.Equal(f.t, "checks", got, want)
	expect.Equal(f.t, "safe", report.Safe, len(want) == 0)
	return report
}

func TestNamespacesMustHaveTheCAAndSettle(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publish(f.both(), "kube-system")
		f.expect("namespaces blocked: a", "settle blocked: kube-system")
		time.Sleep(time.Minute)
		f.publish(f.both(), "a")
		time.Sleep(119 * time.Second)
		f.expect("settle blocked: a")
		time.Sleep(2 * time.Second)
		f.publish(f.both(), "born-with-it")
		f.expect()

		replaced := written("a", bundle.ConfigMapName, map[string]string{"ca.crt": f.both()})
		f.Remove(replaced)
		f.Put(replaced)
		f.expect("settle blocked: a")
		replaced.ManagedFields = nil
		f.Put(replaced)
		f.expect("settle unknown: a")
	})
}

func runningPod(name string, change func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "main", VolumeMounts: []corev1.VolumeMount{{Name: "access"}}}},
			Volumes: []corev1.Volume{{Name: "access", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
				{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: bundle.ConfigMapName}}},
			}}}}},
		},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{Name: "main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}},
		}},
	}
	change(pod)
	return pod
}

func ownedBy(kind, name string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Labels = map[string]string{"pod-template-hash": "abc"}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, Controller: new(true)}}
	}
}

func TestPodsThatStartedTooEarlyAreGroupedByOwner(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		plain := func(*corev1.Pod) {}
		f.Put(
			runningPod("web-1", ownedBy("ReplicaSet", "web-abc")), runningPod("web-2", ownedBy("ReplicaSet", "web-abc")),
			runningPod("db-0", ownedBy("StatefulSet", "db")), runningPod("odd-owner", ownedBy("DaemonSet", "x; echo")),
			runningPod("job-1", ownedBy("Job", "job")), runningPod("job-2", ownedBy("Job", "job")),
			runningPod("annotated", func(p *corev1.Pod) { p.Annotations[reloadsCA] = "True" }),
			runningPod("sub-path", func(p *corev1.Pod) {
				p.Annotations[reloadsCA], p.Spec.Containers[0].VolumeMounts[0].SubPath = "true", "ca.crt"
			}),
			runningPod("no-mount", func(p *corev1.Pod) { p.Spec.Containers[0].VolumeMounts = nil }),
			runningPod("waiting", func(p *corev1.Pod) { p.Status.ContainerStatuses[0].State.Running = nil }),
			runningPod("restarted-early", plain), runningPod("restarted-late", plain),
		)
		f.publish(f.both(), "kube-system", "a")
		time.Sleep(5 * time.Second)
		f.Put(runningPod("created-after", plain), runningPod("restarted-early", plain))
		time.Sleep(2 * time.Minute)
		f.Put(runningPod("restarted-late", plain))

		pods := f.expect("pods blocked: a/deployment/web a/job/job a/pod/odd-owner a/pod/restarted-early a/pod/sub-path a/statefulset/db").Checks[2]
		expect.Equal(t, "fix", pods.Items[0].Fix, "kubectl --namespace a rollout restart deployment/web")
		expect.Equal(t, "fix", pods.Items[1].Fix, "kubectl --namespace a delete pod job-1 job-2")
		expect.Equal(t, "count", strings.HasPrefix(pods.Items[0].Problem, "2 of its pods"), true)
	})
}

func TestNodesThatAreOlderThanTheChangeNeedTheAnnotation(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		node := func(name, trusts string) *corev1.Node {
			return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{trustsCA: trusts}}}
		}
		oldSum, newSum := bundle.Fingerprint(f.old.Certificate), bundle.Fingerprint(f.new.Certificate)
		f.Put(node("plain", ""), node("old", oldSum), node("both", oldSum+", "+strings.ToUpper(newSum)), node("file", bundle.DigestOf(f.new.PEM).String()))
		f.publish(f.both(), "kube-system", "a")
		f.Put(written("kube-public", "cluster-info", map[string]string{"kubeconfig": kubeconfigWith(f.old.PEM)}))
		time.Sleep(time.Hour)
		f.Put(node("joined-with-the-old", ""))
		f.expect("nodes blocked: joined-with-the-old old plain", "cluster-info blocked: kube-public/cluster-info")

		f.Put(written("kube-public", "cluster-info", map[string]string{"kubeconfig": kubeconfigWith(f.both())}))
		time.Sleep(time.Hour)
		f.Put(node("joined-with-both", ""))
		f.expect("nodes blocked: joined-with-the-old old plain")
	})
}

func TestFinishAllowsNoOtherCA(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		other := testcert.NewCA(t, "unrelated").PEM
		f.publish(f.new.PEM+other, "kube-system", "a")
		f.Put(
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "legacy"}, Type: corev1.SecretTypeServiceAccountToken, Data: map[string][]byte{"ca.crt": []byte(f.both())}},
			written("kube-system", "extension-apiserver-authentication", map[string]string{"client-ca-file": f.both(), "requestheader-client-ca-file": other}),
		)
		path := testcert.File(t, kubeconfigWith(f.both()))
		f.question.KubeconfigFiles = []string{path}
		time.Sleep(time.Hour)
		f.expect()

		stillOld := []string{
			"legacy-secrets blocked: a/legacy", "kubeconfig-files blocked: " + path,
			"extension-apiserver-authentication blocked: kube-system/extension-apiserver-authentication, client-ca-file",
		}
		f.question.Before = Finish
		f.expect(append([]string{"namespaces blocked: a kube-system"}, stillOld...)...)
		f.question.OldCA = bundle.Read(f.old.PEM)
		f.expect(stillOld...)
	})
}

func TestWhatCannotBeReadIsNotSafeUnlessIgnored(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publish(f.both(), "kube-system", "a")
		time.Sleep(time.Hour)
		f.Fail("list", "secrets", apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no")))
		f.question.KubeconfigFiles = []string{"absent"}
		f.expect("legacy-secrets unknown: legacy-secrets", "kubeconfig-files unknown: absent", "issued-kubeconfigs unknown: issued-kubeconfigs")
		f.question.Ignore = append(f.question.Ignore, "legacy-secrets", "kubeconfig-files", "issued-kubeconfigs")
		f.expect()
	})
}

func TestIssuedKubeconfigsMustTrustTheNewCA(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.publish(f.both(), "kube-system", "a")
		time.Sleep(time.Hour)
		f.clients.ReadAtHome = func(ctx context.Context, name cache.ObjectName) (*corev1.Secret, error) {
			return f.clients.Core.Secrets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		}
		issue := func(format, ca string) *corev1.Secret {
			a := issued.Anchor{Home: "home", Request: cache.NewObjectName("gitops", format), Account: cache.NewObjectName("a", "deployer")}
			request := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
				Namespace: "gitops", Name: format, Annotations: map[string]string{issued.FormatAnnotation: format, issued.AnchorAnnotation: a.Name().String()},
			}}
			expect.NoError(t, issued.LayoutOf(request).Put(request, issued.Credential{Name: "edge", Server: "https://edge.invalid", CA: ca, Token: "token"}))
			f.Put(a.Secret(), request)
			return request
		}
		issue("argocd", f.old.PEM)
		issue("kubeconfig", f.old.PEM)
		f.expect("issued-kubeconfigs blocked: gitops/argocd gitops/kubeconfig")
		issue("argocd", f.both())
		atAnotherHome := issue("kubeconfig", f.both())
		f.expect()
		f.Remove(atAnotherHome)
		f.expect("issued-kubeconfigs unknown: gitops/kubeconfig")
	})
}
