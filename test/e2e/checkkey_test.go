package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/test/harness"
)

// Depends on the version: it reads the API server's JWKS, and its start from /metrics/slis.
func TestCheckRotationFollowsAKeyThatIsRotatedByOtherMeans(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	old, next := s.SigningKey(t), harness.NewSigningKey(t)
	s.ServiceAccount(t, kubeSystem, "default")
	_, token := s.ServiceAccount(t, s.namespace, "ci")
	stored := s.PutSecret(t, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "ci"},
		StringData: map[string]string{"token": token},
	})
	s.config = s.User(t, "operator", "system:masters")
	before := func(step string, more ...string) []string {
		return append(more, "--new-service-account-key="+harness.WriteFile(t, "new.key", next), "--before="+step)
	}

	assert.Equal(t, "blocked", s.statuses(t, 1, before("switch")...)["keys"])
	s.RestartWithKeys(t, old, next)
	// The harness's issuer is the server's address, which outsiders could know.
	assert.Equal(t, map[string]string{"keys": "ok", "jwks-settle": "blocked"}, s.statuses(t, 1, before("switch")...))
	assert.Contains(t, s.output(t, 0, s.config, before("switch", "check-rotation", "--jwks-settle=2s", "--timeout=1m")...),
		"outsiders may hold a copy")
	assert.Equal(t, "blocked", s.statuses(t, 1, before("reissue")...)["signers"])
	require.NoError(t, harness.CallAnew(t.Context(), s.WithToken(token), "/api"))
	s.WaitForRequest(t, harness.Query{User: "system:serviceaccount:" + s.namespace + ":ci"})

	s.RestartWithKeys(t, next, old)
	s.statuses(t, 0, before("reissue")...)
	assert.Equal(t, "blocked", s.statuses(t, 1, before("drop")...)["stored-tokens"])
	s.DeleteSecret(t, stored)
	s.statuses(t, 0, before("drop")...)
	assert.Regexp(t, `\[blocked\] callers\n +system:serviceaccount:`+s.namespace+`:ci at .*older than the switch`,
		s.output(t, 1, s.config, before("drop", "check-rotation", "--audit-log="+s.AuditLog())...))

	assert.Equal(t, "blocked", s.statuses(t, 1, before("finish")...)["keys"])
	s.RestartWithKeys(t, next)
	assert.Contains(t, s.output(t, 0, s.config, before("finish", "check-rotation")...), "accept the old key for as long as they have it")
	assert.True(t, apierrors.IsUnauthorized(harness.CallAnew(t.Context(), s.WithToken(token), "/api")))

	for _, request := range s.Requests(t, harness.Query{User: "operator"}) {
		assert.True(t, !request.IsWrite() || strings.Contains(request.URI, "/serviceaccounts/default/token"), request.URI)
	}
}
