package join

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credkeeper/credkeeper/internal/issued"
	"github.com/credkeeper/credkeeper/internal/targets"
	"github.com/credkeeper/credkeeper/internal/testing/expect"
	"github.com/credkeeper/credkeeper/internal/testing/fakeapi"
	"github.com/credkeeper/credkeeper/internal/testing/testcert"
	"github.com/credkeeper/credkeeper/internal/tokenrequest"
)

// recordedAnchor returns the name of the anchor that the Secret at home records.
func (f fixture) recordedAnchor() string { return f.secret().Annotations[issued.AnchorAnnotation] }

func (f fixture) hasAnchor(name string) bool {
	namespace, name, _ := strings.Cut(name, "/")
	return fakeapi.Get(f.Target.Server, &corev1.Secret{ObjectMeta: named(namespace, name)}) != nil
}

func (f fixture) annotate(name, value string) {
	secret := f.secret()
	secret.Annotations[name] = value
	f.Home.Put(secret)
}

func TestACredentialThatDoesNotWorkIsNotStored(t *testing.T) {
	alterToken := func(token string) func(fixture) {
		return func(f fixture) {
			f.AlterTokens(func(status *authenticationv1.TokenRequestStatus) { status.Token = token })
		}
	}
	for cause, arrange := range map[string]func(fixture){
		"proxy such as Rancher's":     fixture.RejectTokens,
		"has no token":                alterToken(""),
		"token is larger than":        alterToken(strings.Repeat("x", 100<<10)),
		"must name one namespace, or": func(f fixture) { f.annotate(targets.NamespaceAnnotation, "") },
	} {
		f := newFixture(t)
		f.join()
		f.annotate(issued.ReissueAnnotation, "now")
		arrange(f)
		before := f.secret()
		expect.Error(t, f.try("--token-ttl=48h").Err, cause)
		expect.Equal(t, "the Secret", f.secret(), before)
		expect.Equal(t, "its anchor exists", f.hasAnchor(f.recordedAnchor()), true)
	}
}

func TestAFirstJoinThatFailsItsTrialMakesNoTarget(t *testing.T) {
	f := newFixture(t)
	f.RejectTokens()
	expect.Error(t, f.try().Err, "is not stored", "401")
	expect.Equal(t, "data", f.secret().Data, nil)
	expect.Equal(t, "label", f.secret().Labels[targets.Label], "")
}

func TestAHugeCAIsRefusedBeforeAnyWrite(t *testing.T) {
	f := newFixture(t)
	var huge strings.Builder
	for huge.Len() <= issued.MaxCA {
		huge.WriteString(testcert.NewCA(t, strings.Repeat("x", 4000)).PEM)
	}
	admin, err := os.ReadFile(f.Target.Kubeconfig)
	expect.NoError(t, err)
	encode := func(pem string) string { return base64.StdEncoding.EncodeToString([]byte(pem)) }
	withHugeCA := strings.Replace(string(admin), encode(f.Target.CA), encode(f.Target.CA+huge.String()), 1)
	f.expectRefusal([]string{"--target-kubeconfig=" + testcert.File(t, withHugeCA)}, "its CA is larger than the limit")
}

func TestJoinSaysWhatLifetimeWasGranted(t *testing.T) {
	expect.Error(t, errors.New(newFixture(t).join().Output),
		"granted the token 30d. The daemon renews it after 10d, so an outage may last 20d.")

	f := newFixture(t)
	f.AlterTokens(func(status *authenticationv1.TokenRequestStatus) {
		status.ExpirationTimestamp = metav1.NewTime(time.Now().Add(24 * time.Hour))
	})
	expect.Error(t, errors.New(f.join().Output),
		"token 24h (its limit, where --token-ttl asks for 30d). The daemon renews it after 8h", "may last 16h.")
}

func TestJoinGoesByTheTokensOwnTimeAndNotTheDateHeader(t *testing.T) {
	f := newFixture(t)
	f.Target.SetSkew(2 * time.Hour)
	now := time.Now()
	f.AlterTokens(func(status *authenticationv1.TokenRequestStatus) {
		claims := fmt.Appendf(nil, `{"iat": %d}`, now.Unix())
		status.Token = "e30." + base64.RawURLEncoding.EncodeToString(claims) + ".signature"
		status.ExpirationTimestamp = metav1.NewTime(now.Add(3 * time.Hour))
	})
	expect.Error(t, errors.New(f.join("--token-ttl=3h").Output), "granted the token 3h. The daemon renews it after 60m")
	renewAt, _ := tokenrequest.Times(f.secret())
	expect.Equal(t, "renewal time", renewAt.Unix(), now.Add(time.Hour).Unix())
}

func TestKubeSystemIsUsedOnlyForAControllerThatActsThere(t *testing.T) {
	const note = "The token cleaner may read all of kube-system's Secrets"
	f := newFixture(t)
	expect.Equal(t, "has the note", strings.Contains(f.join().Output, note), false)
	expect.Equal(t, "CA namespace", f.secret().Annotations["credkeeper.dev/ca-namespace"], "credkeeper-edge")
	expect.Error(t, errors.New(f.join("--controllers=cleaner").Output), note)
	expect.Equal(t, "CA namespace", f.secret().Annotations["credkeeper.dev/ca-namespace"], "")
}

func TestSupersededAnchorsGoAfterTheNewTokenIsStored(t *testing.T) {
	for name, supersede := range map[string]func(fixture){
		"reissue":        func(f fixture) { f.annotate(issued.ReissueAnnotation, "leak") },
		"deleted Secret": func(f fixture) { f.Home.Remove(f.secret()) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.join()
			old, ofARequest := f.recordedAnchor(), f.Anchor("credkeeper-edge")
			f.Target.Put(ofARequest.Secret())
			supersede(f)
			expect.Error(t, errors.New(f.join("--dry-run").Output), "deleted   anchor "+old)
			writes := f.join().Writes
			expect.Equal(t, "last writes", writes[len(writes)-2:],
				[]string{"home: update secrets fleet/edge", "target: delete secrets " + old})
			expect.Equal(t, "the new anchor exists", f.hasAnchor(f.recordedAnchor()), true)
			expect.Equal(t, "writes of the next join", f.join().Writes, nil)
		})
	}
}

func TestDroppingServerRestoresTheAdministratorsAddress(t *testing.T) {
	f := newFixture(t)
	f.join("--server=https://edge.invalid")
	secret := f.secret()
	expect.NoError(t, layout.Put(secret, issued.Credential{
		Name: "edge", Server: "https://edge.invalid", ServerName: "127.0.0.1", CA: f.Target.CA, Token: "token-1",
	}))
	f.Home.Put(secret)
	expect.Equal(t, "writes after the daemon's renewal", f.join().Writes, nil)
	f.join("--server=")
	expect.Equal(t, "address", f.storedKubeconfig().Host, f.Target.URL)
}
