package issued

import (
	"encoding/base64"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

var argo = Layout{Format: FormatArgoCD}

func argoSecret(config string) *corev1.Secret {
	return &corev1.Secret{Data: map[string][]byte{"server": []byte("https://edge.invalid"), "config": []byte(config)}}
}

// renew does what the issuer does at a renewal.
func renew(t *testing.T, secret *corev1.Secret, c Credential) {
	t.Helper()
	c.Server, c.Token = "https://edge.invalid", "new"
	expect.NoError(t, argo.Put(secret, c))
	RecordAnchor(secret, Anchor{})
}

func TestArgoCDGetsANewWayToAuthenticateAndKeepsAllElse(t *testing.T) {
	secret := argoSecret(`{"username": "u", "Password": "p", "BearerToken": "old", "awsAuthConfig": {"clusterName": "c"},
		"execProviderConfig": {"command": "x"}, "proxyUrl": "http://theirs.invalid", "disableCompression": true,
		"later": 12345678901234567890,
		"tlsClientConfig": {"certData": "YQ==", "keyData": "Yg==", "serverName": "inner.invalid"}}`)
	renew(t, secret, Credential{ProxyURL: "http://ours.invalid"})
	expect.Equal(t, "config", string(secret.Data["config"]), `{"bearerToken":"new","disableCompression":true,`+
		`"later":12345678901234567890,"proxyUrl":"http://theirs.invalid",`+
		`"tlsClientConfig":{"insecure":false,"serverName":"inner.invalid"}}`)
}

func TestArgoCDFollowsTheCAOnlyWhereThatIsTheTargets(t *testing.T) {
	old, next, ingress := testcert.NewCA(t, "old").PEM, testcert.NewCA(t, "next").PEM, testcert.NewCA(t, "ingress").PEM
	for name, tc := range map[string]struct {
		inPlace                       string
		ownAddress, insecure, follows bool
	}{
		"the target's own address":          {inPlace: ingress, ownAddress: true, follows: true},
		"the target's CA at another":        {inPlace: old, follows: true},
		"an ingress's CA":                   {inPlace: ingress},
		"an ingress's CA with the target's": {inPlace: ingress + old},
		"the system's roots":                {},
		"no verification":                   {ownAddress: true, insecure: true},
	} {
		secret := argoSecret(fmt.Sprintf(`{"tlsClientConfig": {"insecure": %t, "caData": %q}}`,
			tc.insecure, base64.StdEncoding.EncodeToString([]byte(tc.inPlace))))
		// The last step is of a whole rotation that the issuer has missed.
		for _, published := range []string{old, old, old + next, next, old} {
			renew(t, secret, Credential{CA: published, OtherAddress: !tc.ownAddress})
			ca, err := argo.CA(secret)
			expect.NoError(t, err)
			expect.Equal(t, "CA with "+name, ca, map[bool]string{true: published, false: tc.inPlace}[tc.follows])
		}
	}
}

func TestArgoCDGoesOnFollowingTheCAsThatAnEarlierReleaseWrote(t *testing.T) {
	old, next := testcert.NewCA(t, "old").PEM, testcert.NewCA(t, "next").PEM
	secret := argoSecret(fmt.Sprintf(`{"tlsClientConfig": {"caData": %q}}`, base64.StdEncoding.EncodeToString([]byte(old+next))))
	RecordAnchor(secret, Anchor{})
	renew(t, secret, Credential{CA: next, OtherAddress: true})
	ca, err := argo.CA(secret)
	expect.NoError(t, err)
	expect.Equal(t, "CA", ca, next)
}

func TestArgoCDsLabelIsAddedOnlyOnce(t *testing.T) {
	secret := &corev1.Secret{}
	renew(t, secret, Credential{})
	expect.Equal(t, "labels", secret.Labels, map[string]string{ArgoCDLabel: "cluster"})
	delete(secret.Labels, ArgoCDLabel)
	renew(t, secret, Credential{})
	expect.Equal(t, "labels after `argocd cluster rm` and a renewal", secret.Labels, nil)
}
