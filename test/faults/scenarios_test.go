package faults

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

// scenario strikes with one fault, sees it take effect, and lifts it.
type scenario struct {
	name   string
	strike func(*world)
}

func scenarios() []scenario {
	return []scenario{
		{"api-server-away", (*world).apiServerAway},
		{"etcd-restarted", (*world).etcdRestarted},
		{"etcd-restored", (*world).etcdRestored},
		{"watches-expired", (*world).watchesExpired},
		{"silent-link", (*world).silentLink},
		{"error-bursts", (*world).errorBursts},
		{"lost-replies", (*world).lostReplies},
		{"extended-during-delete", (*world).extendedDuringDelete},
		{"leader-killed", (*world).leaderKilled},
		{"leader-frozen", (*world).leaderFrozen},
		{"upgrade-and-rollback", (*world).upgradeAndRollback},
		{"permissions-removed", (*world).permissionsRemoved},
		{"credentials-rotated", (*world).credentialsRotated},
		{"clock-ahead", (*world).clockAhead},
		{"bad-files", (*world).badFiles},
		{"prometheus-misbehaves", (*world).prometheusMisbehaves},
		{"watches-cut", (*world).watchesCut},
		{"lists-cut", (*world).listsCut},
		{"webhook-hangs", (*world).webhookHangs},
		{"pruner", (*world).pruner},
		{"namespaces-refuse", (*world).namespacesRefuse},
	}
}

func (w *world) startRollout() {
	w.rotate(w.replicas[:]...)
	w.awaitRollout()
}

// outlastLease waits until no replica has led for so long that the Lease must have expired.
func (w *world) outlastLease() {
	lastLed := time.Now()
	harness.Eventually(w.t, "the Lease to expire", func() error {
		if w.replicas[0].leads() || w.replicas[1].leads() {
			lastLed = time.Now()
		}
		return harness.AtLeast(time.Since(lastLed).Seconds(), (leaseDuration - renewDeadline + time.Second).Seconds())
	})
}

func (w *world) apiServerAway() {
	w.startRollout()
	w.APIServer.Kill(w.t)
	w.outlastLease()
	w.each(func(r *replica) { r.awaitUnready("keeps failing") })
	w.APIServer.Start(w.t)
}

func (w *world) etcdRestarted() {
	w.startRollout()
	w.Etcd.Kill(w.t)
	w.outlastLease()
	w.Etcd.Start(w.t)
}

func (w *world) etcdRestored() {
	restore := w.BackUpEtcd(w.t)
	w.startRollout()
	// The old revision must lie well behind the one that the replicas have seen.
	for i := range 300 {
		w.PutConfigMap(w.t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: kubeSystem, Name: fmt.Sprint("filler-", i)}})
	}
	w.rotate(w.replicas[:]...)
	w.awaitTenants()
	restore()
}

// failing has fail answer the requests that pick chooses, until it has done so count times.
func (w *world) failing(count int, pick func(*http.Request) bool, fail harness.Interceptor, begun func()) {
	var failed atomic.Int64
	defer w.link.intercept(func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		if !pick(r) {
			next.ServeHTTP(reply, r)
			return
		}
		failed.Add(1)
		fail(reply, r, next)
	})()
	begun()
	harness.Eventually(w.t, "the fault to strike", func() error { return harness.AtLeast(int(failed.Load()), count) })
}

func answering(status *apierrors.StatusError) harness.Interceptor {
	status.ErrStatus.APIVersion, status.ErrStatus.Kind = "v1", "Status"
	return func(reply http.ResponseWriter, _ *http.Request, _ http.Handler) {
		reply.Header().Set("Content-Type", "application/json")
		if apierrors.IsTooManyRequests(status) {
			reply.Header().Set("Retry-After", "1")
		}
		reply.WriteHeader(int(status.ErrStatus.Code))
		_ = json.NewEncoder(reply).Encode(status.ErrStatus)
	}
}

func (w *world) watchesExpired() {
	w.failing(40, isWatch, answering(apierrors.NewResourceExpired("too old")), func() {
		w.link.breakWatches()
		w.rotate(w.replicas[:]...)
	})
}

func (w *world) silentLink() {
	w.startRollout()
	defer w.link.silence()()
	w.outlastLease()
	w.each(func(r *replica) { r.awaitUnready("keeps failing") })
}

func (w *world) errorBursts() {
	hang := func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		select {
		case <-r.Context().Done():
		case <-time.After(3 * time.Second):
		}
		panic(http.ErrAbortHandler)
	}
	for _, fail := range []harness.Interceptor{
		answering(apierrors.NewTooManyRequests("busy", 1)), answering(apierrors.NewInternalError(errors.New("broken"))), hang,
	} {
		w.startRollout()
		w.failing(20, func(*http.Request) bool { return true }, fail, w.link.breakWatches)
	}
}

func (w *world) lostReplies() {
	w.failing(40, func(r *http.Request) bool { return r.Method != http.MethodGet }, func(_ http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}, w.startRollout)
}

func (w *world) extendedDuringDelete() {
	w.failing(3, func(r *http.Request) bool { return r.Method == http.MethodDelete }, func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		_ = extend(r.Context(), w.Client, path.Base(r.URL.Path), time.Hour) // The churn may have deleted it.
		next.ServeHTTP(reply, r)
	}, func() {
		for range 3 {
			w.PutSecret(w.t, newToken(time.Second))
		}
	})
}

func (w *world) leaderKilled() {
	leader, standby := w.roles()
	w.startRollout()
	leader.Kill()
	standby.awaitLeading(true)
	leader.start()
}

func (w *world) leaderFrozen() {
	leader, standby := w.roles()
	w.startRollout()
	leader.Signal(w.t, syscall.SIGSTOP)
	w.rotate(standby)
	w.awaitTenants()
	leader.Signal(w.t, syscall.SIGCONT)
	leader.awaitLeading(false)
	harness.ReplaceFile(w.t, leader.bundleFile, w.bundle)
}

func (w *world) upgradeAndRollback() {
	previous := w.bundle
	for _, w.bundle = range [][]byte{w.newBundle(), previous} {
		// The leader goes first, so that the replica with the other bundle leads in between.
		leader, standby := w.roles()
		for _, r := range []*replica{leader, standby} {
			harness.Check(w.t, harness.Equal(r.Stop(w.t), 0))
			harness.ReplaceFile(w.t, r.bundleFile, w.bundle)
			r.start()
			w.roles()
		}
		w.awaitRollout()
	}
}

func (w *world) permissionsRemoved() {
	w.startRollout()
	w.setPermissions(nil)
	w.outlastLease()
	w.link.breakWatches() // An open watch is not authorized again.
	w.each(func(r *replica) { r.awaitUnready(`cannot list resource "configmaps"`) })
	w.setPermissions(permissions())
}

func (w *world) credentialsRotated() {
	w.roles()
	w.each(func(r *replica) {
		// A new account of the same name voids the old one's tokens.
		harness.Check(w.t, w.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Delete(w.t.Context(), r.name, metav1.DeleteOptions{}))
	})
	w.outlastLease()
	w.each((*replica).issueCredentials)
	w.rotate(w.replicas[:]...)
}

// clockAhead sets the server's Date back, which to a replica is the same as its own clock being ahead.
func (w *world) clockAhead() {
	const skew = 10 * time.Minute
	leader, _ := w.roles()
	defer w.link.intercept(func(reply http.ResponseWriter, r *http.Request, next http.Handler) {
		skewed := *next.(*httputil.ReverseProxy)
		skewed.ModifyResponse = func(response *http.Response) error {
			response.Header.Set("Date", time.Now().Add(-skew).UTC().Format(http.TimeFormat))
			return nil
		}
		skewed.ServeHTTP(reply, r)
	})()
	leader.WaitForMetricAtLeast(w.t, skew.Seconds()-1, "credkeeper_clock_skew_seconds", "connection=target")
	good, expired := w.PutSecret(w.t, newToken(time.Second)), w.PutSecret(w.t, newToken(3*time.Second-skew))
	w.WaitForDeletion(w.t, expired)
	if !w.SecretExists(w.t, good) {
		w.t.Error("promise 1: a token was deleted by the replica's clock, ten minutes before the server's reached its expiry")
	}
}

func (w *world) badFiles() {
	certificate, key := w.CA.Issue(w.t)
	w.secrets = append(w.secrets, strings.Split(string(key), "\n")[1])
	for _, content := range [][]byte{{}, w.bundle[:len(w.bundle)-100], slices.Concat(w.bundle, certificate, key)} {
		for failing, content := range [][]byte{w.bundle, content} {
			w.each(func(r *replica) { harness.ReplaceFile(w.t, r.bundleFile, content) })
			w.each(func(r *replica) {
				r.WaitForMetric(w.t, float64(failing), "credkeeper_file_reload_failing", "file=root-ca")
			})
		}
		w.WaitForRootCA(w.t, w.Namespace(w.t), w.bundle)
	}
	w.rotate(w.replicas[:]...)
}

func (w *world) prometheusMisbehaves() {
	await := func(status string) {
		w.each(func(r *replica) { r.WaitForMetric(w.t, 1, "credkeeper_prometheus_token_status", "status="+status) })
	}
	hang := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	reset := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	garbage := func(reply http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(reply, "\x00<html>", r.Header) }
	for _, fault := range []http.HandlerFunc{hang, reset, garbage} {
		await("accepted")
		w.prometheus.fault.Store(&fault)
		await("unreachable")
		w.prometheus.fault.Store(nil)
	}
}
