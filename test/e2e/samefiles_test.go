package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/credkeeper/credkeeper/test/harness"
)

// These tests give the same files to Kubernetes' own programs and to credkeeper, and compare.

func relabelled(block []byte, label string) []byte {
	return bytes.ReplaceAll(block, []byte("CERTIFICATE"), []byte(label))
}

// Depends on the version: KCM chooses which files it accepts.
func TestCAFilesThatKCMPublishes(t *testing.T) {
	t.Parallel()
	s := inOwnCluster(t)
	other := harness.NewCA(t, "other").PEM
	_, key := s.CA.Issue(t)
	for _, file := range []struct {
		name          string
		before, after []byte
		// refusal is set for what is dangerous, and logged for what clients skip.
		refusal, logged string
	}{
		{name: "markers in a comment", before: []byte("# Paste each CA from BEGIN CERTIFICATE to END CERTIFICATE\n")},
		{name: "a Latin-1 friendly name", before: []byte("Bag Attributes\n    friendlyName: Autorit\xe9\nsubject=CN = kubernetes\n")},
		{name: "a certificate commented out", after: []byte("# " + strings.ReplaceAll(string(other), "\n", "\n# "))},
		{name: "a CRL", after: relabelled(other, "X509 CRL"), logged: "X509 CRL at line"},
		{name: "a trusted certificate", before: relabelled(other, "TRUSTED CERTIFICATE"), logged: "TRUSTED CERTIFICATE at line 1"},
		{name: "a private key", after: key, refusal: "holds a private key"},
		{name: "a cut block", after: other[:200], refusal: "is cut"},
	} {
		content := slices.Concat(file.before, s.CA.PEM, file.after)
		flag, namespace := rootCAFlag(t, content), s.Namespace(t)
		kcm := s.StartKCM(t, "--controllers=root-ca-cert-publisher", "--kube-api-qps=-1", flag)
		harness.Eventually(t, "KCM to publish "+file.name, func() error { return harness.Equal(s.storedRootCA(t, namespace), string(content)) })
		kcm.Kill()

		s.DeleteConfigMap(t, namespace, harness.RootCAConfigMap)
		d := harness.LaunchDaemon(t, nil, s.args(t, []string{controllers(rootCAPublisher), "--target-namespace=" + namespace, flag})...)
		if file.refusal != "" {
			assert.Positive(t, d.Wait(t), file.name)
			assert.Contains(t, d.Log(t), file.refusal)
			continue
		}
		harness.Eventually(t, "credkeeper to publish "+file.name, func() error { return harness.Equal(s.storedRootCA(t, namespace), string(content)) })
		assert.Zero(t, d.Stop(t))
		assert.Equal(t, file.logged != "", len(d.LogLines(t, "Go clients skip", file.logged)) == 1, file.name)
	}
}

// storedRootCA returns "" if there is none. It reads by protobuf, since JSON would replace what is not UTF-8.
func (s *site) storedRootCA(t *testing.T, namespace string) string {
	t.Helper()
	configMap := &corev1.ConfigMap{}
	_ = s.Client.CoreV1().RESTClient().Get().UseProtobufAsDefault().Namespace(namespace).Resource("configmaps").Name(harness.RootCAConfigMap).Do(t.Context()).Into(configMap)
	return configMap.Data["ca.crt"]
}

// editedKubeconfig has one cluster, user and context, all named default.
func editedKubeconfig(t *testing.T, config *rest.Config, edit func(*clientcmdapi.Config)) []byte {
	t.Helper()
	file, err := clientcmd.LoadFromFile(harness.Kubeconfig(t, config))
	require.NoError(t, err)
	edit(file)
	content, err := clientcmd.Write(*file)
	require.NoError(t, err)
	return content
}

func inUTF16(t *testing.T, text []byte) []byte {
	t.Helper()
	encoded, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+string(text))))
	require.NoError(t, err)
	return encoded
}

// oidcIssuer gives idToken for the refresh token "first", with "second" as the next.
func oidcIssuer(t *testing.T, ca *harness.CA, idToken string) *clientcmdapi.AuthProviderConfig {
	t.Helper()
	issuer := ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		reply := map[string]string{"token_endpoint": "https://" + r.Host + "/token"}
		if r.FormValue("refresh_token") == "first" {
			reply = map[string]string{"access_token": "unused", "id_token": idToken, "refresh_token": "second"}
		}
		assert.NoError(t, json.NewEncoder(w).Encode(reply))
	}))
	return &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{
		"client-id": "cli", "refresh-token": "first", "idp-issuer-url": issuer.URL, "idp-certificate-authority-data": base64.StdEncoding.EncodeToString(ca.PEM),
	}}
}

func TestKubeconfigsThatKubectlAccepts(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	user, token := s.ServiceAccount(t, s.namespace, "reader")
	s.Grant(t, user, s.namespace, harness.Rule("*.*", "get", "list"), harness.Rule("*", "get", "list"))
	edited := func(edit func(*clientcmdapi.Config)) []byte { return editedKubeconfig(t, s.WithToken(token), edit) }
	withUser := func(user clientcmdapi.AuthInfo) []byte {
		return edited(func(c *clientcmdapi.Config) { c.AuthInfos["default"] = &user })
	}
	plain := edited(func(*clientcmdapi.Config) {})
	credential := fmt.Sprintf(`{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": %q}}`, token)
	plugin := func(script string) []byte {
		return withUser(clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode, Command: "/bin/sh", Args: []string{"-c", script, credential},
		}})
	}
	const byFlag = `"$@" --kubeconfig="$FILE"`

	for name, c := range map[string]struct {
		content []byte
		// shell runs the program in "$@" on the file $FILE.
		shell string
		// refusal is set where kubectl fails too, and kept for what both must leave in the file.
		refusal, kept string
	}{
		"UTF-16":                {content: inUTF16(t, plain), shell: byFlag},
		"a pipe":                {content: plain, shell: `"$@" --kubeconfig=<(cat "$FILE")`},
		"standard input":        {content: plain, shell: `cat "$FILE" | "$@" --kubeconfig=/dev/stdin`},
		"/dev/null in the list": {content: plain, shell: `KUBECONFIG="/dev/null::/absent:$FILE" "$@"`},
		"a slow plugin":         {content: plugin(`sleep 6; echo "$0"`), shell: byFlag},
		"a failing plugin":      {content: plugin(`exit 3`), shell: byFlag, refusal: "exit code 3"},
		"OIDC":                  {content: withUser(clientcmdapi.AuthInfo{AuthProvider: oidcIssuer(t, s.CA, token)}), shell: byFlag, kept: "refresh-token: second"},
		"a provider that is gone": {
			content: withUser(clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "gcp"}}), shell: byFlag, refusal: "gke-gcloud-auth-plugin",
		},
		"a token beside a missing file": {content: withUser(clientcmdapi.AuthInfo{Token: token, TokenFile: "/absent"}), shell: byFlag},
		"kubectl proxy, with no user": {shell: byFlag, content: edited(func(c *clientcmdapi.Config) {
			c.Clusters["default"], c.AuthInfos = &clientcmdapi.Cluster{Server: s.plainProxy(t, token)}, nil
		})},
		"duplicate names": {
			content: bytes.Replace(plain, []byte("users:\n"), []byte("users:\n- {name: default, user: {}}\n"), 1), shell: byFlag, refusal: `two users named "default"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := func(command ...string) (output string, succeeded bool) {
				file := harness.WriteFile(t, "kubeconfig", c.content)
				p := harness.StartProcess(t, "bash", append([]string{"-c", c.shell, "bash"}, command...), []string{"FILE=" + file, "PATH=" + os.Getenv("PATH")})
				succeeded = p.Wait(t) == 0
				after, err := os.ReadFile(file)
				require.NoError(t, err)
				assert.Contains(t, string(after), c.kept)
				return p.Log(t), succeeded
			}
			theirs, kubectlWorks := run(harness.Program(t, "kubectl"), "get", "--raw=/api/v1/namespaces/"+s.namespace+"/configmaps")
			require.Equal(t, c.refusal == "", kubectlWorks, theirs)
			ours, works := run(harness.Binary(t), "status", "--target-namespace="+s.namespace)
			assert.Equal(t, kubectlWorks, works, ours)
			assert.Contains(t, ours, c.refusal)
			assert.False(t, harness.Leaks(ours, token))
		})
	}
}

// plainProxy serves the API over HTTP to anyone, as `kubectl proxy` does.
func (s *site) plainProxy(t *testing.T, token string) string {
	t.Helper()
	server := httptest.NewServer(harness.Proxy(t, s.WithToken(token)))
	t.Cleanup(server.Close)
	return server.URL
}

func TestDaemonTakesItsFilesFromPipes(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	bundle, _ := s.newBundle(t)
	const script = `exec "$0" "$@" --kubeconfig=<(cat "$CONFIG") --root-ca-file=<(cat "$CA")`
	address := harness.FreeAddress(t)
	d := &harness.Daemon{URL: "http://" + address, Process: harness.StartProcess(t, "bash",
		append([]string{"-c", script, harness.Binary(t), "--secure-port=0", "--metrics-bind-address=" + address}, s.flags...),
		[]string{"CONFIG=" + harness.Kubeconfig(t, s.config), "CA=" + harness.WriteFile(t, "ca.crt", bundle), "PATH=" + os.Getenv("PATH")})}
	s.WaitForRootCA(t, s.namespace, bundle)
	harness.Consistently(t, 3*time.Second, "no second read to fail", func() error {
		failing, err := d.Metric(t.Context(), "credkeeper_file_reload_failing")
		require.NoError(t, err)
		return harness.Equal(failing, 0)
	})
}

func TestNegativeSerialIsNamed(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	block, _ := pem.Decode(harness.NewCA(t, "legacy").PEM)
	// The serial number follows the version, and its own tag and length.
	version := []byte{0xA0, 3, 2, 1, 2}
	block.Bytes[bytes.Index(block.Bytes, version)+len(version)+2] = 0x80
	assert.Regexp(t, `CN=legacy.*serial number is negative`, s.refusal(t, rootCAFlag(t, slices.Concat(s.CA.PEM, pem.EncodeToMemory(block)))))
}

func TestDaemonTakesUpANewOIDCLogin(t *testing.T) {
	t.Parallel()
	s := inNamespace(t)
	provider := oidcIssuer(t, s.CA, "unused")
	login := func(account string) (user string, kubeconfig []byte) {
		user, provider.Config["id-token"] = s.ServiceAccount(t, s.namespace, account)
		s.Grant(t, user, s.namespace, harness.Rule("secrets", "*"), harness.Rule("events", "create"))
		return user, editedKubeconfig(t, s.WithToken(""), func(c *clientcmdapi.Config) { c.AuthInfos["default"].AuthProvider = provider })
	}
	_, first := login("first")
	path := harness.WriteFile(t, "kubeconfig", first)
	d := s.start(t, controllers(tokenCleaner), "--leader-elect=false", "--kubeconfig="+path)
	s.expectCleaning(t)

	user, second := login("second")
	harness.ReplaceFile(t, path, second)
	harness.Eventually(t, "home and the target to reload", func() error { return harness.AtLeast(len(d.LogLines(t, "Took up changed credentials")), 2) })
	s.WaitForRequest(t, harness.Query{User: user, Verb: "delete", Name: s.expectCleaning(t).Name})
}
