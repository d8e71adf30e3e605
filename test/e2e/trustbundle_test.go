package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/credkeeper/credkeeper/test/harness"
)

const (
	trustBundleName = "cluster-root"
	trustBundleFlag = "--root-ca-cluster-trust-bundle=" + trustBundleName
)

type trustBundles struct {
	dynamic.ResourceInterface
	version string
}

// withTrustBundles starts a control plane that serves them, in the version that its release has.
func withTrustBundles(t *testing.T) (*site, trustBundles) {
	t.Helper()
	release, err := shared.Client.Discovery().ServerVersion()
	require.NoError(t, err)
	served, options := schema.GroupVersion{Group: "certificates.k8s.io", Version: "v1"}, harness.ClusterOptions{}
	if gated, ok := map[string]string{"30": "v1alpha1", "34": "v1beta1"}[strings.TrimSuffix(release.Minor, "+")]; ok {
		served.Version = gated
		options.APIServerFlags = []string{"--feature-gates=ClusterTrustBundle=true", "--runtime-config=" + served.String() + "=true"}
	}
	s := newSite(t, harness.StartCluster(t, options), kubeSystem)
	client, err := dynamic.NewForConfig(s.Admin(t))
	require.NoError(t, err)
	return s, trustBundles{client.Resource(served.WithResource("clustertrustbundles")), served.String()}
}

func (b trustBundles) waitFor(t *testing.T, limit time.Duration, want []byte) (object *unstructured.Unstructured) {
	t.Helper()
	harness.EventuallyWithin(t, limit, "the ClusterTrustBundle", func() (err error) {
		if object, err = b.Get(t.Context(), trustBundleName, metav1.GetOptions{}); err != nil {
			return err
		}
		got, _, _ := unstructured.NestedString(object.Object, "spec", "trustBundle")
		return harness.Equal(got, string(want))
	})
	return object
}

// Depends on the version: each serves ClusterTrustBundles in another API version.
func TestRootCAKeepsAClusterTrustBundle(t *testing.T) {
	t.Parallel()
	// Less than the stand-down that is meant for other writers.
	const prompt = 25 * time.Second
	s, bundles := withTrustBundles(t)
	var failures atomic.Int32
	s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, trustBundleName) && failures.Add(-1) >= 0 {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		next.ServeHTTP(w, r)
	})
	// The API refuses repeats and certificates that are no CAs.
	leaf, _ := s.CA.Issue(t)
	_, path := s.publish(t, slices.Concat([]byte("# in use\n"), s.CA.PEM, leaf, s.CA.PEM), trustBundleFlag)
	edited := bundles.waitFor(t, time.Minute, s.CA.PEM)

	require.NoError(t, unstructured.SetNestedField(edited.Object, string(harness.NewCA(t, "other").PEM), "spec", "trustBundle"))
	_, err := bundles.Update(t.Context(), edited, metav1.UpdateOptions{})
	require.NoError(t, err)
	bundles.waitFor(t, prompt, s.CA.PEM)
	require.NoError(t, bundles.Delete(t.Context(), trustBundleName, metav1.DeleteOptions{}))
	bundles.waitFor(t, prompt, s.CA.PEM)

	// A write that fails is no sign of another writer.
	failures.Store(3)
	rotated, _ := s.newBundle(t)
	harness.ReplaceFile(t, path, rotated)
	bundles.waitFor(t, prompt, rotated)
	assert.Negative(t, failures.Load())
}

// Depends on the version: discovery and the API version of ClusterTrustBundles differ.
func TestRootCAFindsClusterTrustBundlesThatAppearLater(t *testing.T) {
	t.Parallel()
	s, bundles := withTrustBundles(t)
	var listed atomic.Bool
	s.config = s.Intercept(t, s.config, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path != "/apis" || listed.Load() {
			next.ServeHTTP(w, r)
			return
		}
		r.Header.Del("Accept-Encoding")
		discovery := httptest.NewRecorder()
		next.ServeHTTP(discovery, r)
		w.Header().Set("Content-Type", discovery.Header().Get("Content-Type"))
		_, _ = w.Write(bytes.ReplaceAll(discovery.Body.Bytes(), []byte("ClusterTrustBundle"), []byte("Unlisted")))
	})
	d, _ := s.publish(t, s.CA.PEM, trustBundleFlag)
	s.waitForWarning(t, d, kubeSystem, "ClusterTrustBundleBlocked", "does not serve")
	s.waitForRootCAEverywhere(t, s.CA.PEM)

	listed.Store(true)
	bundles.waitFor(t, 2*time.Minute, s.CA.PEM) // Discovery runs once a minute.
	assert.Len(t, d.LogLines(t, "ClusterTrustBundleBlocked"), 1)
}

// Depends on the version: each serves ClusterTrustBundles in other API versions.
func TestRootCAFollowsTheClusterTrustBundleToANewVersion(t *testing.T) {
	t.Parallel()
	release, err := shared.Client.Discovery().ServerVersion()
	require.NoError(t, err)
	versions, found := map[string][2]string{"34": {"v1alpha1", "v1beta1"}, "37": {"v1beta1", "v1"}}[strings.TrimSuffix(release.Minor, "+")]
	if !found {
		t.Skip("this release has only one version of ClusterTrustBundles")
	}
	only := func(on, off string) string {
		return fmt.Sprintf("--runtime-config=certificates.k8s.io/%s/clustertrustbundles=true,certificates.k8s.io/%s/clustertrustbundles=false", on, off)
	}
	s := newSite(t, harness.StartCluster(t, harness.ClusterOptions{
		APIServerFlags: []string{"--feature-gates=ClusterTrustBundle=true", only(versions[0], versions[1])},
	}), kubeSystem)
	client, err := dynamic.NewForConfig(s.Admin(t))
	require.NoError(t, err)
	in := func(version string) trustBundles {
		return trustBundles{ResourceInterface: client.Resource(schema.GroupVersionResource{Group: "certificates.k8s.io", Version: version, Resource: "clustertrustbundles"})}
	}
	// With no Lease to lose, no new term makes it look again.
	s.publish(t, s.CA.PEM, trustBundleFlag, "--leader-elect=false")
	in(versions[0]).waitFor(t, time.Minute, s.CA.PEM)

	s.RestartAPIServer(t, only(versions[1], versions[0]))
	require.NoError(t, in(versions[1]).Delete(t.Context(), trustBundleName, metav1.DeleteOptions{}))
	in(versions[1]).waitFor(t, 2*time.Minute, s.CA.PEM)

	notFound := harness.Query{Resource: "clustertrustbundles", Code: http.StatusNotFound}
	before := len(s.requests(t, notFound))
	harness.Consistently(t, 5*time.Second, "no request for the old version", func() error { return harness.Equal(len(s.requests(t, notFound)), before) })
}
