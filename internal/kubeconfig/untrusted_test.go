package kubeconfig

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
)

const (
	someServer = `server: "https://api.invalid:6443"`
	someToken  = `token: hunter2`
)

func fromSecret(cluster, user string) []byte {
	return fmt.Appendf(nil, "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\n"+
		"clusters: [{name: k, cluster: {%s}}]\nusers: [{name: u, user: {%s}}]\n", cluster, user)
}

func data(field, pem string) string {
	return field + "-data: " + base64.StdEncoding.EncodeToString([]byte(pem))
}

// dangerous has a kubeconfig for each refusal, by what the error must name.
func dangerous() map[string][]byte {
	all := map[string][]byte{
		"http://":            fromSecret(`server: "http://api.invalid"`, someToken),
		"with no user":       fromSecret(`server: "https://me:hunter2@api.invalid"`, someToken),
		"is not an address":  fromSecret(``, someToken),
		"no credential":      fromSecret(someServer, `username: me, password: hunter2`),
		"line break":         fromSecret(someServer, `token: "hunter2\nHost: other"`),
		"client-key-data":    fromSecret(someServer, data("client-certificate", "hunter2")),
		"authority-data":     fromSecret(someServer+", "+data("certificate-authority", "hunter2"), someToken),
		"no current-context": nil,
		"not a valid":        []byte("hunter2"),
		"does not have":      []byte("contexts: [{name: c, context: {cluster: hunter2}}]"),
		"YAML alias":         append(fromSecret(someServer, someToken), "a: &a hunter2\nb: [*a, *a]"...),
		"limit of 256 KiB":   fromSecret(someServer, strings.Repeat(" ", 256<<10)+someToken),
		"limit of 64 KiB":    fromSecret(someServer, "token: "+strings.Repeat("hunter2", 10000)),
	}
	for _, field := range []string{`certificate-authority: /hunter2`, `insecure-skip-tls-verify: true`, `proxy-url: "http://me:hunter2@proxy.invalid"`} {
		name, _, _ := strings.Cut(field, ":")
		all[name+" "] = fromSecret(someServer+", "+field, someToken)
	}
	for _, field := range []string{
		`exec: {command: hunter2}`, `auth-provider: {name: oidc}`, `tokenFile: /hunter2`, `client-certificate: /hunter2`, `client-key: /hunter2`,
		`as: hunter2`, `as-uid: hunter2`, `as-groups: [hunter2]`, `as-user-extra: {a: [hunter2]}`,
	} {
		name, _, _ := strings.Cut(field, ":")
		all[name+" "] = fromSecret(someServer, someToken+", "+field)
	}
	return all
}

func TestUntrustedRefusalsNameTheFieldAndQuoteNothing(t *testing.T) {
	for cause, content := range dangerous() {
		_, err := ParseUntrusted(content, false)
		expect.Error(t, err, cause)
		expect.Equal(t, "a value quoted in: "+err.Error(), strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestUntrustedTakesWhatIsEmbedded(t *testing.T) {
	ca := testcert.NewCA(t, "ca")
	client := ca.Server(t)
	content := fromSecret(`server: "api.invalid:6443/k8s/", tls-server-name: inner, proxy-url: "socks5://proxy.invalid", `+data("certificate-authority", ca.PEM),
		data("client-certificate", client.PEM)+", "+data("client-key", client.KeyPEM))
	config, err := ParseUntrusted([]byte(strings.Replace(string(content), "current-context: c", "", 1)), true)
	expect.NoError(t, err)
	expect.Equal(t, "server", []string{config.Host, config.ServerName, proxyOf(config).Host}, []string{"https://api.invalid:6443/k8s", "inner", "proxy.invalid"})
	expect.Equal(t, "expiry", Expiry(config), client.Certificate.NotAfter)
	issued, _ := Lifetime(config)
	expect.Equal(t, "the certificate's start", issued, client.Certificate.NotBefore)

	config.BearerToken = "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"iat":1e9,"exp":2e9}`)) + ".c2ln"
	expect.Equal(t, "the earlier expiry", Expiry(config), time.Unix(2e9, 0))
	issued, _ = Lifetime(config)
	expect.Equal(t, "the token's start", issued, time.Unix(1e9, 0))
}

// loadBothWays reads a kubeconfig as a file, and as the content of a Secret.
func loadBothWays(t *testing.T, content []byte) (configs [2]*rest.Config, errs [2]error) {
	configs[0], _, errs[0] = Source{Files: []string{testcert.File(t, string(content))}}.Load()
	configs[1], errs[1] = ParseUntrusted(content, false)
	return configs, errs
}

func TestAnAtSignIsTakenOnlyInThePath(t *testing.T) {
	const server = "https://api.invalid:6443/clusters/admin@edge"
	configs, errs := loadBothWays(t, fromSecret(fmt.Sprintf("server: %q", server), someToken))
	for i, config := range configs {
		expect.NoError(t, errs[i])
		expect.Equal(t, "server", config.Host, server)
	}
	for _, user := range []string{
		"https://me:hunter2", "me:hunter2", "https://hunter2", "https://me:hunter2/x", "https://me:/hunter2",
		"https://me:1?hunter2", "https://me:1#hunter2", "https://me:%hunter2", "me:x://hunter2",
	} {
		_, errs := loadBothWays(t, fromSecret(fmt.Sprintf(`server: "%s@api.invalid/a@b"`, user), someToken))
		for _, err := range errs {
			expect.Error(t, err, "its server", "user")
			expect.Equal(t, "a password quoted in: "+err.Error(), strings.Contains(err.Error(), "hunter2"), false)
		}
	}
}

func TestUTF16IsDecodedInAKubeconfigAndInWhatItEmbeds(t *testing.T) {
	ca := testcert.NewCA(t, "ca").PEM
	embedded := data("certificate-authority", testcert.UTF16(binary.LittleEndian, ca))
	content := testcert.UTF16(binary.LittleEndian, string(fromSecret(someServer+", "+embedded, someToken)))
	configs, errs := loadBothWays(t, []byte(content))
	for i, config := range configs {
		expect.NoError(t, errs[i])
		expect.Equal(t, "CA", string(config.CAData), strings.ReplaceAll(ca, "\n", "\r\n"))
	}
}

func FuzzParseUntrusted(f *testing.F) {
	f.Add(fromSecret(someServer, someToken))
	for _, content := range dangerous() {
		f.Add(content[:min(len(content), 1000)])
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		config, err := ParseUntrusted(content, false)
		if err != nil {
			return
		}
		allowed := &rest.Config{Host: config.Host, BearerToken: config.BearerToken, TLSClientConfig: rest.TLSClientConfig{
			ServerName: config.ServerName, CAData: config.CAData, CertData: config.CertData, KeyData: config.KeyData,
		}}
		server, _, err := rest.DefaultServerUrlFor(config)
		switch {
		case !reflect.DeepEqual(config, allowed):
			t.Fatalf("a further field is set: %v", config)
		case err != nil || server.Scheme != "https" || server.User != nil:
			t.Fatalf("client-go reads %q as %v: %v", config.Host, server, err)
		case config.BearerToken == "" && len(config.KeyData) == 0:
			t.Fatal("there is no credential")
		}
	})
}
