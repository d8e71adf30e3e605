package check

import (
	"encoding/base64"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/nodereport"
	"github.com/credkeeper/credkeeper/internal/nodestep"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

var deployer = &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "deployer"}}

// runForKey has a cluster that accepts the keys "old" and "new", and asks whether the old can be dropped.
func runForKey(t *testing.T, test func(*testing.T, *fixture)) {
	run(t, func(t *testing.T, f *fixture) {
		f.question.Kind, f.question.Before, f.question.NewCA, f.question.NewKey = nodestep.AccountKey, Drop, nil, "new"
		f.question.Ignore = []string{"jwks-settle"} // The fake has no metrics, so that is left to test/e2e.
		f.Put(deployer)
		f.switchKeys()
		test(t, f)
	})
}

func (f *fixture) switchKeys() {
	time.Sleep(time.Minute)
	f.SetKeys("new", "old", "new")
	f.question.SwitchedAt = time.Now()
	time.Sleep(time.Minute)
}

// token returns a token of the deployer, which lasts for a day.
func (f *fixture) token(keyID, id string) string {
	part := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) + "." }
	return part(`{"kid": "`+keyID+`"}`) + part(fmt.Sprintf(
		`{"jti": %q, "exp": %d, "kubernetes.io": {"namespace": "a", "serviceaccount": {"name": "deployer", "uid": %q}}}`,
		id, time.Now().Add(24*time.Hour).Unix(), fakeapi.Get(f.Server, deployer).UID))
}

const server = "the API server at fake.invalid"

func TestKeysAndSignersAtEachStep(t *testing.T) {
	runForKey(t, func(t *testing.T, f *fixture) {
		f.question.Before = Switch
		f.SetKeys("old", "old")
		f.expect("keys blocked: " + server)
		f.SetKeys("old", "old", "new")
		f.expect()
		expect.Equal(t, "tokens requested before the switch", len(f.Requests("serviceaccounts/token", "create")), 0)

		f.question.Before = Reissue
		f.expect("signers blocked: " + server)
		f.SetKeys("new", "old", "new", "partner")
		f.expect()

		f.question.Before = Finish
		f.expectText(f.expect("keys blocked: "+server), "keys", "still accepts the key old", "remove")
		f.SetKeys("new", "new", "partner")
		f.expect("keys blocked: " + server)
		f.question.OldKey = "old"
		f.expect()
	})
}

func TestKeysThatCannotBeReadMakeNoTokenSafe(t *testing.T) {
	runForKey(t, func(t *testing.T, f *fixture) {
		f.SetKeys("")
		f.question.Ignore = []string{"keys", "signers"}
		f.expect("pod-tokens unknown: pod-tokens", "legacy-secrets unknown: legacy-secrets", "stored-tokens unknown: stored-tokens")
	})
}

func TestStoredTokensOfTheOldKey(t *testing.T) {
	runForKey(t, func(t *testing.T, f *fixture) {
		legacy := func(name, token string) *corev1.Secret {
			made := secret(name, "token", token)
			made.Type = corev1.SecretTypeServiceAccountToken
			return made
		}
		f.Put(secret("expired", "token", f.token("old", "1")))
		time.Sleep(25 * time.Hour)
		f.Put(legacy("legacy-old", f.token("old", "")), legacy("legacy-new", f.token("new", "")), legacy("unfilled", ""),
			legacy("legacy-dead", f.token("gone", "")), secret("new", "token", f.token("new", "2")),
			secret("old", "token", f.token("old", "3")), secret("elsewhere", "token", f.token("foreign", "4")),
			written("a", "script", map[string]string{"run.sh": "curl -H 'Authorization: Bearer " + f.token("old", "5") + "'"}))
		report := f.expect("legacy-secrets blocked: a/legacy-old a/unfilled", "stored-tokens blocked: a/old, token a/script (ConfigMap), run.sh")
		for _, result := range report.Checks {
			for _, item := range result.Items {
				expect.Equal(t, "can be refilled: "+item.Name, item.Refill != nil, result.Name == "legacy-secrets")
			}
		}
		expect.Unreachable(t, report, "eyJ")
	})
}

func withToken(pod *corev1.Pod) {
	pod.Spec.NodeName = "w1"
	pod.Spec.Volumes[0].Projected.Sources[0] = corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{}}
}

func rereadingToken(pod *corev1.Pod) {
	withToken(pod)
	pod.Annotations[reloadsToken] = "true"
}

// reportTokens has w1 report that its kubelet has just started, and has given its pods tokens from a key.
func (f *fixture) reportTokens(keyID string) {
	report := f.report("w1", f.old.PEM, f.old)
	report.PodTokens = []nodereport.PodTokens{{KeyID: keyID, Pods: 1, Changed: time.Now()}}
	f.Put(f.reporting(report))
}

func TestPodsThatMayHoldAnOldToken(t *testing.T) {
	runForKey(t, func(t *testing.T, f *fixture) {
		mounting := func(name string) func(*corev1.Pod) {
			return func(pod *corev1.Pod) {
				pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}
			}
		}
		f.Put(runningPod("reads-once", withToken), runningPod("restarted", withToken), runningPod("rereads", rereadingToken),
			runningPod("no-token", func(*corev1.Pod) {}), runningPod("from-secret", mounting("stored")),
			runningPod("rereads-only-its-ca", func(pod *corev1.Pod) {
				withToken(pod)
				pod.Annotations[reloadsCA] = "true"
			}))
		f.switchKeys()
		f.Put(secret("stored", "token", f.token("new", "1")), runningPod("restarted", withToken), runningPod("new", withToken))
		f.reportTokens("new")
		time.Sleep(time.Minute)
		f.Put(runningPod("new-from-secret", mounting("stored")))
		f.expect("pods blocked: a/pod/from-secret a/pod/reads-once a/pod/rereads-only-its-ca a/pod/restarted")
	})
}

func TestAPodThatRereadsNeedsEvidenceOfItsNewToken(t *testing.T) {
	runForKey(t, func(t *testing.T, f *fixture) {
		f.Put(runningPod("rereads", rereadingToken))
		f.reportTokens("new")
		f.switchKeys()
		f.expectText(f.expect("pod-tokens unknown: w1"), "pod-tokens", "since the switch", "wait 52m")
		f.Put(f.reporting(f.report("w1", f.old.PEM, f.old)))
		f.expect("pod-tokens unknown: w1")
		f.reportTokens("old")
		time.Sleep(time.Minute)
		f.expect("pod-tokens blocked: w1")
		f.reportTokens("new")
		f.expect("settle blocked: w1")
		time.Sleep(time.Minute)
		f.expect()

		// Without a report, only a kubelet that is up renews them in time.
		f.Put(node("w1", ""))
		time.Sleep(time.Hour)
		f.expect()
		f.Put(down(node("w1", "")))
		f.expect("pod-tokens unknown: w1")
		f.question.ExceptDownNodes = true
		f.expect()
	})
}

func TestCallersWhoseTokensAreOlderThanTheSwitch(t *testing.T) {
	runForKey(t, func(t *testing.T, f *fixture) {
		const user = "system:serviceaccount:a:deployer"
		log := &auditLog{f: f}
		call := func(id, address string) {
			log.add(user, `{"authentication.kubernetes.io/credential-id": ["JTI=`+id+`"]}`, address)
		}
		for id, address := range map[string]string{"1": "nightly", "2": "busy", "3": "renewed", "4": "ci", "5": "ci", "6": "stored", "9": "proxy"} {
			call(id, address)
		}
		log.add(user, "{}", "no-jti")
		log.agent = "kube-controller-manager/v1"
		call("7", "kcm")
		log.agent = ""
		f.switchKeys()
		call("2", "busy")
		call("8", "renewed")
		for _, id := range []string{"10", "9", "10"} {
			call(id, "proxy")
		}
		f.Put(secret("stored", "token", f.token("new", "6")))
		report := f.expect(fmt.Sprintf("callers blocked: %[1]s at busy %[1]s at nightly %[1]s at no-jti %[1]s at proxy", user))
		f.expectWarning(report, user+" at ci has not called since the switch")

		log.lines = ""
		call("2", "busy")
		f.expect("callers unknown: --audit-log")
	})
}
