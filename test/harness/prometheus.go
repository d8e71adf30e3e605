package harness

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PrometheusOptions changes a Prometheus from the default.
type PrometheusOptions struct {
	// Config is the text of prometheus.yml. By default nothing is scraped.
	Config string
	// PathPrefix, such as "/monitoring", is where the front serves the API.
	PathPrefix string
}

// Prometheus is a real Prometheus behind an HTTPS front that admits any bearer
// token that the cluster's TokenReview accepts.
type Prometheus struct {
	*Process
	// URL is the front, whose certificate CAFile verifies.
	URL, CAFile string
	// DirectURL is Prometheus itself, which asks for no token.
	DirectURL string

	cluster *Cluster
	mutex   sync.Mutex
	callers []string
}

// StartPrometheus starts a Prometheus whose callers c vouches for.
func (c *Cluster) StartPrometheus(t T, options PrometheusOptions) *Prometheus {
	t.Helper()
	address := FreeAddress(t)
	p := &Prometheus{cluster: c, DirectURL: "http://" + address}
	p.Process = StartProcess(t, Program(t, "prometheus"), []string{
		"--config.file=" + WriteFile(t, "prometheus.yml", []byte(options.Config)),
		"--storage.tsdb.path=" + t.TempDir(),
		"--web.listen-address=" + address,
	}, nil)
	p.waitForHTTP(t, p.DirectURL+"/-/ready")

	ca := NewCA(t, "monitoring")
	front := ca.Serve(t, http.StripPrefix(options.PathPrefix, p.authenticate(reverseProxy(t, p.DirectURL))))
	p.URL, p.CAFile = front.URL+options.PathPrefix, WriteFile(t, "prometheus-ca.crt", ca.PEM)
	return p
}

// Flags point the daemon at the front.
func (p *Prometheus) Flags() []string {
	return []string{"--prometheus-url=" + p.URL, "--prometheus-ca-file=" + p.CAFile}
}

// Callers returns the user behind each request that the front admitted.
func (p *Prometheus) Callers() []string {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return slices.Clone(p.callers)
}

// WaitForCaller waits until the front has admitted a request from user.
func (p *Prometheus) WaitForCaller(t T, user string) {
	t.Helper()
	Eventually(t, "a query by "+user, func() error { return Equal(slices.Contains(p.Callers(), user), true) })
}

func (p *Prometheus) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !ok {
			http.Error(w, "no bearer token", http.StatusUnauthorized)
			return
		}
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
		review, err := p.cluster.Client.AuthenticationV1().TokenReviews().Create(r.Context(), review, metav1.CreateOptions{})
		switch {
		case err != nil:
			http.Error(w, "the token could not be reviewed", http.StatusServiceUnavailable)
		case !review.Status.Authenticated:
			http.Error(w, "unknown token", http.StatusUnauthorized)
		default:
			p.mutex.Lock()
			p.callers = append(p.callers, review.Status.User.Username)
			p.mutex.Unlock()
			next.ServeHTTP(w, r)
		}
	})
}
