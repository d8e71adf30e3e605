package inventory

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

// valueCase is a value of a Secret, and what an inventory must make of it.
type valueCase struct {
	value string
	kinds []Kind
	// trusts is set if the value is a trust store for the cluster.
	trusts bool
}

func (f *fixture) valueCases() map[string]valueCase {
	t := f.t
	client, token := f.ca.Client(t, "jane"), f.boundToken("id", "")
	// Every kubeadm cluster's CA has this name.
	otherCA := testcert.NewCA(t, "kubernetes")
	otherToken := tokenOf("other-key", `{"kubernetes.io": {"namespace": "apps", "serviceaccount": {"name": "ci"}}}`)
	recreated := tokenOf(ownKeyID, `{"kubernetes.io": {"namespace": "apps", "serviceaccount": {"name": "ci", "uid": "x"}}}`)
	intermediate := f.ca.Intermediate(t, "intermediate")
	withCertificate := kubeconfigOf(ownAddress, f.ca.PEM, client.PEM, "")
	indent := func(text string) string { return "    " + strings.ReplaceAll(text, "\n", "\n    ") }
	certificate, bound := []Kind{ClientCertificate}, []Kind{BoundToken}
	return map[string]valueCase{
		"kubeconfig with a certificate":   {withCertificate, certificate, true},
		"kubeconfig with a token":         {kubeconfigOf("https://alias", f.ca.PEM, "", token), bound, true},
		"kubeconfig in UTF-8 with a mark": {"\ufeff" + withCertificate, certificate, true},
		"kubeconfig within a script":      {"cat <<END >config\n" + indent(withCertificate) + "END\n", certificate, false},
		"token in a kubeconfig's comment": {
			withCertificate + "# was: " + token, []Kind{BoundToken, ClientCertificate}, true,
		},
		"Argo CD with a token": {
			fmt.Sprintf(`{"bearerToken": %q, "tlsClientConfig": {"caData": %q}}`, token, base64Of(f.ca.PEM)), bound, true,
		},
		"Argo CD with a certificate": {
			fmt.Sprintf(`{"tlsClientConfig": {"certData": %q}}`, base64Of(client.PEM)), certificate, false,
		},
		"bare token":                     {token + "\n", bound, false},
		"token in a file of settings":    {"url=x\nTOKEN='" + token + "'", bound, false},
		"bare certificate and key":       {client.PEM + client.KeyPEM, certificate, false},
		"indented certificate":           {"cert: |\n" + indent(client.PEM), certificate, false},
		"certificate of an intermediate": {intermediate.Client(t, "jane").PEM + intermediate.PEM, certificate, false},
		"CA with its key":                {f.ca.PEM + f.ca.KeyPEM, []Kind{CA}, false},

		"copy of the CA":                   {value: f.ca.PEM},
		"another CA with its key":          {value: otherCA.PEM + otherCA.KeyPEM},
		"another cluster's certificate":    {value: kubeconfigOf("https://other", otherCA.PEM, otherCA.Client(t, "jane").PEM, "")},
		"another cluster with our CA":      {value: kubeconfigOf("https://other", f.ca.PEM, "", otherToken)},
		"token of an account that is gone": {value: recreated},
		"password":                         {value: "clusters server eyJ.eyJ. -----BEGIN CERTIFICATE-----"},
	}
}

func TestFindsThisClustersCredentialsInAnyValue(t *testing.T) {
	f := newFixture(t)
	for name, test := range f.valueCases() {
		f.api.Put(secretWith("holder", "key", test.value))
		f.api.Put(&corev1.ConfigMap{ObjectMeta: inApps("holder"), Data: map[string]string{"key": test.value}})
		for _, source := range []Source{Secrets, ConfigMaps} {
			inv := f.read(Options{}, source)
			var kinds []Kind
			for _, credential := range inv.List() {
				if credential.Source == source {
					kinds = append(kinds, credential.Kind)
				}
			}
			slices.Sort(kinds)
			expect.Equal(t, name+": kinds", kinds, test.kinds)
			if test.trusts || len(test.kinds) == 0 {
				expect.Equal(t, name+": is a trust store", len(inv.TrustStores) > 0, test.trusts)
			}
		}
	}
}

// FuzzValue reads any value as a Secret would hold it. Whatever it is, no signature or key may be in the result.
func FuzzValue(f *testing.F) {
	seeds := newFixture(f)
	for _, test := range seeds.valueCases() {
		f.Add([]byte(test.value))
	}
	inv := seeds.read(Options{})
	f.Fuzz(func(t *testing.T, value []byte) {
		inv.Credentials, inv.TrustStores, inv.opaque, inv.secrets = nil, nil, nil, nil
		secret := secretWith("holder", "key", string(value))
		inv.addHolder(t.Context(), inv.scanner.holderOf(Secrets, secret, secret.Data))
		for _, credential := range inv.List() {
			encoded, err := json.Marshal(credential)
			expect.NoError(t, err)
			for _, secretPart := range []string{".c2lnbmF0dXJl", "PRIVATE KEY"} {
				expect.Equal(t, "has "+secretPart, strings.Contains(string(encoded), secretPart), false)
			}
			if strings.HasPrefix(credential.Revoke, "kubectl") && strings.ContainsAny(credential.Revoke, "$`;|&'\"\n") {
				t.Fatalf("a shell would take more than names from %q", credential.Revoke)
			}
		}
	})
}

func TestLeavesOutCopiesOfTokensThatDiedWithTheirSecret(t *testing.T) {
	f := newFixture(t)
	anchor := secretWith("anchor")
	f.api.Put(anchor, f.legacySecret("alive"))
	boundTo := func(uid string) string {
		return f.boundToken(uid, fmt.Sprintf(`, "secret": {"name": "anchor", "uid": %q}`, uid))
	}
	f.api.Put(secretWith("copies",
		"alive", f.legacyToken("alive"), "dead", f.legacyToken("deleted"),
		"bound", boundTo(string(fakeapi.Get(f.api, anchor).UID)), "replaced", boundTo("earlier")))

	inv := f.read(Options{}, Secrets)
	expect.Equal(t, "rows", rowsOf(inv.List()), []string{
		"bound-token at apps/copies, bound", "legacy-token at apps/alive", "legacy-token at apps/copies, alive",
	})
	expect.Equal(t, "revoke", at(t, inv, "apps/copies, alive").Revoke, "kubectl --namespace apps delete secret alive")
	expect.Equal(t, "revoke", at(t, inv, "apps/copies, bound").Revoke, "kubectl --namespace apps delete secret anchor")
}

func TestTellsTokensByKeyOrByAccountOrSaysThatItCannot(t *testing.T) {
	f := newFixture(t)
	f.api.Put(secretWith("holder", "key", f.boundToken("id", "")))
	for _, forbidden := range []string{"jwks", "serviceaccounts"} {
		f.forbid(forbidden)
		expect.Equal(t, "without "+forbidden, len(rowsOf(f.read(Options{}, Secrets).List())), 1)
	}
	f.forbid("jwks", "serviceaccounts")
	inv := f.read(Options{}, Secrets)
	expect.Equal(t, "rows", rowsOf(inv.List()), nil)
	expectGap(t, inv, "tokens in Secrets", NotPermitted)
	expect.Equal(t, "failed", inv.Unknown[0].Failed, true)
}

func TestNamesAKubeconfigWhoseTokenTellsNothing(t *testing.T) {
	f := newFixture(t)
	f.api.Put(secretWith("static", "config", kubeconfigOf(ownAddress, f.ca.PEM, "", "static-token")))
	f.api.Put(secretWith("foreign", "config", kubeconfigOf("https://x", testcert.NewCA(t, "x").PEM, "", "other")))
	inv := f.read(Options{}, Secrets)
	expectGap(t, inv, "cannot be told, in apps/static, config")
	expect.Equal(t, "gaps", len(inv.Unknown), 1)
}

func TestBoundsWhatATenantCanMakeItKeepOrCheck(t *testing.T) {
	f := newFixture(t)
	long := f.legacySecret("long")
	long.Annotations[corev1.ServiceAccountNameKey] = strings.Repeat("x", 200_000)
	f.api.Put(long)
	expect.Equal(t, "identity is short", len(at(t, f.read(Options{}, Secrets), "apps/long").Identity) < 300, true)

	s := newScanner()
	chain := f.ca.Client(t, "jane").PEM
	for range 3 * maxIntermediates {
		chain += testcert.NewCA(t, "kubernetes").PEM
	}
	for _, value := range []string{chain, kubeconfigOf(ownAddress, "", chain, "")} {
		expect.Equal(t, "chain", len(s.scan("key", []byte(value))[0].chain), 1+maxIntermediates)
	}
	for i := range 10 {
		s.readBundle([]byte(strings.Repeat("\n", maxCachedBytes/2+i) + f.ca.PEM))
	}
	expect.Equal(t, "cache is small", len(s.bundles) <= 3, true)
}

func TestCommandsHoldNothingButNames(t *testing.T) {
	f := newFixture(t)
	f.api.Put(f.legacySecret("x; touch file"))
	revoke := at(t, f.read(Options{}, Secrets), "apps/x; touch file").Revoke
	expect.Equal(t, "revoke", revoke, "kubectl --namespace apps delete secret INVALID-NAME")
}
