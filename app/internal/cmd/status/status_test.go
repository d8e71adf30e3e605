package status

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/app/internal/cli"
	"github.com/credkeeper/credkeeper/app/internal/cli/clitest"
	"github.com/credkeeper/credkeeper/internal/apiservers"
	"github.com/credkeeper/credkeeper/internal/published"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/released"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

func TestReleasedJSONFields(t *testing.T) {
	released.ExpectFieldsKept[clusterStatus](t, "status")
	released.ExpectFieldsKept[fleetStatus](t, "status --fleet-namespaces")
}

func TestStatusShowsWhatItMayRead(t *testing.T) {
	api, target := clitest.NewFake(t)
	old, next := testcert.NewCA(t, "old").PEM, testcert.NewCA(t, "new\x1b[2J\u009b\u202e").PEM
	clitest.Publish(api, map[string]string{
		"kube-system": next, "same": "# note\n" + next, "a": old, "b": old, "c": "junk", "d": "",
	})
	api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "going", DeletionTimestamp: new(metav1.Now())}})
	api.Fail("list", "secrets", apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("no")))

	options := &statusOptions{tokenNamespace: "kube-system"}
	found, err := options.readCluster(t.Context(), target, nil, apiservers.Thorough)
	expect.Error(t, err, "secrets is forbidden")
	expect.Equal(t, "tokens", found.BootstrapTokens, nil)
	expect.Equal(t, "behind", found.RootCA.Behind, published.Stragglers{
		{Namespace: "a", Reason: "different"}, {Namespace: "b", Reason: "different"},
		{Namespace: "c", Reason: "invalid"}, {Namespace: "d", Reason: "missing"},
	})
	expect.Equal(t, "most common bundle", found.RootCA.Bundles[0].Certificates[0].Subject, "CN=old")

	for _, format := range []cli.Format{cli.FormatTable, cli.FormatJSON} {
		var text strings.Builder
		expect.NoError(t, format.Print(&text, found))
		expect.Error(t, errors.New(text.String()), `new\u001b[2J\u009b\u202e`)
		expect.Equal(t, "is JSON", json.Valid([]byte(text.String())), format == cli.FormatJSON)
	}
}
