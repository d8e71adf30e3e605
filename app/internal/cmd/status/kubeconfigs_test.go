package status

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

func TestAKubeconfigIsFreshOnlyOnTheTargetsEvidence(t *testing.T) {
	api, cluster := clitest.NewFake(t)
	now := time.Now()
	at := func(hours int) string { return now.Add(time.Duration(hours) * time.Hour).Format(time.RFC3339) }
	type objects struct {
		request, anchor *corev1.Secret
		account         *corev1.ServiceAccount
	}
	for name, change := range map[string]func(objects){
		"fresh":        func(objects) {},
		"overdue":      func(o objects) { o.request.Annotations[tokenrequest.RenewAtAnnotation] = at(-1) },
		"expired":      func(o objects) { o.request.Annotations[tokenrequest.ExpiresAtAnnotation] = at(-1) },
		"no-anchor":    func(o objects) { o.anchor.Name = "other" },
		"no-account":   func(o objects) { o.account.Name = "other" },
		"no-consent":   func(o objects) { o.account.Annotations = nil },
		"unfilled":     func(o objects) { o.request.Annotations = nil },
		"no-expiry":    func(o objects) { delete(o.request.Annotations, tokenrequest.ExpiresAtAnnotation) },
		"other-target": func(o objects) { o.request.Annotations[issued.TargetAnnotation] = "fleet/edge" },
	} {
		anchor := issued.Anchor{Request: cache.NewObjectName("team", name), Account: cache.NewObjectName("apps", name)}
		o := objects{
			anchor: anchor.Secret(),
			account: &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
				Namespace: "apps", Name: name, Annotations: map[string]string{issued.ConsentAnnotation: "team/*"},
			}},
			request: &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
				Namespace: "team", Name: name, Labels: map[string]string{issued.RequestLabel: "true"},
				Annotations: map[string]string{
					tokenrequest.RenewAtAnnotation: at(1), tokenrequest.ExpiresAtAnnotation: at(2),
				},
			}},
		}
		issued.RecordAnchor(o.request, anchor)
		change(o)
		api.Put(o.request, o.anchor, o.account)
	}
	home := func() (*cli.Clients, error) { return cluster, nil }
	requests, err := (&statusOptions{}).listRequests(t.Context(), home)
	expect.NoError(t, err)
	states := func() (lines []string) {
		for _, k := range judgeKubeconfigs(t.Context(), cluster, requests, now) {
			lines = append(lines, string(k.State)+" "+k.Request)
		}
		return lines
	}
	expect.Equal(t, "states", states(), []string{
		"fresh team/fresh", "overdue team/overdue", "expired team/expired", "revoked team/no-account",
		"revoked team/no-anchor", "revoked team/no-consent", "unfilled team/unfilled", "unknown team/no-expiry",
	})

	api.Fail("list", "secrets", apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no")))
	expect.Equal(t, "without evidence", countByState(judgeKubeconfigs(t.Context(), cluster, requests, now)),
		"1 expired, 1 unfilled, 6 unknown")
	requests, err = (&statusOptions{}).listRequests(t.Context(), home)
	expect.Equal(t, "a refusal by default is quiet", requests == nil && err == nil, true)
	_, err = (&statusOptions{issuerNamespaces: []string{"team"}}).listRequests(t.Context(), home)
	expect.Error(t, err, "forbidden")
}
