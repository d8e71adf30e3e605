package faults

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	// afterRestartLimit is promise 10's time after a restart of the API server.
	afterRestartLimit = time.Minute
	apps              = metav1.NamespaceDefault
)

// estate is a home and one target that has joined it by way of a link, with a credential of each kind.
// Promises 9 and 10 are judged by using those credentials.
type estate struct {
	t            *testing.T
	home, target *harness.Cluster
	link         *link
	daemon       *harness.Daemon
	logs         []*harness.Daemon
	// own is the target's Secret, and issued a request for a kubeconfig. requested asks for a token in the target.
	own, issued, requested *corev1.Secret
	// seen has every token that has been in place.
	seen []string
}

// TestCredentials strikes with one fault after another, since each takes two control planes.
func TestCredentials(t *testing.T) {
	t.Parallel()
	e := newEstate(t)
	for _, s := range []struct {
		name   string
		strike func()
	}{
		{"empty-tokens", e.emptyTokens},
		{"proxy-takes-no-token", e.proxyTakesNoToken},
		{"date-ahead", e.dateAhead},
		{"huge-ca", e.hugeCA},
		{"own-secret-deleted", e.ownSecretDeleted},
		{"signing-key-rotated", e.signingKeyRotated},
		{"reissued-and-restored", e.reissuedAndRestored},
		{"signing-key-swapped", e.signingKeySwapped},
	} {
		t.Log(s.name)
		s.strike()
		e.awaitWorking("after "+s.name, convergenceLimit)
	}
	var shown strings.Builder
	for _, d := range e.logs {
		shown.WriteString(d.Log(t))
	}
	events, err := e.home.Client.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	shown.WriteString(events.String())
	for _, token := range e.seen {
		if harness.Leaks(shown.String(), token) {
			t.Error("promise 5: a token is in a log or an Event")
		}
	}
}

func newEstate(t *testing.T) *estate {
	e := &estate{t: t, home: harness.StartCluster(t, harness.ClusterOptions{DisableAudit: true})}
	e.target = harness.StartCluster(t, harness.ClusterOptions{DisableAudit: true})
	e.link = newLink(t, e.target)
	e.own = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: fleetNamespace, Name: "edge"}}
	e.target.ServiceAccount(t, apps, "deployer")
	e.target.Consent(t, apps, "deployer", fleetNamespace+"/*")
	e.issued = e.home.PutSecret(t, harness.KubeconfigRequest(fleetNamespace, "flux", apps+"/deployer", fleetNamespace+"/edge"))
	e.requested = e.target.PutSecret(t, harness.RequestSecret(apps, "token", "deployer", "token"))
	e.join()
	e.start()
	e.awaitWorking("at first", convergenceLimit)
	return e
}

var estateControllers = []string{"--controllers=token-requestor,kubeconfig-issuer", "--token-requestor-namespaces=" + apps}

func (e *estate) join() {
	join := harness.StartProcess(e.t, harness.Binary(e.t), slices.Concat([]string{
		"join", "edge", "--namespace=" + fleetNamespace, "--issue-from=" + apps, "--server=" + e.link.url,
		"--kubeconfig=" + harness.Kubeconfig(e.t, e.home.Admin(e.t)),
		"--target-kubeconfig=" + harness.Kubeconfig(e.t, e.target.Admin(e.t)),
	}, estateControllers), nil)
	harness.Check(e.t, harness.Equal(join.Wait(e.t), 0))
}

// start replaces the daemon, so that only what is stored lets the next into the target.
func (e *estate) start() {
	if e.daemon != nil {
		harness.Check(e.t, harness.Equal(e.daemon.Stop(e.t), 0))
	}
	e.daemon = harness.StartDaemon(e.t, slices.Concat([]string{
		"-v=10", "--kubeconfig=" + harness.Kubeconfig(e.t, e.home.Admin(e.t)), "--leader-elect=false",
		"--fleet-namespaces=" + fleetNamespace, "--kubeconfig-issuer-namespaces=" + fleetNamespace,
	}, estateControllers)...)
	e.logs = append(e.logs, e.daemon)
	e.daemon.WaitUntilServing(e.t, e.own)
}

// tokens returns those of own, issued and requested. A token that is missing is empty.
func (e *estate) tokens() (tokens [3]string) {
	for i, request := range []*corev1.Secret{e.own, e.issued} {
		if config, err := harness.ConfigIn(e.home.CurrentSecret(e.t, request)); err == nil {
			tokens[i] = config.BearerToken
		}
	}
	tokens[2] = string(e.target.CurrentSecret(e.t, e.requested).Data["token"])
	for _, token := range tokens {
		if token != "" && !slices.Contains(e.seen, token) {
			e.seen = append(e.seen, token)
		}
	}
	return tokens
}

func (e *estate) works(token string) bool { return token != "" && e.target.WhoIs(e.t, token) != "" }

// awaitWorking waits until every stored token works, and the daemon counts all as fresh.
func (e *estate) awaitWorking(when string, limit time.Duration) {
	harness.EventuallyWithin(e.t, limit, "working credentials "+when, func() error {
		for i, token := range e.tokens() {
			if !e.works(token) {
				return fmt.Errorf("token %d does not work", i)
			}
		}
		metric := func(name string, labels ...string) float64 {
			value, _ := e.daemon.Metric(e.t.Context(), name, labels...) // A series that is absent counts as zero.
			return value
		}
		return errors.Join(
			harness.Equal(metric("credkeeper_fleet_target_up"), 1),
			harness.Equal(metric("credkeeper_kubeconfig_issuer_secrets", "state=fresh"), 2),
			harness.Equal(metric("credkeeper_token_requestor_secrets", "state=fresh"), 1),
		)
	})
}

func (e *estate) awaitAllReplaced(before [3]string, what string, limit time.Duration) {
	harness.EventuallyWithin(e.t, limit, what, func() error {
		for i, token := range e.tokens() {
			if token == before[i] {
				return fmt.Errorf("token %d is the same", i)
			}
		}
		return nil
	})
}

func (e *estate) makeDue() {
	const renewAt = "credkeeper.dev/token-renew-at"
	e.home.Annotate(e.t, e.own, renewAt, harness.In(0))
	e.home.Annotate(e.t, e.issued, renewAt, harness.In(0))
	e.target.Annotate(e.t, e.requested, renewAt, harness.In(0))
}

func (e *estate) awaitEvent(c *harness.Cluster, about *corev1.Secret, reason, text string) {
	harness.Eventually(e.t, reason+" with "+text, func() error {
		selector := metav1.ListOptions{FieldSelector: "reason=" + reason + ",involvedObject.name=" + about.Name}
		events, err := c.Client.CoreV1().Events(about.Namespace).List(e.t.Context(), selector)
		harness.Check(e.t, err)
		return harness.Equal(strings.Contains(events.String(), text), true)
	})
}

func (e *estate) emptyTokens() {
	before := e.tokens()
	defer e.link.intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !strings.HasSuffix(r.URL.Path, "/token") || r.Method != http.MethodPost {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, "{}")
	})()
	e.makeDue()
	e.awaitEvent(e.home, e.own, "TokenTrialFailed", "holds no token")
	e.awaitEvent(e.home, e.issued, "TokenTrialFailed", "holds no token")
	e.awaitEvent(e.target, e.requested, "TokenTrialFailed", "holds no token")
	if e.tokens() != before {
		e.t.Error("promise 9: a working token was replaced")
	}
}

// proxyTakesNoToken lets only the daemon's present token through, as Rancher's proxy does its own.
func (e *estate) proxyTakesNoToken() {
	before := e.tokens()
	e.start() // This daemon has no older token in use.
	defer e.link.intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Authorization") != "Bearer "+before[0] {
			http.Error(w, "must authenticate", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})()
	e.makeDue()
	e.awaitEvent(e.home, e.own, "TokenTrialFailed", "Rancher")
	e.awaitEvent(e.home, e.issued, "TokenTrialFailed", "Rancher")
	// Pods reach the API server itself, so a requested token is good by its signature.
	e.target.WaitForNewToken(e.t, e.requested, "token", before[2])
	if after := e.tokens(); after[0] != before[0] || after[1] != before[1] {
		e.t.Error("promise 9: a token was stored that its address does not take")
	}
}

func (e *estate) dateAhead() {
	before := e.tokens()
	defer e.link.intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if isWatch(r) {
			next.ServeHTTP(w, r)
			return
		}
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		w.Header().Set("Content-Type", reply.Header().Get("Content-Type"))
		w.Header().Set("Date", time.Now().Add(2*time.Hour).UTC().Format(http.TimeFormat))
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	})()
	e.makeDue()
	e.awaitAllReplaced(before, "renewals", convergenceLimit)
	// The token lasts for an hour.
	renewAt := e.target.CurrentSecret(e.t, e.requested).Annotations["credkeeper.dev/token-renew-at"]
	if renewAt > harness.In(51*time.Minute) {
		e.t.Errorf("promise 10: the renewal is put off until %s", renewAt)
	}
}

// hugeCA publishes the target's CA together with as much as the public roots.
func (e *estate) hugeCA() {
	bundle := e.target.CA.PEM
	for len(bundle) < 221_000 {
		bundle = slices.Concat(bundle, harness.NewCA(e.t, "public root").PEM)
	}
	publish := func(content []byte) {
		for _, namespace := range []string{kubeSystem, "credkeeper-edge"} {
			e.target.PutConfigMap(e.t, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: harness.RootCAConfigMap},
				Data:       map[string]string{"ca.crt": string(content)},
			})
		}
		e.home.WaitForKubeconfig(e.t, e.own, content)
		e.home.WaitForKubeconfig(e.t, e.issued, content)
	}
	publish(bundle)
	e.start()
	publish(e.target.CA.PEM)
}

// ownSecretDeleted deletes the target's Secret and restores it, many times, since the deletion races with the stop.
func (e *estate) ownSecretDeleted() {
	for range 10 {
		backup := e.home.CurrentSecret(e.t, e.own)
		namespace, name, _ := strings.Cut(backup.Annotations["credkeeper.dev/token-anchor"], "/")
		e.home.DeleteSecret(e.t, e.own)
		e.daemon.WaitForMetric(e.t, 0, fleetTargets)
		if !e.target.SecretExists(e.t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}) {
			e.t.Fatal("promise 9: the daemon has revoked its own way in")
		}
		backup.UID, backup.ResourceVersion = "", ""
		e.home.PutSecret(e.t, backup)
		harness.Eventually(e.t, "a token for the restored Secret", func() error {
			now := e.home.CurrentSecret(e.t, e.own).Annotations["credkeeper.dev/token-anchor"]
			return harness.Equal(now != namespace+"/"+name, true)
		})
		e.daemon.WaitUntilServing(e.t, e.own)
	}
}

func keyOf(token string) string {
	header, _, _ := strings.Cut(token, ".")
	decoded, _ := base64.RawURLEncoding.DecodeString(header) // A token that is no JWT has no key.
	return string(decoded)
}

func (e *estate) signingKeyRotated() {
	before, old, next := e.tokens(), e.target.SigningKey(e.t), harness.NewSigningKey(e.t)
	e.target.RestartWithKeys(e.t, next, old)
	harness.EventuallyWithin(e.t, afterRestartLimit, "promise 10: tokens from the new key", func() error {
		for i, token := range e.tokens() {
			if keyOf(token) == keyOf(before[i]) {
				return fmt.Errorf("token %d is from the old key", i)
			}
		}
		return nil
	})
	moved := e.tokens()
	e.target.RestartWithKeys(e.t, next)
	for i, token := range moved {
		if !e.works(token) || e.works(before[i]) {
			e.t.Errorf("promise 9: token %d has not come through the drop of the old key", i)
		}
	}
}

// reissuedAndRestored cures a leak, reissues once more, and then takes the target's etcd back to before the cure.
func (e *estate) reissuedAndRestored() {
	restore := e.target.BackUpEtcd(e.t)
	e.awaitWorking("after the backup", convergenceLimit)
	leaked := e.tokens()
	expectRevoked := func(when string) {
		harness.EventuallyWithin(e.t, revocationLimit, "promise 8: the leaked tokens' end "+when, func() error {
			return harness.Equal(e.works(leaked[0]) || e.works(leaked[1]), false)
		})
	}
	e.home.Annotate(e.t, e.own, "credkeeper.dev/reissue", "leak")
	e.home.Annotate(e.t, e.issued, "credkeeper.dev/reissue", "leak")
	expectRevoked("after the reissue")
	e.awaitWorking("after the reissue", convergenceLimit)
	reissued := e.tokens()
	e.home.Annotate(e.t, e.own, "credkeeper.dev/reissue", "again")
	harness.EventuallyWithin(e.t, revocationLimit, "the end of the first reissue's token", func() error {
		return harness.Equal(e.works(reissued[0]), false)
	})
	restore()
	expectRevoked("after the restore")
}

// signingKeySwapped replaces the key in one step, which voids the daemon's own token too.
func (e *estate) signingKeySwapped() {
	e.target.RestartWithKeys(e.t, harness.NewSigningKey(e.t))
	e.awaitEvent(e.home, e.own, "TargetUnreachable", "credkeeper join")
	e.daemon.WaitForMetric(e.t, 0, "credkeeper_fleet_target_up")
	e.daemon.WaitForMetric(e.t, 0, "credkeeper_kubeconfig_issuer_secrets", "state=fresh")
	e.join()
	e.awaitWorking("within promise 10's minute of the join", afterRestartLimit)
}
