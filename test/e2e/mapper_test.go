package e2e

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/credkeeper/credkeeper/controllers/cluster"
	"github.com/credkeeper/credkeeper/test/harness"
)

func isDiscovery(request harness.Request) bool {
	path, _, _ := strings.Cut(request.URI, "?")
	return path == "/apis"
}

func (s *site) installCRD(t *testing.T, kind schema.GroupVersionKind) {
	t.Helper()
	plural := strings.ToLower(kind.Kind) + "s"
	_, err := envtest.InstallCRDs(s.Admin(t), envtest.CRDInstallOptions{MaxTime: time.Minute, CRDs: []*apiextensionsv1.CustomResourceDefinition{{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + kind.Group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: kind.Group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind.Kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: kind.Version, Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}},
			}},
		},
	}}})
	require.NoError(t, err)

	// The list of all groups lags behind the group's own endpoint.
	client, err := discovery.NewDiscoveryClientForConfig(s.Admin(t))
	require.NoError(t, err)
	harness.Eventually(t, "the kind to be listed", func() error {
		_, lists, err := client.ServerGroupsAndResources()
		if err != nil {
			return err
		}
		return harness.Equal(slices.ContainsFunc(lists, func(list *metav1.APIResourceList) bool {
			return list.GroupVersion == kind.GroupVersion().String() && len(list.APIResources) > 0
		}), true)
	})
}

// Depends on the version: the form of discovery differs.
func TestRESTMapperFindsAKindInstalledLater(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	widget := schema.GroupVersionKind{Group: s.namespace + ".example.com", Version: "v1", Kind: "Widget"}
	discoveries := func() int {
		return len(slices.DeleteFunc(s.requests(t, harness.Query{}), func(r harness.Request) bool { return !isDiscovery(r) }))
	}
	clock := clocktesting.NewFakePassiveClock(time.Now())
	target, err := cluster.New(s.config, cluster.Options{Clock: clock})
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { target.Run(t.Context()) })
	t.Cleanup(running.Wait)
	s.Namespace(t) // A round trip, in which an eager discovery would show.
	assert.Zero(t, discoveries())

	services, _, err := target.Resource(t.Context(), schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"})
	require.NoError(t, err)
	_, err = services.Get(t.Context(), "v1.apps", metav1.GetOptions{})
	require.NoError(t, err)

	s.installCRD(t, widget)
	for range 5 {
		_, _, err = target.Resource(t.Context(), widget.GroupKind())
		require.True(t, meta.IsNoMatchError(err), "within the minute: %v", err)
	}
	assert.Equal(t, 1, discoveries())

	clock.SetTime(clock.Now().Add(61 * time.Second))
	widgets, mapping, err := target.Resource(t.Context(), widget.GroupKind())
	require.NoError(t, err)
	assert.Equal(t, widget, mapping.GroupVersionKind)
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(widget)
	object.SetName("first")
	_, err = widgets.Namespace(s.namespace).Create(t.Context(), object, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.Equal(t, 2, discoveries())
}
