package server

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
)

// protected serves its path behind a cluster that knows the token "good", and
// allows that user to get /metrics.
func protected(t *testing.T, alwaysAllow ...string) (*fakeapi.Server, func(path, token string) int) {
	t.Helper()
	api := fakeapi.New()
	api.Intercept(func(r fakeapi.Request) (runtime.Object, error) {
		switch review := r.Object.(type) {
		case *authenticationv1.TokenReview:
			review.Status.Authenticated = review.Spec.Token == "good"
			review.Status.User = authenticationv1.UserInfo{Username: "user", Groups: []string{"scrapers"}}
		case *authorizationv1.SubjectAccessReview:
			review.Status.Allowed = slices.Contains(review.Spec.Groups, "scrapers") &&
				*review.Spec.NonResourceAttributes == authorizationv1.NonResourceAttributes{Verb: "get", Path: "/metrics"}
		}
		return r.Object, nil
	})
	config := api.Config()
	config.QPS, config.Burst = 100, 130
	authorizer, err := NewAuthorizer(config, alwaysAllow)
	expect.NoError(t, err)
	handler := authorizer.Protect(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	return api, func(path, token string) int {
		request, reply := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+token)
		handler.ServeHTTP(reply, request)
		return reply.Code
	}
}

func TestAuthorizer(t *testing.T) {
	_, get := protected(t, "/readyz", "open/*")
	for _, tc := range []struct {
		path, token string
		want        int
	}{
		{"/metrics", "good", 200}, {"/metrics", "bad", 401}, {"/metrics", "", 401}, {"/configz", "good", 403},
		{"/readyz", "", 200}, {"/readyz/ping", "", 200}, {"/readyz-not", "", 401}, {"/livez/ping", "", 401},
		{"/open/a/b", "", 200}, {"/open/../metrics", "", 401}, {"/open/%2e%2e/metrics", "", 401}, {"/readyz/..%2Fmetrics", "", 401},
	} {
		expect.Equal(t, tc.path+" with "+tc.token, get(tc.path, tc.token), tc.want)
	}
}

func TestAuthorizerCachesBrieflyAndFailsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, get := protected(t)
		expect.Equal(t, "first", get("/metrics", "good"), 200)
		api.Fail("create", "tokenreviews", syscall.ECONNREFUSED)
		expect.Equal(t, "cached", get("/metrics", "good"), 200)
		time.Sleep(verdictLifetime + time.Second)
		expect.Equal(t, "expired", get("/metrics", "good"), 503)
	})
}

func TestAuthorizerCacheIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, get := protected(t)
		for i := range maxVerdicts + 1 {
			get("/metrics", strconv.Itoa(i))
		}
		get("/metrics", "0")
		expect.Equal(t, "reviews", len(api.Requests("tokenreviews", "create")), maxVerdicts+2)
	})
}

func TestAuthorizerServesManyCallersAndBoundsItsReviews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, get := protected(t)
		busy := func(callers int, prefix string) int64 {
			var count atomic.Int64
			var calls sync.WaitGroup
			for i := range callers {
				calls.Go(func() {
					if get("/metrics", prefix+strconv.Itoa(i)) == http.StatusServiceUnavailable {
						count.Add(1)
					}
				})
			}
			calls.Wait()
			return count.Load()
		}
		expect.Equal(t, "503s for 2,000 at once", busy(2000, "few"), 0)
		time.Sleep(15 * time.Second)
		expect.Equal(t, "503s for 3,000 at once", busy(3000, "many") > 500, true)
	})
}
