package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	authenticationv1client "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/credkeeper/credkeeper/internal/files"
	"github.com/credkeeper/credkeeper/internal/quietlog"
)

const (
	// verdictLifetime is how long a revoked token or permission may go on working.
	verdictLifetime = 10 * time.Second
	maxVerdicts     = 4096
	reviewTimeout   = 5 * time.Second
	// reviewsPerSecond bounds what strangers can make us ask of the API server. It is also the burst.
	reviewsPerSecond   = 400
	maxReviewsInFlight = 32
)

// Authorizer lets a request through if the cluster accepts its bearer token and
// allows its user the path.
type Authorizer struct {
	tokens      authenticationv1client.TokenReviewInterface
	access      authorizationv1client.SubjectAccessReviewInterface
	alwaysAllow []string
	verdicts    *utilcache.LRUExpireCache
	reviews     singleflight.Group
	limiter     *rate.Limiter
	inFlight    *semaphore.Weighted
	log         quietlog.Repeats
}

// verdict is the HTTP status and text with which a request is refused. The zero verdict allows the request.
type verdict struct {
	code   int
	reason string
}

// NewAuthorizer returns an Authorizer that asks the given cluster.
func NewAuthorizer(config *rest.Config, alwaysAllow []string) (*Authorizer, error) {
	// The Authorizer limits whole reviews in place of requests, so that no review is dropped between its two requests.
	config = rest.CopyConfig(config)
	config.RateLimiter, config.QPS = nil, -1
	authentication, err := authenticationv1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	authorization, err := authorizationv1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Authorizer{
		tokens:      authentication.TokenReviews(),
		access:      authorization.SubjectAccessReviews(),
		alwaysAllow: alwaysAllow,
		verdicts:    utilcache.NewLRUExpireCache(maxVerdicts),
		limiter:     rate.NewLimiter(reviewsPerSecond, reviewsPerSecond),
		inFlight:    semaphore.NewWeighted(maxReviewsInFlight),
	}, nil
}

// Protect returns next behind the authorizer.
func (a *Authorizer) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The path that is judged must be the path that is served.
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = cleanPath(r.URL.Path), ""
		v := a.judge(r)
		if v.code == 0 {
			next.ServeHTTP(w, r)
			return
		}
		if v.code == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		http.Error(w, v.reason, v.code)
	})
}

func cleanPath(dirty string) string {
	clean := path.Clean("/" + dirty)
	if strings.HasSuffix(dirty, "/") && clean != "/" {
		clean += "/"
	}
	return clean
}

// isOpen reports whether a path needs no token.
func (a *Authorizer) isOpen(requested string) bool {
	// Opening a health endpoint opens its single checks too.
	endpoint := path.Dir(requested)
	if slices.Contains([]string{"/healthz", "/livez", "/readyz"}, endpoint) && a.isOpen(endpoint) {
		return true
	}
	return slices.ContainsFunc(a.alwaysAllow, func(pattern string) bool {
		prefix, wild := strings.CutSuffix("/"+strings.TrimPrefix(pattern, "/"), "*")
		return requested == prefix || (wild && strings.HasPrefix(requested, prefix))
	})
}

// judge decides on a request, from the cache if the same token has recently made the same request.
func (a *Authorizer) judge(r *http.Request) verdict {
	if a.isOpen(r.URL.Path) {
		return verdict{}
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	token = strings.TrimSpace(token)
	if !strings.EqualFold(scheme, "Bearer") || token == "" || len(token) > files.MaxToken {
		return verdict{http.StatusUnauthorized, "Unauthorized: send a Kubernetes bearer token"}
	}
	wanted := authorizationv1.NonResourceAttributes{Verb: strings.ToLower(r.Method), Path: r.URL.Path}
	digest := sha256.Sum256([]byte(token + "\n" + wanted.Verb + "\n" + wanted.Path))
	key := string(digest[:])
	if cached, found := a.verdicts.Get(key); found {
		return cached.(verdict)
	}

	reviewed, err, _ := a.reviews.Do(key, func() (any, error) {
		// Other callers may be waiting for this review, so it outlives this request.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), reviewTimeout)
		defer cancel()
		v, err := a.review(ctx, token, wanted)
		if err != nil {
			a.log.Error(klog.FromContext(ctx), "review", err, "Cannot review a caller, so refusing it")
			return nil, err
		}
		a.verdicts.Add(key, v, verdictLifetime)
		return v, nil
	})
	if err != nil {
		return verdict{http.StatusServiceUnavailable, "The cluster cannot be asked about this caller now"}
	}
	return reviewed.(verdict)
}

// review asks the cluster whose token this is, and whether that user may make the request.
func (a *Authorizer) review(
	ctx context.Context, token string, wanted authorizationv1.NonResourceAttributes,
) (verdict, error) {
	if a.limiter.Wait(ctx) != nil {
		return verdict{}, fmt.Errorf("more than %d callers a second need a review: add replicas", reviewsPerSecond)
	}
	if err := a.inFlight.Acquire(ctx, 1); err != nil {
		return verdict{}, err
	}
	defer a.inFlight.Release(1)
	tokenReview := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	identity, err := a.tokens.Create(ctx, tokenReview, metav1.CreateOptions{})
	if err != nil {
		return verdict{}, err
	}
	if !identity.Status.Authenticated {
		return verdict{http.StatusUnauthorized, "Unauthorized: the cluster does not accept this token"}, nil
	}

	user := identity.Status.User
	extra := map[string]authorizationv1.ExtraValue{}
	for name, values := range user.Extra {
		extra[name] = authorizationv1.ExtraValue(values)
	}
	accessReview := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: extra, NonResourceAttributes: &wanted,
	}}
	access, err := a.access.Create(ctx, accessReview, metav1.CreateOptions{})
	if err != nil {
		return verdict{}, err
	}
	if !access.Status.Allowed {
		reason := fmt.Sprintf("Forbidden: user %q needs the verb %q on the non-resource URL %.200q",
			user.Username, wanted.Verb, wanted.Path)
		return verdict{http.StatusForbidden, reason}, nil
	}
	return verdict{}, nil
}
